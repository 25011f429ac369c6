"""When a failed request is diagnosed, and what follows from the result."""

from dsh_hooks import (
    PASSING_CODES,
    Action,
    Context,
    Decision,
    Rest,
    Retry,
    backoff,
)
from dsh_migrate_on_429 import wording
from dsh_migrate_on_429.continuing import continue_delay, is_hopeless
from dsh_migrate_on_429.diagnosis.case import Case
from dsh_migrate_on_429.diagnosis.causes import (
    Cause,
    OutputTooLong,
    RefusedItems,
    TooLarge,
    Verdict,
)
from dsh_migrate_on_429.diagnosis.numbers import excess_of
from dsh_migrate_on_429.diagnosis.procedure import Diagnosis
from dsh_migrate_on_429.remedies import Remedies
from dsh_migrate_on_429.runner import Runner
from dsh_migrate_on_429.settings import MigrateSettings
from dsh_migrate_on_429.state import COUNTED_CODES

MINUTE = 60
"""A per-minute limit clears within this, so shorter trouble says nothing about the request."""
RESENDS = 3
UNCLEAR_DIAGNOSES = 3
"""For a failure that no other plugin would go on retrying."""
FRESH_REFUSED_FOR = 3600
MOST_REMEDIES = 12
"""In one step. More would mean that they do not reach the request."""


class Recovery:
    """The way on from one failed request."""

    def __init__(self, context: Context[MigrateSettings], runner: Runner, case: Case) -> None:
        self._context = context
        self._runner = runner
        self._case = case
        self._request, self._failure = case.request, case.failure
        self._attempts, self._route = case.attempts, case.route
        self._state = runner.sessions[case.request.session.id]

    @property
    def _remedies(self) -> Remedies:
        return Remedies(self._context, self._runner, self._case)

    def has_a_part(self) -> bool:
        """False for most failures, which are then left to the other plugins at no cost."""
        wanted = self._case.about_size or self._stands_in_for_continues() or self._is_due()
        return wanted and self._case.may_be_the_requests_fault

    async def decide(self, rest: Rest[Decision]) -> Decision | None:
        if self._is_due() and (decision := await self._diagnose_and_act()):
            return decision
        if decision := await rest():
            return decision
        # No plugin resends, so the turn is about to end.
        if self._case.about_size and not self._attempts.confirmed:
            return self._resend()
        if not self._stands_in_for_continues():
            return None
        if self._is_last_turn() and (decision := await self._diagnose_and_act()):
            return decision
        return await self._spare_the_caller() if self._request.session.awaited else None

    def _stands_in_for_continues(self) -> bool:
        counted = self._failure.code in COUNTED_CODES and self._state.may_act
        wanted = self._request.session.awaited or self._is_last_turn()
        return counted and wanted and self._context.settings.active

    def _is_last_turn(self) -> bool:
        return self._state.trouble.failed_turns + 1 >= self._context.settings.migrate_threshold

    async def _spare_the_caller(self) -> Decision:
        """Do within the turn what a continue would do after it, since its end fails the caller."""
        request, state = self._request, self._state
        state.turn_failed()
        if is_hopeless(state, self._failure, self._context.settings):
            return self._remedies.stop(wording.NO_REMEDY)
        action = Action("continue", request.session, request.provider)
        async with self._context.host.permit(action) as objection:
            delay = continue_delay(state, self._failure)
            return Retry(max(delay, objection.delay if objection else 0))

    def _is_due(self) -> bool:
        """Whether the failure has repeated enough to be worth a diagnosis."""
        failure, trouble, now = self._failure, self._state.trouble, self._context.clock.now()
        if self._is_known():
            return True
        if not self._attempts.confirmed:
            return False
        if self._case.about_size or failure.code not in PASSING_CODES:
            # Once it is waited out, as a quota may be, one diagnosis now and then is enough.
            return trouble.diagnoses < UNCLEAR_DIAGNOSES or self._has_paused(now)
        # Resends go on while another session diagnoses, which wakes this one if it finds a limit.
        if not self._has_paused(now) or now < self._route.down_until or self._route.lock.locked():
            return False
        if not self._case.shared_budget or (failure.retry_after or 0) > MINUTE:
            return True
        fits = failure.limit and failure.requested and failure.requested <= failure.limit
        counted = failure.code in COUNTED_CODES
        since = self._throttled_since(now) if counted else self._attempts.alike_since
        if fits or since is None:
            return False
        # If others of its size get through, it is probably just unlucky, and is given far longer.
        unlucky = self._route.passed_since(since, self._request.tokens)
        return now - since > MINUTE * (15 if unlucky else 1)

    def _is_known(self) -> bool:
        resent = self._attempts.alike > RESENDS
        return self._route.explains(self._request, self._failure, resent=resent)

    def _has_paused(self, now: float) -> bool:
        trouble = self._state.trouble
        return now - trouble.diagnosed_at >= backoff(trouble.diagnoses, 15, 30 * MINUTE)

    def _throttled_since(self, now: float) -> float | None:
        """When the limit errors began, if there are enough: in a row, or within `windowMs`."""
        settings, trouble = self._context.settings, self._state.trouble
        if trouble.in_a_row >= settings.request_threshold:
            return trouble.row_began
        recent = trouble.within(settings.window_ms / 1000, now)
        return recent[0] if len(recent) >= settings.request_threshold else None

    async def _diagnose_and_act(self) -> Decision | None:
        request, route, remedies = self._request, self._route, self._remedies
        if self._state.trouble.remedies >= MOST_REMEDIES:
            return remedies.stop(wording.NO_REMEDY)
        cap_before = route.max_tokens
        async with route.lock:
            if route.max_tokens != cap_before:
                return Retry()  # Another session has found a cap meanwhile.
            cause = await self._cause()
            if isinstance(cause, OutputTooLong):
                return await remedies.lower(cause)
            if isinstance(cause, TooLarge) and not self._is_known():
                route.confirm(request, self._failure)
                self._runner.wake_failing_sessions()
        if isinstance(cause, TooLarge):
            return await remedies.shrink(cause.fits)
        if isinstance(cause, RefusedItems):
            return await remedies.mend(cause)
        self._state.diagnosed(self._context.clock.now())
        return await self._follow(cause)

    async def _cause(self) -> Cause:
        request, failure, route = self._request, self._failure, self._route
        # The numbers say enough. And an overflow that came as an answer escapes any experiment.
        stated = excess_of(request, failure) or (failure.billed and self._case.about_size)
        if stated or self._is_known():
            return TooLarge(route.largest_below(request.tokens))
        if self._context.clock.now() < route.down_until and failure.code in PASSING_CODES:
            return Verdict.ROUTE_DOWN
        cause = await Diagnosis(self._context, self._case, self._lasted).cause()
        if cause is Verdict.ROUTE_DOWN:
            route.cast_doubt()
            route.down_until = self._context.clock.now() + min(max(self._lasted, 15), 5 * MINUTE)
        return cause

    @property
    def _lasted(self) -> float:
        trouble = self._state.trouble
        began = trouble.row_began if trouble.in_a_row > self._attempts.alike else None
        return self._context.clock.now() - (began or self._attempts.alike_since)

    async def _follow(self, verdict: Verdict) -> Decision | None:
        """Where this gives no decision, the other plugins wait or stop."""
        patient = self._state.trouble.diagnoses < UNCLEAR_DIAGNOSES
        if verdict is Verdict.USERS_WORDS:
            return self._remedies.stop(wording.USERS_WORDS)
        if verdict is Verdict.FRESH_REFUSED:
            return self._refused_from_the_start(patient)
        if verdict is Verdict.PASSES_NOW and patient:
            return Retry()
        if self._case.about_size:
            # A server may say so of every request while its cache is full, and that passes.
            busy = verdict is Verdict.ROUTE_DOWN and (self._failure.status or 0) >= 500
            if busy or (patient and verdict is not Verdict.IN_THE_HISTORY):
                return self._resend()
            return await self._remedies.shrink(self._route.largest_below(self._request.tokens))
        if verdict is Verdict.IN_THE_HISTORY:
            return await self._remedies.hand_off(
                self._request.tokens, None, wording.OPENING_REFUSED
            )
        others_wait = self._failure.code in PASSING_CODES or self._failure.code == "QUOTA"
        return (
            self._resend() if verdict is Verdict.UNCLEAR and patient and not others_wait else None
        )

    def _refused_from_the_start(self, patient: bool) -> Decision | None:
        """Probes pass, and a request with no conversation does not."""
        if self._case.about_size:
            return self._remedies.stop(wording.FRESH_TOO_LARGE)
        if self._failure.code == "INVALID_REQUEST":
            hopeless = not (self._route.doubt and patient)
        else:  # Where a step has passed before, a crowded key is the likelier cause.
            hopeless = self._lasted > FRESH_REFUSED_FOR and not self._route.has_passed_a_step
        return self._remedies.stop(wording.FRESH_REFUSED) if hopeless else None

    def _resend(self) -> Retry:
        return Retry(backoff(self._attempts.alike - 1, 1, MINUTE))
