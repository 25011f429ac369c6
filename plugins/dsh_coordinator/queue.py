"""The requests that wait for one route, and whose turn it is."""

import asyncio
import math
from bisect import bisect_left, insort
from heapq import merge
from itertools import count, islice
from operator import attrgetter

from dsh_coordinator import outage as _outage
from dsh_coordinator.claim import Claim
from dsh_coordinator.route import Route
from dsh_coordinator.settings import CoordinatorSettings
from dsh_coordinator.stated import read_rooms
from dsh_coordinator.traffic import Demand, Fate, Sent
from dsh_hooks import Context, Hold, Outcome, Request
from dsh_hooks.signals import Waiting

PLACE_KEPT_FOR = 10.0
"""Room is saved for a refused request during this much of its backoff."""
MOST_AHEAD = 32
HEAD_START = 86_400.0
RECOVERIES_MISSED = 2
_numbers = count()
_rank = attrgetter("rank")


class Queue:
    def __init__(self, name: str, context: Context[CoordinatorSettings]) -> None:
        self.route = Route(name, context)
        self.line: list[Claim] = []
        self.elsewhere: list[Claim] = []
        """The first claims of other processes, in order."""
        self.changed = False
        self.troubled_at = 0.0
        """When a request last failed or waited."""
        self._context = context
        self._requests: dict[str, Claim] = {}
        self._refused: dict[str, Claim] = {}
        self._sleepers: dict[str, None] = {}
        """Sessions in backoff because the provider was down."""
        self._failing: dict[str, tuple[float, int]] = {}
        """For each that finds it down: the latest success of another, and how many it missed."""
        self._stirred = asyncio.Event()
        self._serving = False

    @property
    def busy(self) -> bool:
        return bool(self._requests or self._refused or self._sleepers)

    def admit(self, request: Request, now: float) -> Hold | None:
        route = self.route
        claim = self._requests[request.id] = self._claim(request, now)
        settings = self._context.settings
        watched = route.limited or route.announced or route.outage or settings.known_limits
        if not watched or not settings.pacing or self._exempt(request, claim, now):
            self._send(claim, now)
            return None
        if not (self.line or self.elsewhere):
            route.forget_old_limit(now)
        claim.turn = turn = asyncio.Event()
        insort(self.line, claim, key=_rank)
        next_at = self._advance(now)
        if self.line or self._sleepers:
            self.stir()
        if claim.sent is not None:
            return None
        self.troubled_at, self.changed = now, True
        claim.until = self._estimate(claim, now, next_at)
        return Hold(turn.wait, self._reason(), claim.until, by=self._context.name)

    def _claim(self, request: Request, now: float) -> Claim:
        session, claim = request.session, None
        if request.purpose == "agent":
            self._sleepers.pop(session.id, None)
            claim = self._refused.pop(session.id, None)
        if claim is not None:
            self._leave(claim)
            claim.away_until, claim.sent, claim.turn = 0.0, None, None
        if claim is None or (claim.misfit and not claim.still_misfit(self.route, request.tokens)):
            typed = session.interactive and request.step == 1
            first = typed or request.purpose not in ("agent", "compaction")
            claim = Claim((now - HEAD_START * first, next(_numbers)), session.id)
        claim.tokens = request.tokens
        return claim

    def _exempt(self, request: Request, claim: Claim, now: float) -> bool:
        """It neither waits nor makes others wait."""
        route = self.route
        refused = self._refused.get(claim.session)
        # A probe shows the route as it is, unless a misfit's own refusals may have drained it.
        if claim.misfit or (request.purpose == "probe" and not (refused and refused.misfit)):
            return True
        if route.outage is not None:
            return self._fails_alone(claim.session)
        stated = route.announced or self._context.settings.known_limits
        return not stated and not self._guessing(claim, now, len(self.line))

    def _guessing(self, claim: Claim, now: float, others: int) -> bool:
        queued = others + len(self.elsewhere) > 0
        return self.route.guesses_apply(claim.session, claim.tokens, now, queued)

    def _send(self, claim: Claim, now: float) -> None:
        claim.sent = Sent(next(_numbers), claim.session, now, claim.tokens)
        self.route.add(claim.sent)
        self.changed = True

    def finish(self, request: Request, outcome: Outcome, now: float) -> Sent | None:
        claim = self._requests.pop(request.id, None)
        if claim is None:
            return None
        sent, failure = claim.sent, outcome.failure
        if sent is None:
            self._leave(claim)
        else:
            sent.fate, sent.ended = self._fate(claim, outcome), now
            if outcome.headers or (failure and failure.unit):
                sent.rooms = read_rooms(outcome, sent)
            if sent.fate in ("refused", "down"):
                self.troubled_at = now
            if failure is not None and request.purpose == "agent":
                sent.wait = failure.retry_after or 0.0
                self._failed(claim, sent)
            elif self._failing and outcome.succeeded and request.purpose == "agent":
                self._failing.pop(claim.session, None)
            self.route.ended(sent)
        self.changed = True
        if self._serving or (self.route.outage and self._sleepers):
            self.stir()
        return sent

    def _fate(self, claim: Claim, outcome: Outcome) -> Fate:
        failure = outcome.failure
        if failure is None:
            return "other" if outcome.cancelled else "served"
        if failure.code == "RATE_LIMIT":
            return "misfit" if failure.oversized or claim.misfit else "refused"
        shared = failure.code in _outage.CODES and not self._fails_alone(claim.session)
        return "down" if shared else "other"

    def _fails_alone(self, session_id: str) -> bool:
        return self._failing.get(session_id, (0, 0))[1] >= RECOVERIES_MISSED

    def _failed(self, claim: Claim, sent: Sent) -> None:
        if sent.fate == "down":
            self._sleepers[claim.session] = None
            seen, missed = self._failing.get(claim.session, (sent.at, 0))
            served_at = self.route.served_at
            self._failing[claim.session] = max(seen, served_at), missed + (served_at > seen)
        if sent.fate not in ("refused", "misfit"):
            return
        self._refused[claim.session] = claim
        claim.refused(self.route, sent)
        if claim.turn is not None and not claim.misfit:
            claim.away_until = sent.ended + PLACE_KEPT_FOR
            insort(self.line, claim, key=_rank)

    def keeps_place(self, session_id: str) -> bool:
        claim = self._refused.get(session_id)
        return claim is not None and claim.away_until > 0

    def forget(self, session_id: str) -> None:
        """The session's turn is over, so no retry is coming."""
        self._sleepers.pop(session_id, None)
        self._failing.pop(session_id, None)
        if claim := self._refused.pop(session_id, None):
            self._leave(claim)
            self.stir()

    def _leave(self, claim: Claim) -> None:
        place = bisect_left(self.line, claim.rank, key=_rank)
        if place < len(self.line) and self.line[place] is claim:
            del self.line[place]
            self.changed = True

    def stir(self) -> None:
        """Look again at whose turn it is."""
        self._stirred.set()
        if not self._serving and (self.line or (self._sleepers and self.route.outage)):
            self._serving = True
            self._context.spawn(self._serve)

    async def _serve(self) -> None:
        clock = self._context.clock
        try:
            while self.line or (self._sleepers and self.route.outage):
                self._stirred.clear()
                now = clock.now()
                # Settings can change at any time, and nothing tells us.
                await clock.wait(self._stirred, min(max(self._advance(now) - now, 0.001), 5))
        finally:
            self._serving = False
            for claim in self.line:  # Whatever went wrong here, nobody is stranded.
                if claim.turn is not None:
                    claim.turn.set()
            self.line.clear()

    def _advance(self, now: float) -> float:
        """Let through all that may go now, and say when to look again."""
        route, pacing = self.route, self._context.settings.pacing
        while True:
            again = self._watch_outage(now)
            claim, demand, expiry = self._next(now)
            again = min(again, expiry)
            if claim is None:
                return again
            guessing = self._guessing(claim, now, len(self.line) - 1)
            ready_at = (
                max(route.ready_at(demand, now, guessing), claim.not_before) if pacing else now
            )
            if ready_at > now:
                self._tell(claim, ready_at)
                return min(again, ready_at)
            self._leave(claim)
            self._send(claim, now)
            if claim.turn is not None:
                claim.turn.set()

    def _next(self, now: float) -> tuple[Claim | None, Demand, float]:
        """The first claim that can be sent, with those ahead of it, and when one of them lapses."""
        demand, expiry, lapsed, found = Demand(0, 0), math.inf, [], None
        claims = merge(self.line, self.elsewhere, key=_rank) if self.elsewhere else self.line
        for claim in islice(claims, MOST_AHEAD):
            if 0 < claim.away_until <= now:
                lapsed.append(claim)
                continue
            demand = demand.plus(claim.tokens)
            if not claim.away_until:
                found = claim
                break
            expiry = min(expiry, claim.away_until)
        for claim in lapsed:
            self._leave(claim)
        if lapsed:
            self.elsewhere = [claim for claim in self.elsewhere if claim.away_until > now]
        return found, demand, now if lapsed and found is None else expiry

    def _watch_outage(self, now: float) -> float:
        route, wake = self.route, self._context.host.wake
        if route.outage is None:
            return math.inf
        ends_at = route.outage.ends_at(route.log, route.lag)
        if not self._context.settings.pacing:
            route.outage = None
        elif ends_at <= now:
            route.outage, self.changed = None, True
            for session_id in self._sleepers:
                wake(session_id)
            self._sleepers.clear()
        elif self._sleepers and not self.line:
            probe_at = route.outage.probe_at(route.log)
            if probe_at > now:
                return min(probe_at, ends_at)
            # It may be serving a wait that the provider stated, so try another in a moment.
            session_id = next(iter(self._sleepers))
            self._sleepers[session_id] = self._sleepers.pop(session_id)
            wake(session_id)
            return min(now + 0.5, ends_at)
        return ends_at

    def _reason(self) -> str:
        if self.route.outage is not None:
            return f"{self.route.name} is down, and one request at a time is testing it"
        return f"waiting its turn under the limit of {self.route.name}"

    def _estimate(self, claim: Claim, now: float, next_at: float) -> float | None:
        recent = [sent.at for sent in self.route.log[-50:] if sent.counts]
        if self.route.outage is not None or len(recent) < 2 or next_at == math.inf:
            return None
        ahead = bisect_left(self.line, claim.rank, key=_rank)
        return next_at + ahead * (now - recent[0]) / len(recent)

    def _tell(self, claim: Claim, ready_at: float) -> None:
        """Correct the estimate that the user sees, once the request is next."""
        if claim.until is not None and 3 < ready_at - claim.until < math.inf:
            claim.until, context = ready_at, self._context
            context.emit(Waiting(claim.session, "hold", context.name, self._reason(), ready_at))
