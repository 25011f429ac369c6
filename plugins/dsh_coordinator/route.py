"""What is known of one provider and model, and so when a request may go."""

import math
from bisect import insort
from collections import deque
from operator import attrgetter
from typing import TYPE_CHECKING

from dsh_coordinator import outage as _outage
from dsh_coordinator.settings import CoordinatorSettings, KnownLimit
from dsh_coordinator.stated import BELIEVED_FOR, Announced, room_at
from dsh_coordinator.traffic import MINUTE, Demand, Limit, Sent, Timing, counted_since
from dsh_hooks import Context

if TYPE_CHECKING:
    from dsh_coordinator.learner import Learner

LOG_LENGTH = 1200
LONGEST_QUIET = 62.0
"""After this long with nothing sent, a limit by the minute has nothing more to give."""
FORGOTTEN_AFTER = 600.0
COMPANY_FOR = 180.0
BOUTS_ALONE = 3
"""A session on its own is paced once refusals have come back this often after successes."""
TRANSIT = 0.25
"""Added to a known limit's window, as requests take varying times to arrive."""


class Route:
    def __init__(self, name: str, context: Context[CoordinatorSettings]) -> None:
        self.name = name
        self.log: list[Sent] = []
        self.running = 0
        self.outage: _outage.Outage | None = None
        self._jitter = _outage.Jitter()
        self.announced: dict[str, Announced] = {}
        self.refused_at = -math.inf
        self.limited = False
        """Refusals have shown a limit. One alone does not."""
        self.largest_served = 0
        self.lag = 0.0
        """How long another process may take to tell us a request's fate."""
        self._context = context
        self._learner: Learner | None = None
        self._smallest_refused = math.inf
        self._first_refusal = Sent(0, "", 0, 0)
        self._several_refused = False
        self._bouts = 0
        self.served_at = -math.inf
        self._refusal_times: deque[float] = deque(maxlen=8)
        self._surprises = deque([-math.inf] * 2, maxlen=2)
        self._other_session_at = -math.inf

    def add(self, sent: Sent) -> None:
        log = self.log
        if log and log[-1].session != sent.session:
            self._other_session_at = log[-1].at
        if len(log) >= LOG_LENGTH * 1.25:
            del log[:-LOG_LENGTH]
        self.running += 1
        if not log or sent.at >= log[-1].at:
            log.append(sent)
        else:
            insort(log, sent, key=attrgetter("at"))
            self.revise(sent)

    def ended(self, sent: Sent) -> None:
        """Take in a request's fate."""
        self.running -= 1
        if sent.fate == "served":
            self.largest_served = max(self.largest_served, sent.tokens)
            self.served_at = max(self.served_at, sent.at)
        elif sent.fate == "refused":
            self._refused(sent)
        elif sent.fate == "down":
            self._jitter.failed(sent)
            if not _outage.shared(self.log):
                self.outage = None
            elif self.outage is None:
                self.outage = _outage.Outage(sent, self._jitter)
            else:
                self.outage.failed(sent)
        if not sent.counts:
            self.revise(sent)
        for room in sent.rooms:
            known = self.announced.get(room.unit)
            if known and known.believed(sent.at):
                known.update(sent, room)
            else:
                self.announced[room.unit] = Announced(sent, room)

    def revise(self, sent: Sent) -> None:
        if self._learner is not None:
            self._learner.revise(sent)

    def _refused(self, sent: Sent) -> None:
        if sent.ended - self.refused_at < 2 * MINUTE:
            self.limited = True
        elif not self.limited:
            self._smallest_refused, self._first_refusal = math.inf, sent
            self._several_refused, self._bouts = False, 0
        self._bouts += self.served_at > self.refused_at
        self._several_refused |= sent.session != self._first_refusal.session
        self._smallest_refused = min(self._smallest_refused, sent.tokens)
        self.refused_at = max(self.refused_at, sent.ended)
        self._refusal_times.append(sent.ended - sent.at)
        if any(known.since < sent.at for known in self.announced.values()):
            self._surprises.append(sent.at)

    def forget_old_limit(self, now: float) -> None:
        """Call it when nothing is queued."""
        if now - self.refused_at > FORGOTTEN_AFTER or (
            now - self.refused_at > 2 * MINUTE and self._learner and self._learner.tally.outgrown
        ):
            self.limited, self._learner = False, None

    def guesses_apply(self, session: str, tokens: int, now: float, queued: bool) -> bool:
        """Not where size alone explains the refusals, nor at first to a session on its own."""
        if not self.limited:
            return False
        if self.largest_served < self._smallest_refused and (
            tokens < self._smallest_refused
            or not self._several_refused
            or self.served_at > self._first_refusal.ended + 1
        ):
            return False
        last = self.log[-1]
        company_at = self._other_session_at if last.session == session else last.at
        return queued or now - company_at < COMPANY_FOR or self._bouts >= BOUTS_ALONE

    def patience(self, tokens: int) -> float:
        """How long refusals of a record-sized request are put down to the limit."""
        if self._learner is None or not self._learner.tally.practised:
            return MINUTE
        return 0 if tokens > 1.5 * self.largest_served else MINUTE / 4

    def known_limit(self) -> KnownLimit | None:
        limits = self._context.settings.known_limits
        covering = (limit for limit in limits if limit.covers(self.name))
        return max(covering, key=lambda limit: len(limit.route), default=None) if limits else None

    def ready_at(self, demand: Demand, now: float, guessing: bool) -> float:
        """When `demand` finds room. Ask again then, or when anything happens on the route."""
        if not self.log or now < self.log[-1].at - MINUTE:  # The clock may have been set back.
            return now
        moment, trusted = -math.inf, False
        slowest, quickest = max(self._refusal_times, default=0), min(self._refusal_times, default=0)
        timing = Timing(min(2 * slowest, 3) + 0.05 + self.lag, min(slowest - quickest, 0.5))
        for announced in self.announced.values():
            if announced.believed(now):
                fits_at = announced.ready_at(self.log, demand, self.running)
                moment = max(moment, fits_at + TRANSIT + timing.jitter)
                trusted = now - self._surprises[0] > BELIEVED_FOR
        quiet_at = self.log[-1].at + LONGEST_QUIET
        moment = min(moment, quiet_at)
        if self.outage is not None:
            moment = max(
                moment, self.outage.probe_at(self.log) if demand.requests == 1 else math.inf
            )
        if known := self.known_limit():
            moment = max(moment, self._within(known, demand, now))
        if guessing and moment <= now:
            if self._learner is None:
                from dsh_coordinator.learner import Learner

                self._learner = Learner(self.log, self._context.random)
            moment = min(self._learner.ready_at(demand, now, timing, trusted), quiet_at)
        return moment

    def _within(self, known: KnownLimit, demand: Demand, now: float) -> float:
        if 0 < known.concurrent < self.running + demand.requests:
            return math.inf
        window = MINUTE + TRANSIT
        recent = list(counted_since(self.log, now - window))
        moment = -math.inf
        if limit := known.requests_per_minute:
            moment = room_at([(sent.at + window, 1) for sent in recent], limit - demand.requests)
        if limit := known.tokens_per_minute:
            counted = [(sent.at + window, float(sent.tokens)) for sent in recent]
            moment = max(moment, room_at(counted, limit - demand.tokens))
        return moment

    def limits(self, now: float) -> list[Limit]:
        known = self.known_limit()
        return [
            *(known.describe() if known else ()),
            *(each.describe() for each in self.announced.values() if each.believed(now)),
            *(self._learner.describe() if self._learner else ()),
        ]
