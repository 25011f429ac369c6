"""Making experiments on one refused request, within a budget, and not believing them once."""

from collections.abc import Sequence
from typing import Any

from dsh_hooks import (
    OUTAGE_CODES,
    PASSING_CODES,
    Context,
    Failure,
    HarnessError,
    Mend,
    RequestFailed,
    Variant,
)
from dsh_migrate_on_429.diagnosis.case import Case
from dsh_migrate_on_429.diagnosis.causes import Change, Verdict

AS_IT_WAS = Variant()
TIMEOUT = 600
"""An experiment waits its turn under a rate limit like any other request."""
TRIES = 3
MOST_BILLED, MOST_BILLED_IN_STEP = 16, 19
SEARCH_BILLED = 9
"""Past this many billed experiments, a search keeps the smallest change that it has found."""
TRIED_SINGLY = 24
_BILLED_CODES = PASSING_CODES - OUTAGE_CODES - {"RATE_LIMIT"}


class Interrupted(Exception):
    """The diagnosis ends early, with this verdict."""

    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict


def mending(changes: Sequence[Change]) -> Variant:
    mends: dict[str, tuple[Mend, ...]] = {}
    for item, mend in changes:
        mends[item.id] = (*mends.get(item.id, ()), mend)
    return Variant(mends=mends)


class Experiments:
    """Refused requests are usually free and accepted ones are not, so searches start refused."""

    def __init__(self, context: Context[Any], case: Case) -> None:
        request, failure, attempts, route = case.request, case.failure, case.attempts, case.route
        self._context = context
        self._route = route
        self._session_id = request.session.id
        self._code = failure.code
        self._unrelated = PASSING_CODES - attempts.codes
        """A pool words one refusal in several ways, so any code that the step has met is one."""
        self._billed = 0
        # Where even refusals cost, the step's own attempts and all its diagnoses share one budget.
        costly = failure.billed or attempts.codes & _BILLED_CODES
        self._most_billed = MOST_BILLED_IN_STEP - attempts.billed if costly else MOST_BILLED
        self._rounds = 1 + (failure.code in PASSING_CODES) + (0 if failure.billed else route.doubt)

    async def passes(self, variant: Variant) -> bool:
        for _ in range(TRIES):
            failure = await self._send(variant)
            if failure is None or failure.code not in self._unrelated:
                return failure is None
            await self._context.clock.sleep(min(failure.retry_after or 1, 60))
        raise Interrupted(Verdict.UNCLEAR)

    async def _send(self, variant: Variant) -> Failure | None:
        if self._billed >= self._most_billed:
            raise Interrupted(Verdict.UNCLEAR)
        try:
            async with self._context.clock.timeout(TIMEOUT):
                await self._context.harness.experiment(self._session_id, variant)
        except RequestFailed as error:
            self._billed += error.failure.billed
            return error.failure
        except HarnessError, TimeoutError:
            raise Interrupted(Verdict.UNCLEAR) from None
        self._billed += 1
        return None

    async def confirm(self, variant: Variant, control: Variant = AS_IT_WAS) -> None:
        """`variant` has passed once. Rule out luck: it must go on passing where `control` fails."""
        for _ in range(self._rounds):
            if await self.passes(control) or not await self.passes(variant):
                self._route.cast_doubt()
                raise Interrupted(Verdict.UNCLEAR)

    async def fewest(self, changes: Sequence[Change]) -> Sequence[Change] | None:
        """The fewest of these changes with which the request passes, if all of them do."""
        if not changes:
            return None
        newest = changes[-1:]  # The likeliest, since the request before it passed.
        if await self.passes(mending(newest)):
            return newest
        if len(changes) == 1 or not await self.passes(mending(changes)):
            return None
        return await self._narrow(changes, [])

    async def _narrow(self, enough: Sequence[Change], kept: Sequence[Change]) -> Sequence[Change]:
        """The request passes with `enough` and `kept`. Give the part of `enough` that it needs."""
        if len(enough) == 1 or self._billed >= SEARCH_BILLED:
            return enough
        if len(enough) <= TRIED_SINGLY and not kept and self._code != "EMPTY_RESPONSE":
            for change in reversed(enough):
                if await self.passes(mending([change])):
                    return [change]
        older, newer = enough[: len(enough) // 2], enough[len(enough) // 2 :]
        for half in (newer, older):
            if await self.passes(mending([*kept, *half])):
                return await self._narrow(half, kept)
        newer = await self._narrow(newer, [*kept, *older])
        return [*await self._narrow(older, [*kept, *newer]), *newer]
