"""One provider and model: puts its requests in line, and releases them when their time comes."""

import asyncio
import math
from bisect import bisect_left
from collections.abc import Callable
from operator import attrgetter

from dsh_coordinator.pacing import known
from dsh_coordinator.pacing.announced import read_buckets
from dsh_coordinator.pacing.costs import CostEstimator
from dsh_coordinator.pacing.line import Line, Ticket
from dsh_coordinator.pacing.traffic import MINUTE, Fate, Sent, ShownLimit
from dsh_coordinator.settings import CoordinatorSettings
from dsh_hooks import OUTAGE_CODES, Context, Failure, Hold, Outcome, Request, bilingual
from dsh_hooks.signals import Waiting

TROUBLE_REMEMBERED_FOR = 10 * MINUTE


class Route:
    def __init__(
        self,
        provider: str,
        model: str,
        context: Context[CoordinatorSettings],
        now: Callable[[], float],
    ) -> None:
        self.provider = provider
        self.model = model
        self.name = f"{provider}/{model}"
        self.line = Line(context.host.wake)
        self.changed = False
        """Something has happened that other processes have not been told."""
        self._context = context
        self._now = now
        self._costs = CostEstimator()
        self._tickets: dict[str, Ticket] = {}
        self._stirred = asyncio.Event()
        self._serving = False
        self.apply_settings()

    @property
    def busy(self) -> bool:
        return bool(self._tickets) or not self.line.idle

    def troubled(self, now: float) -> bool:
        return now < self.line.troubled_at + TROUBLE_REMEMBERED_FOR

    def apply_settings(self) -> None:
        self.line.known = self._context.settings.known_limit(self.name)
        self.line.enabled = self._context.settings.pacing
        self.stir()

    def reserve(self, request: Request, now: float) -> Hold | None:
        line, self.changed = self.line, True
        ticket = Ticket(request.session.id, self._costs.estimate(request), request.purpose)
        self._tickets[request.id] = ticket
        if line.unrestricted:
            line.send(ticket, now)
            return None
        turn = asyncio.Event()
        ticket.release = turn.set
        typed = request.session.interactive and request.step == 1
        line.join(
            ticket, now, typed or request.purpose not in ("agent", "compaction", "experiment")
        )
        next_at = line.advance(now)
        self.stir()
        if ticket.sent is not None:
            return None
        reason, until, context = self._reason(), self._estimate(ticket, now, next_at), self._context
        forecast = None if line.outage else line.pacer.forecast

        async def wait() -> None:
            if forecast is not None and forecast.counts_all_input:
                context.emit(
                    Waiting(ticket.session, "hold", context.name, reason, until, "TOKEN_LIMIT")
                )
            await turn.wait()

        return Hold(wait, reason, until)

    def answering(self, request: Request) -> None:
        if (ticket := self._tickets.get(request.id)) and ticket.sent:
            ticket.sent.answering = True
            self.stir()

    def finish(self, request: Request, outcome: Outcome, now: float) -> Sent | None:
        ticket = self._tickets.pop(request.id, None)
        if ticket is None:
            return None
        line, failure = self.line, outcome.failure
        fate: Fate = _fate(failure) if failure else "other" if outcome.cancelled else "served"
        if sent := ticket.sent:
            if fate == "served":
                sent.cost = self._costs.correct(request, outcome, sent.cost)
            if failure or (outcome.headers and self.troubled(now)):
                sent.buckets = read_buckets(outcome, sent.at)
        line.finish(ticket, fate, now, (failure and failure.retry_after) or 0)
        self.changed = True
        self.stir()
        return sent

    def forget(self, session_id: str) -> None:
        self._costs.forget(session_id)
        self.line.forget(session_id)
        self.stir()

    def stir(self) -> None:
        """Look again at whose turn it is."""
        if self._serving:
            self._stirred.set()
        elif not self.line.idle:
            self._serving = True
            self._context.spawn(self._serve)

    async def _serve(self) -> None:
        line, clock = self.line, self._context.clock
        try:
            while not line.idle:
                self._stirred.clear()
                now, waiting = self._now(), len(line.tickets) + len(line.parked)
                next_at = line.advance(now)
                self.changed |= len(line.tickets) + len(line.parked) != waiting
                await clock.wait(self._stirred, min(max(next_at - now, 0.001), MINUTE))
        finally:
            self._serving = False
            line.release_all(self._now())  # Whatever went wrong here, nobody is stranded.

    def _reason(self) -> str:
        if self.line.outage is not None:
            return bilingual(
                "{route} is down, and one request at a time is testing it",
                "{route} 服务中断，正由单个请求逐次探测",
                route=self.name,
            )
        return bilingual(
            "waiting its turn under the limit of {route}",
            "正在 {route} 的限额内排队",
            route=self.name,
        )

    def _estimate(self, ticket: Ticket, now: float, next_at: float) -> float | None:
        recent = [sent.at for sent in self.line.traffic.log[-50:] if sent.taken]
        if self.line.outage is not None or len(recent) < 2 or next_at == math.inf:
            return None
        ahead = bisect_left(self.line.tickets, ticket.rank, key=attrgetter("rank"))
        return next_at + ahead * (now - recent[0]) / len(recent)

    def limits(self, now: float) -> list[ShownLimit]:
        line, pacer = self.line, self.line.pacer
        limits = known.shown(line.known) if line.known else []
        pacer.update(now)
        if pacer.forecast and not line.outage:
            limits += (each for each in pacer.forecast.shown if each.seconds != 0)
        return limits


def _fate(failure: Failure) -> Fate:
    # To try a billed failure again sooner would cost money.
    if failure.oversized or failure.billed:
        return "other"
    if failure.code == "RATE_LIMIT":
        return "refused"
    if failure.code == "SERVER" and failure.status == 503:
        return "unavailable"
    return "down" if failure.code in OUTAGE_CODES else "other"
