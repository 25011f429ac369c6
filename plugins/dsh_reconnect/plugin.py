"""Whether to resend, wait or stop.

No single response is believed. A failure is first resent. If it repeats, a tiny probe shows whether
the route is in trouble, which is waited out, or the request is at fault, which no wait mends.
"""

from collections.abc import Mapping
from functools import partial

from attrs import evolve, frozen

from dsh_hooks import (
    OVERFLOW,
    Attempts,
    Context,
    Decision,
    Defer,
    Failure,
    Hold,
    Outcome,
    Request,
    Rest,
    Retry,
    RetryPolicy,
    Session,
    Stop,
    backoff,
    hookimpl,
    probe,
)
from dsh_reconnect import reasons
from dsh_reconnect.kinds import Kind, kind_of
from dsh_reconnect.settings import ReconnectSettings
from dsh_reconnect.sleepers import Sleepers

MINUTE, DAY = 60, 86_400
BILLED_BEFORE_PROBING = 3
COMPACTION_RESENDS = 3
KEY_RESENDS = 5
POOL_RESENDS, POOL_LONGEST_WAIT = 20, 5
"""For a route that has refused a key or a request and then taken it, as a pool of accounts does."""
Answer = Decision | Defer[Decision] | None


@frozen
class Failed:
    """One failed attempt, as `agent_request_error` was told of it."""

    request: Request
    failure: Failure
    attempts: Attempts
    kind: Kind
    backoff: float
    may_stop: bool
    """False under the policy `always`, by which the user has asked never to give up."""


class Reconnect:
    Settings = ReconnectSettings
    priority = 100

    def __init__(self, context: Context[ReconnectSettings]) -> None:
        self._context = context
        self._sleepers = Sleepers(context)
        self._latest: dict[str, tuple[Kind, int]] = {}
        """The kind of each failing session's last failure, and how many in a row were of it."""
        self._route_answered: set[str] = set()
        """Sessions whose failure has repeated since a probe passed."""
        self._billed: dict[str, dict[tuple[int, str], list[Failure]]] = {}
        """Each failing session's billed failures, by step and route."""
        self._pools: set[tuple[str, Kind]] = set()

    @hookimpl
    def plugin_start(self) -> None:
        self._sleepers.start()

    @hookimpl
    def retry_policy(self, policy: RetryPolicy) -> RetryPolicy | None:
        longest = self._context.settings.max_delay_ms
        return evolve(policy, max_delay_ms=longest) if longest < policy.max_delay_ms else None

    @hookimpl
    def admit_request(self, request: Request) -> Hold | Stop | None:
        if request.session.id in self._billed and (stop := self._too_costly(request)):
            return stop
        return self._sleepers.hold(request)

    def _too_costly(self, request: Request) -> Stop | None:
        """An earlier plugin may ask for a resend without us, but every resend is admitted."""
        billed = self._billed[request.session.id].get((request.step, request.route), [])
        most = self._context.settings.max_billed_failures
        if request.purpose != "agent" or not 0 < most <= len(billed):
            return None
        return reasons.stop(request, billed[-1], Attempts(len(billed)), reasons.TOO_COSTLY)

    @hookimpl
    def request_finished(self, request: Request, outcome: Outcome) -> None:
        if request.purpose != "agent":
            return
        session_id = request.session.id
        before, run = self._latest.pop(session_id, (None, 0))
        if outcome.failure is not None:
            kind = kind_of(outcome.failure)
            self._latest[session_id] = kind, run + 1 if kind is before else 1
            if outcome.failure.billed:
                steps = self._billed.setdefault(session_id, {})
                steps.setdefault((request.step, request.route), []).append(outcome.failure)
        elif before is not None:
            self._route_answered.discard(session_id)
            if outcome.succeeded:
                self._billed.pop(session_id, None)
                self._pools.add((request.route, before))

    @hookimpl
    def turn_end(self, session: Session) -> None:
        self._latest.pop(session.id, None)
        self._billed.pop(session.id, None)
        self._route_answered.discard(session.id)
        self._sleepers.forget(session.id)

    @hookimpl(trylast=True)
    def agent_request_error(
        self,
        request: Request,
        failure: Failure,
        retries: Mapping[str, int],
        policy: RetryPolicy | None,
        attempts: Attempts,
    ) -> Answer:
        kind = kind_of(failure)
        if kind is Kind.LOCAL:
            return None
        # A resend that only tests a failure need not wait as long as an outage before it has.
        waited = retries.get(self._context.name, 0)
        own = self._backoff(
            waited if attempts.confirmed or kind is Kind.PASSING else attempts.alike - 1
        )
        failed = Failed(
            request, failure, attempts, kind, own, not policy or policy.mode != "always"
        )
        if failure.billed and 0 < self._context.settings.max_billed_failures <= attempts.billed:
            return reasons.stop(request, failure, attempts, reasons.TOO_COSTLY)
        if self._is_hopeless(failed):
            return self._stop(failed)
        if not attempts.confirmed:
            return self._resend(failed)
        if kind in (Kind.KEY, Kind.REQUEST):
            return Defer(partial(self._after_probe, failed), "probe the route, then wait or stop")
        if failure.billed and attempts.billed >= BILLED_BEFORE_PROBING:
            return Defer(partial(self._spend_with_care, failed), "probe the route, then resend")
        return self._wait(failed)

    @hookimpl
    def compaction_error(
        self, request: Request, failure: Failure, failed: int
    ) -> Retry | Defer[Retry] | None:
        if kind_of(failure) is not Kind.PASSING:
            return None
        retry = self._retry(failure, self._backoff(failed - 1))
        if failed <= COMPACTION_RESENDS:
            return retry

        async def while_the_route_is_down(_: Rest[Retry]) -> Retry | None:
            trouble = None if failure.billed else await probe(self._context, request.session.id)
            return retry if trouble and kind_of(trouble) is Kind.PASSING else None

        return Defer(while_the_route_is_down)

    def _is_hopeless(self, failed: Failed) -> bool:
        """Whether to stop with no probe: a mistake in the set-up, or a quota that is spent."""
        kind, attempts, settings = failed.kind, failed.attempts, self._context.settings
        lasted = self._context.clock.now() - attempts.alike_since
        if kind is Kind.QUOTA:
            # With no reset stated, a window's length says when it must have come.
            failure = failed.failure
            reset = failure.retry_after or (failure.limit != 0 and failure.window)
            soon = reset and reset <= DAY and lasted < 2 * DAY
            return attempts.confirmed and not (soon or settings.retry_quota)
        if kind is Kind.UNKNOWN:
            run = self._latest.get(failed.request.session.id, (kind, 1))[1]
            return not settings.retry_unknown and run > settings.unknown_max_retries
        if attempts.route_worked:
            return False
        if kind is Kind.MODEL:
            return lasted >= MINUTE and not failed.request.session.interactive
        # A 403 may also be about the request, or come from a firewall in a bad moment.
        refused_key = kind is Kind.KEY and (failed.failure.status != 403 or attempts.confirmed)
        return refused_key or (kind is Kind.ADDRESS and attempts.confirmed)

    async def _after_probe(self, failed: Failed, rest: Rest[Decision]) -> Decision | None:
        """The provider keeps refusing the key or the request."""
        request, attempts = failed.request, failed.attempts
        pool = request.route, failed.kind
        if failed.failure.code == OVERFLOW and (compacted := await rest()):
            return compacted
        if pool in self._pools and attempts.alike <= POOL_RESENDS:
            return self._retry(failed.failure, min(failed.backoff, POOL_LONGEST_WAIT))
        if failed.kind is Kind.KEY and attempts.alike <= KEY_RESENDS:
            return self._resend(failed)
        trouble = await probe(self._context, request.session.id)
        if trouble is None:
            if request.session.id in self._route_answered:
                return await rest() or self._stop(failed)
            if failed.kind is Kind.KEY:
                self._pools.add(pool)
            # The trouble may have ended just now, so the request gets one more try.
            self._route_answered.add(request.session.id)
            return self._retry(failed.failure, self._backoff(0))
        self._route_answered.discard(request.session.id)
        kind = kind_of(trouble)
        if kind is Kind.PASSING or (kind is Kind.REQUEST and self._worked_lately(failed)):
            return self._wait(failed)
        return await rest() or self._stop(failed)

    def _worked_lately(self, failed: Failed) -> bool:
        """A relay may blame every request for a while. But some always refuse probes."""
        lasted = self._context.clock.now() - failed.attempts.alike_since
        return failed.attempts.route_worked and lasted < 30 * MINUTE

    async def _spend_with_care(self, failed: Failed, _: Rest[Decision]) -> Retry:
        session_id = failed.request.session.id
        trouble = await probe(self._context, session_id)
        # If a probe fails for free, so will the request. Or else the relay just refuses probes.
        if trouble is not None and trouble.billed:
            self._sleepers.probe_first(session_id)
        return self._wait(failed)

    def _resend(self, failed: Failed) -> Retry:
        return self._retry(failed.failure, failed.backoff)

    def _wait(self, failed: Failed) -> Retry:
        stated = failed.failure.retry_after or 0
        if stated <= MINUTE:
            return self._resend(failed)
        self._sleepers.watch_long_wait(failed.request)
        return Retry(stated, earliest=MINUTE, by=self._context.name)

    def _retry(self, failure: Failure, own: float) -> Retry:
        """A stated wait of up to a minute is kept. A longer one must be confirmed by resends."""
        stated = failure.retry_after or 0
        stated = stated if stated <= MINUTE else 0
        return Retry(max(own, stated), earliest=stated, by=self._context.name)

    def _backoff(self, previous: int) -> float:
        return backoff(previous, 1, self._context.settings.max_delay_ms / 1000)

    def _stop(self, failed: Failed) -> Decision | None:
        if not failed.may_stop:
            return None
        return reasons.stop(failed.request, failed.failure, failed.attempts, failed.kind)
