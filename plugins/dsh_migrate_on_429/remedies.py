"""The remedy for each cause, gentlest first: adjust, mend, trim, compact, hand off, stop."""

import math
from contextlib import suppress

from dsh_hooks import (
    NOTICES,
    OVERFLOW,
    Action,
    Context,
    Decision,
    HarnessError,
    Mend,
    Retry,
)
from dsh_migrate_on_429 import sizing, wording
from dsh_migrate_on_429.diagnosis.case import Case
from dsh_migrate_on_429.diagnosis.causes import OutputTooLong, RefusedItems
from dsh_migrate_on_429.diagnosis.experiments import mending
from dsh_migrate_on_429.diagnosis.numbers import (
    AMPLE_OUTPUT,
    SMALLEST_OUTPUT,
    USEFUL_OUTPUT,
    Excess,
    excess_of,
)
from dsh_migrate_on_429.handoff.migration import Plan
from dsh_migrate_on_429.runner import Runner
from dsh_migrate_on_429.settings import MigrateSettings

GENERATIONS_WITHOUT_PROGRESS = 3
HARMLESS_MENDS: tuple[Mend, ...] = ("characters", "reasoning")
"""Once a session has needed one of these twice, all its messages get it."""
EVERY_ITEM = "*"


class Remedies:
    """What can be done for one refused request."""

    def __init__(self, context: Context[MigrateSettings], runner: Runner, case: Case) -> None:
        self._context = context
        self._runner = runner
        self._request, self._failure, self._route = case.request, case.failure, case.route
        self._id = case.request.session.id
        self._state = runner.sessions[self._id]

    def stop(self, why: str) -> Decision:
        return wording.stop(self._request, self._failure, why)

    async def lower(self, cause: OutputTooLong) -> Decision:
        if cause.for_route:
            self._route.max_tokens = cause.max_tokens
        else:
            self._state.lower_max_tokens(cause.max_tokens)
        return await self._resend_after("lowered", wording.lowered(cause.max_tokens, self._failure))

    async def _resend_after(self, remedy: str, text: str) -> Decision:
        self._state.remedied()
        await self._context.host.report_remedy(self._id, remedy, text)
        return Retry()

    async def mend(self, cause: RefusedItems) -> Decision | None:
        mends = dict(mending(cause.changes).mends)
        again = self._state.note_mends({mend for _, mend in cause.changes})
        if standing := tuple(mend for mend in HARMLESS_MENDS if mend in again):
            mends[EVERY_ITEM] = standing
        try:
            await self._context.harness.mend(self._id, mends)
            await self._withhold_for_good(cause)
        except HarnessError:
            return await self.hand_off(self._request.tokens)
        return await self._resend_after("withheld", wording.mended(cause.changes, self._failure))

    async def _withhold_for_good(self, cause: RefusedItems) -> None:
        """Rewrite withheld results in the history too, so that no handoff brings them back."""
        harness = self._context.harness
        calls = {item.call_id for item, mend in cause.changes if mend == "content"} - {""}
        if not calls:
            return
        shown = await harness.shown_results(self._id)
        notices = {
            entry.position: NOTICES["content"]
            async for page in harness.history(self._id)
            for entry in page
            if entry.kind == "result" and entry.id in calls and entry.position in shown
        }
        await harness.rewrite_results(self._id, notices)

    async def shrink(self, fits: int) -> Decision | None:
        """Size is the cause. `fits` is the size of a request that is known to pass, or 0."""
        request, excess = self._request, excess_of(self._request, self._failure)
        if excess is not None:
            fits = excess.fits
            least = AMPLE_OUTPUT if self._failure.code == OVERFLOW else USEFUL_OUTPUT
            if lowered := await self._lower_to_fit(excess, least):
                return lowered
        if self._context.settings.active:
            with suppress(HarnessError):
                if await self._runner.migrator.trim(request, fits or int(0.75 * request.tokens)):
                    self._state.history_shrank()
                    return Retry()
        # The harness's own summary keeps more than a handoff does.
        if self._failure.code == OVERFLOW and await self._context.harness.recover(request):
            self._state.history_shrank()
            return Retry()
        if excess is not None and (lowered := await self._lower_to_fit(excess, USEFUL_OUTPUT)):
            return lowered
        return await self.hand_off(fits, excess)

    async def _lower_to_fit(self, excess: Excess, least: int) -> Decision | None:
        # Under a rate limit, what is reserved is taken from the minute's budget.
        most = AMPLE_OUTPUT if self._failure.code == "RATE_LIMIT" else math.inf
        lowered = excess.max_tokens(least, most)
        if lowered is None:
            return None
        # A reservation above the whole limit fails for every session, however small.
        fresh = (self._request.tokens - self._request.history_tokens) * excess.scale
        if excess.reserved + fresh > excess.limit:
            self._route.max_tokens = max(lowered, int(min((excess.limit - fresh) / 2, most)))
        return await self.lower(OutputTooLong(lowered, for_route=False))

    async def hand_off(
        self, fits: int, excess: Excess | None = None, unless_fresh: str = wording.MESSAGE_TOO_LARGE
    ) -> Decision | None:
        """`unless_fresh` is the reason to stop if the session has no history yet."""
        request, settings = self._request, self._context.settings
        fixed = request.tokens - request.history_tokens
        try:
            digest = await self._runner.migrator.digest(self._id)
        except HarnessError as error:
            return self.stop(wording.handoff_impossible(error))
        # A handoff that is itself too large can be made again, smaller.
        nothing_to_shed = not digest.answered and not digest.generation
        if excess is not None and (nothing_to_shed or fixed >= excess.fits):
            if lowered := await self._lower_to_fit(excess, SMALLEST_OUTPUT):
                return lowered
            if fixed * excess.scale >= excess.limit - min(excess.reserved, SMALLEST_OUTPUT):
                return self.stop(wording.FRESH_TOO_LARGE)
        if nothing_to_shed:
            return self.stop(unless_fresh)
        if not settings.active:
            return self.stop(wording.SWITCHED_OFF)
        if not self._state.may_act:
            state = self._state
            return None if state.migrating else self.stop(wording.not_again(state.successor))
        if digest.generations_without_progress >= GENERATIONS_WITHOUT_PROGRESS:
            return self.stop(wording.NO_PROGRESS)
        history = max(fits - fixed, 1) if fits else 0
        budget = sizing.budget(settings.handoff_budget_bytes, request, self._failure, history)
        plan = Plan(self._id, wording.cause_of(self._failure), budget, digest)
        # Urgent, because it is confirmed that waiting cannot help.
        return await self._runner.decide_by_migrating(
            Action("migrate", request.session, request.provider, urgent=True), plan
        )
