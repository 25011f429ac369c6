"""The requests that wait for one route, and whose turn it is. It does no waiting itself."""

import math
from bisect import insort
from collections.abc import Callable
from heapq import merge
from itertools import count
from operator import attrgetter
from statistics import median

from attrs import define

from dsh_coordinator.outage import Outage, find_outage
from dsh_coordinator.pacing.known import known_ready_at
from dsh_coordinator.pacing.pacer import Pacer
from dsh_coordinator.pacing.steps import LONGEST_BACKOFF, Sleepers, Step
from dsh_coordinator.pacing.traffic import (
    MINUTE,
    QUIET_MINUTE,
    Cost,
    Fate,
    Sent,
    Traffic,
    total,
)
from dsh_coordinator.settings import KnownLimit

FRONT = 86_400.0
"""A head start that puts a request before all that have none."""
YIELD_FACTOR, LONGEST_YIELD = 8, 5 * MINUTE
"""A large request lets small ones pass for as long as the route would need for eight like it."""
BRIEF_OUTAGE = 5.0
MOST_TURNS_WASTED = 5
_numbers = count()
by_rank = attrgetter("rank")


@define(eq=False)
class Ticket:
    """A request's place in line."""

    session: str
    cost: Cost
    purpose: str = "agent"
    rank: float = 0
    """Lower ranks go first. It is the time of arrival, less a head start or plus a delay."""
    release: Callable[[], object] | None = None
    """Lets it go. A place that is only kept, for a backoff or another process, has none."""
    kept_until: float = math.inf
    exempt: bool = False
    """Only the user's own limits hold it."""
    large: bool = False
    """It keeps its place, and is not sent early as a test."""
    failing_since: float = math.inf
    sent: Sent | None = None


class Line:
    def __init__(self, wake: Callable[[str], object]) -> None:
        self.traffic = Traffic()
        self.pacer = Pacer(self.traffic)
        self.enabled = True
        self.known: KnownLimit | None = None
        self.outage: Outage | None = None
        self.tickets: list[Ticket] = []
        self.parked: list[Ticket] = []
        """Requests that found the route down, and wait for it to come back."""
        self.elsewhere: list[Ticket] = []
        """The first places of other processes."""
        self.troubled_at = -math.inf
        """When a request last failed."""
        self._steps: dict[str, Step] = {}
        self._sleepers = Sleepers(wake)
        self._waiting_paid_at = -math.inf
        """When a step that had failed last succeeded."""
        self._turns_wasted = 0
        """Refusals of uncached requests that had kept their place, since one was last served."""

    @property
    def idle(self) -> bool:
        return not (self.tickets or self.parked or self._sleepers.asleep)

    @property
    def unrestricted(self) -> bool:
        """Nothing could hold a request, so it need not join the line."""
        limited = self.known or self.outage or self.pacer.forecast
        return not (self.enabled and (limited or not self.idle))

    # Joining.

    def join(self, ticket: Ticket, now: float, first: bool = False) -> None:
        """Put a request in line. `advance` releases it."""
        self.pacer.update(now)
        step = (
            self._steps.get(ticket.session) if ticket.purpose in ("agent", "experiment") else None
        )
        if ticket.purpose == "agent":
            self._end_backoff(ticket.session)
            if step and ticket.cost.reserved < 0.9 * step.cost.reserved:
                step = None  # It has been made smaller, and so starts afresh.
                del self._steps[ticket.session]
        failures = step.failures if step else []
        ticket.exempt = ticket.purpose == "probe" or (
            self.pacer.forecast is not None and not failures and not self._limit_is_shared()
        )
        ticket.rank = now - FRONT if first or ticket.exempt else self._fair_rank(ticket, step, now)
        if failures and not (ticket.large or first):
            ticket.failing_since = failures[0].at
        down = self.outage and failures and failures[-1].down and not ticket.exempt
        insort(self.parked if down else self.tickets, ticket, key=by_rank)

    @property
    def _waiting_has_paid(self) -> bool:
        return self.pacer.forecast is not None and self._waiting_paid_at >= self.pacer.held_since

    def _limit_is_shared(self) -> bool:
        """Until then, the refusals may be those sessions' own."""
        if self._waiting_has_paid:
            return True
        failing = {session for session, step in self._steps.items() if step.failures}
        served = {sent.session for sent in self.traffic.log if sent.fate == "served"}
        return len(failing & served) > 1

    def _waiting_helps(self, ticket: Ticket) -> bool:
        step = self._steps.get(ticket.session)
        return self.pacer.waiting_helps(ticket.cost, step is not None and step.own_fault)

    def _fair_rank(self, ticket: Ticket, step: Step | None, now: float) -> float:
        if step and step.kept_rank is not None:
            ticket.large = True
            return step.kept_rank
        # One that keeps failing may do so for its own sake, and must not use up every try.
        rank = now + LONGEST_BACKOFF * len(step.failures[1:4] if step else ())
        forecast = self.pacer.forecast
        if forecast and (recent := self._recent_costs()) and self._waiting_helps(ticket):
            excess = ticket.cost[forecast.unit] - 4 * min(cost[forecast.unit] for cost in recent)
            # One that merely misses the cache does not yield, as its session would fall far behind.
            suspect = step is not None and step.suspect
            if suspect or ticket.cost.input > 4 * min(cost.input for cost in recent):
                rank += min(YIELD_FACTOR * max(excess, 0) / forecast.rate, LONGEST_YIELD)
            if self._is_large(ticket):
                step = self._steps.setdefault(ticket.session, Step(ticket.cost))
                step.kept_rank = rank
                return self._fair_rank(ticket, step, now)
        return rank

    def _recent_costs(self) -> list[Cost]:
        return [sent.cost for sent in self.traffic.log[-20:] if sent.taken and not sent.probe]

    def _is_large(self, ticket: Ticket) -> bool:
        """By today's belief, which may be newer than the ticket."""
        forecast, step = self.pacer.forecast, self._steps.get(ticket.session)
        if ticket.large or not forecast or ticket.purpose != "agent" or (step and step.suspect):
            return ticket.large
        recent = [cost[forecast.unit] for cost in self._recent_costs()]
        return bool(recent) and ticket.cost[forecast.unit] > 2 * median(recent)

    # Releasing.

    def advance(self, now: float) -> float:
        """Release all that may go now, and say when to look again."""
        if not self.enabled:
            self.release_all(now)
        while True:
            again = self._watch_outage(now)
            self.pacer.update(now)
            limited, down = self.pacer.forecast is not None, self.outage is not None
            again = min(again, self._sleepers.wake(now, limited=limited, down=down))
            ticket, ahead = self._next(self.tickets, now)
            if ticket is None:
                return again
            ready_at = self._ready_at(ticket, ahead, now)
            if ready_at > now:
                return min(again, ready_at, *(each.kept_until for each in ahead))
            self._release(self._best_tester(ticket, now), now)

    def _best_tester(self, first: Ticket, now: float) -> Ticket:
        """One that has long been failing may do so for its own sake, and so makes a poor test."""
        sound = first.exempt or first.failing_since == math.inf
        if sound or not self.pacer.is_testing(now) or self._is_large(first):
            return first
        able = (each for each in self.tickets if each.release and not self._is_large(each))
        alike = (each for each in able if each.cost.input <= 2 * first.cost.input)
        return max(alike, key=attrgetter("failing_since"))

    def _next(self, tickets: list[Ticket], now: float) -> tuple[Ticket | None, list[Ticket]]:
        """The first request of this process that waits, and the places that are kept before it."""
        ahead: list[Ticket] = []
        for ticket in merge(tickets, self.elsewhere, key=by_rank):
            if ticket.release is not None:
                return ticket, ahead
            if ticket.kept_until > now:
                ahead.append(ticket)
        return None, []

    def _ready_at(self, ticket: Ticket, ahead: list[Ticket], now: float) -> float:
        cost = total(each.cost for each in (*ahead, ticket))
        known = known_ready_at(self.known, self.traffic, cost, now) if self.known else -math.inf
        if ticket.exempt or not self._waiting_helps(ticket):
            return known
        if any(each.session for each in ahead):  # It is a large request's turn, after its backoff.
            return math.inf
        return max(known, self.pacer.ready_at(cost, now, may_test=not self._is_large(ticket)))

    def _watch_outage(self, now: float) -> float:
        """Let one parked request test the route, or all go once it works. Say when to look next."""
        if (before := self.outage) is None:
            return math.inf
        self.outage = find_outage(self.traffic, now)
        if self.outage is None:
            lasted = now - before.since
            if lasted > QUIET_MINUTE:  # No limit by the minute explains that.
                self.pacer.forget(now)
            elif lasted > BRIEF_OUTAGE:
                self.pacer.test(now)
            while self.parked:
                self._unpark(now, exempt=lasted > BRIEF_OUTAGE and not self._waiting_has_paid)
            return math.inf
        prober, ahead = self._next(self.parked, now)
        probe_at = self.outage.probe_at + len(ahead) * self.traffic.verdict_time
        if probe_at > now:
            return probe_at
        if prober is not None and not any(each.exempt for each in self.tickets):
            self._unpark(now, exempt=True)
        return math.inf

    def _unpark(self, now: float, exempt: bool) -> None:
        ticket = self.parked.pop(0)
        if exempt:
            ticket.exempt, ticket.rank = True, now - FRONT
        insort(self.tickets, ticket, key=by_rank)

    def release_all(self, now: float) -> None:
        self.tickets += self.parked
        for ticket in [each for each in self.tickets if each.release]:
            self._release(ticket, now)
        self.tickets, self.parked = [], []
        self._sleepers.asleep.clear()

    def _release(self, ticket: Ticket, now: float) -> None:
        self.tickets.remove(ticket)
        self.send(ticket, now)
        if ticket.release is not None:
            ticket.release()

    def send(self, ticket: Ticket, now: float) -> None:
        """Count a request as sent."""
        probe = ticket.purpose == "probe"
        ticket.sent = Sent(next(_numbers), ticket.session, now, ticket.cost, probe)
        self.record(ticket.sent)

    def record(self, sent: Sent) -> None:
        if forecast := self.pacer.forecast:
            self.pacer.sending(sent, forecast)
        self.traffic.add(sent)

    # Afterwards.

    def finish(self, ticket: Ticket, fate: Fate, now: float, stated_wait: float = 0) -> None:
        sent = ticket.sent
        if sent is None:
            (self.parked if ticket in self.parked else self.tickets).remove(ticket)
            return
        sent.fate, sent.ended = fate, now
        failed = fate != "served" and sent.failed
        if failed and ticket.purpose == "experiment":
            sent.fate = "other"  # It was sent in order to be refused.
        elif failed and ticket.purpose == "agent":
            self._step_failed(sent, stated_wait)
        elif ticket.purpose == "agent" and self._steps:
            step = self._steps.pop(sent.session, None)
            if step and step.failures and fate == "served":
                self._waiting_paid_at = now
                self._turns_wasted *= step.kept_rank is None
                step.served()
                self._sleepers.wake(now, limited=True, blamed=step.own_fault)
        self.traffic.ended(sent)
        if failed and sent.failed:
            self.learn([sent])

    def _step_failed(self, sent: Sent, stated_wait: float) -> None:
        step = self._steps.setdefault(sent.session, Step(sent.cost))
        was_own_fault = step.own_fault
        step.failed(sent, self.traffic)
        if step.was_refused_after_a_rest(self.traffic) or self._wastes_turns(step):
            # No limit explains that, and so none does for requests as large.
            for other in self._steps.values():
                as_new = other.cost.is_cold or not sent.cost.is_cold
                if other.failures and as_new and other.cost.input >= 0.9 * sent.cost.input:
                    other.blame()
        if step.own_fault != was_own_fault:
            self.pacer.reconsider()
        # A wait of more than a minute is for a quota, which the line knows nothing of.
        step.may_be_woken = stated_wait <= MINUTE

    def _wastes_turns(self, step: Step) -> bool:
        """Room is kept for uncached requests in vain, while cached ones as long are served."""
        if step.kept_rank is None or not step.cost.is_cold:
            return False
        self._turns_wasted += 1
        served = (sent.cost for sent in self.traffic.log[-100:] if sent.fate == "served")
        return self._turns_wasted >= MOST_TURNS_WASTED and any(
            not cost.is_cold and 2 * cost.input >= step.cost.input for cost in served
        )

    def learn(self, failures: list[Sent]) -> None:
        """Take in the failures that have just become known, oldest first."""
        if refusals := [sent for sent in failures if sent.refused]:
            self.pacer.learn(refusals[-1])
        if failures:
            self.troubled_at = max(self.troubled_at, failures[-1].ended)
            self.outage = self.outage or find_outage(self.traffic, failures[-1].ended)

    def backs_off(self, session: str, until: float, now: float) -> None:
        """The session has begun a backoff, which may be due to a failure on this route."""
        step = self._steps.get(session)
        if step is None or not step.may_be_woken or not self.enabled:
            return
        step.may_be_woken = False
        waiting_helps = self.pacer.waiting_helps(step.cost, step.own_fault)
        self._sleepers.add(step, self.traffic, waiting_helps)
        if step.kept_rank is not None and waiting_helps:
            place = Ticket(session, step.cost, kept_until=min(until, now + MINUTE))
            place.rank = self._fair_rank(place, step, now)
            if place.rank <= now:
                insort(self.tickets, place, key=by_rank)

    def _end_backoff(self, session: str) -> None:
        if session in self._steps:
            self._sleepers.asleep.pop(session, None)
            self.tickets = [
                each for each in self.tickets if each.release or each.session != session
            ]

    def forget(self, session: str) -> None:
        """The session's turn is over, so no retry is coming."""
        self._end_backoff(session)
        self._steps.pop(session, None)

    def shift(self, seconds: float) -> None:
        """Follow a jump of the clock. What was learned is dropped, and soon learned again."""
        for session in list(self._steps):
            self.forget(session)
        for sent in self.traffic.log:
            sent.at, sent.ended = sent.at + seconds, sent.ended + seconds
        for ticket in (*self.tickets, *self.parked):
            ticket.rank += seconds
        self.troubled_at += seconds
        self.pacer, self._waiting_paid_at, self.elsewhere = Pacer(self.traffic), -math.inf, []
