"""The one procedure for a failure that repeats, whatever its code.

1. Does a tiny probe pass? If not, the route is in trouble.
2. Does the request pass with no conversation? If not, try lower values of `max_tokens`.
3. Does it pass whole, with a lower `max_tokens`?
4. Does it pass at the same size, with one item mended or withheld?
5. Is mere padding refused at its size, while less of it passes?
"""

from collections.abc import Sequence
from typing import Any, get_args

from attrs import evolve

from dsh_hooks import (
    Context,
    HarnessError,
    Item,
    Mend,
    Variant,
    bilingual,
    probe,
)
from dsh_hooks.signals import Resumed, Waiting
from dsh_migrate_on_429.diagnosis.case import Case
from dsh_migrate_on_429.diagnosis.causes import (
    Cause,
    Change,
    OutputTooLong,
    RefusedItems,
    TooLarge,
    Verdict,
)
from dsh_migrate_on_429.diagnosis.experiments import AS_IT_WAS, Experiments, Interrupted, mending
from dsh_migrate_on_429.diagnosis.numbers import AMPLE_OUTPUT, USEFUL_OUTPUT, USUAL_CAPS, named_caps

TESTING_SIZE = bilingual(
    "letting the rate limit refill, to test whether this request can ever fit",
    "正在等待限额恢复，以测试该请求是否可能通过",
)
FRESH = Variant(padded_to=0)
SHARES_TO_TRY = (0.85, 0.7, 0.5, 0.3, 0.15)
MOST_IN_A_BURST = 6
REFILL = 61
CROWDED_FOR = 300
"""Seconds for which other traffic on the key may fill a rate limit, and look like a size limit."""
LONG_CROWDED_FOR = 1800


class Diagnosis:
    """`lasted` is how long the request has been refused."""

    def __init__(self, context: Context[Any], case: Case, lasted: float) -> None:
        failure = case.failure
        self._context = context
        self._request, self._failure, self._route = case.request, failure, case.route
        self._lasted = lasted
        self._experiments = Experiments(context, case)
        self._about_size = case.about_size
        self._shared_budget = case.shared_budget
        # If one as large has passed lately, the limit would have to have fallen, which is rare.
        fitted = self._passed_lately(case.request.tokens, LONG_CROWDED_FOR)
        self._waited_out = self._shared_budget and lasted >= CROWDED_FOR and not fitted

    async def cause(self) -> Cause:
        try:
            return await self._find()
        except Interrupted as interruption:
            return interruption.verdict

    async def _find(self) -> Cause:
        passes = self._experiments.passes
        trouble = await probe(self._context, self._request.session.id)
        # Some relays refuse whatever has no tools, so a probe's own failure may mean nothing.
        if trouble and trouble.code == self._failure.code != "INVALID_REQUEST":
            return Verdict.ROUTE_DOWN
        if not await passes(FRESH):
            if trouble:
                return Verdict.ROUTE_DOWN
            return await self._cap_of_route() or Verdict.FRESH_REFUSED
        if await passes(AS_IT_WAS):
            return Verdict.PASSES_NOW
        steps = [self._cap_of_session, self._refused_items, self._size]
        if self._about_size:
            steps = [self._cap_of_session, self._size, self._refused_items]
        elif self._failure.billed:  # Even refusals cost, so the usual cause is tried first.
            steps.reverse()
        elif self._failure.code == "QUOTA":  # A shorter history only spends a balance more slowly.
            steps = [self._cap_of_session, *[self._size] * bool(self._failure.retry_after)]
        for step in steps:
            if cause := await step():
                return cause
        if self._shared_budget:
            return Verdict.UNCLEAR
        await self._experiments.confirm(Variant(padded_to=self._request.tokens))
        return Verdict.IN_THE_HISTORY

    def _lower_caps(self, caps: Sequence[int]) -> list[int]:
        return sorted({cap for cap in caps if cap < (self._request.max_tokens or 0)}, reverse=True)

    async def _cap_of_route(self) -> Cause | None:
        # A crowded key lets small reservations through first, and a tiny cap would outlast that.
        crowded = self._shared_budget and self._lasted < LONG_CROWDED_FOR
        usual = [cap for cap in USUAL_CAPS if cap >= USEFUL_OUTPUT or not crowded]
        for cap in self._lower_caps([*usual, *named_caps(self._failure)]):
            variant = evolve(FRESH, max_tokens=cap)
            if await self._experiments.passes(variant):
                await self._experiments.confirm(variant, FRESH)
                return OutputTooLong(cap, for_route=True)
        return None

    async def _cap_of_session(self) -> Cause | None:
        for cap in self._lower_caps([AMPLE_OUTPUT, USEFUL_OUTPUT]):
            if await self._experiments.passes(variant := Variant(max_tokens=cap)):
                await self._experiments.confirm(variant)
                return OutputTooLong(cap, for_route=False)
        return None

    async def _refused_items(self) -> Cause | None:
        try:
            items = await self._context.harness.request_items(self._request.session.id)
        except HarnessError:
            return None
        by_kind = [_changes(items, mend) for mend in get_args(Mend)]
        # Last, all kinds together, in case two things are refused.
        together = [change for changes in by_kind for change in changes]
        for changes in [*by_kind, *[together] * (sum(map(bool, by_kind)) > 1)]:
            if found := await self._experiments.fewest(changes):
                await self._experiments.confirm(mending(found))
                return RefusedItems(tuple(found))
        words: list[Change] = [(item, "content") for item in items if item.kind == "user"]
        if words and await self._experiments.passes(without_words := mending([*together, *words])):
            await self._experiments.confirm(without_words)
            return Verdict.USERS_WORDS
        return None

    async def _size(self) -> Cause | None:
        tokens, experiments = self._request.tokens, self._experiments
        if self._shared_budget and self._passed_lately(tokens, self._lasted):
            return None
        if self._waited_out and await self._passes_when_rested(AS_IT_WAS):
            return Verdict.PASSES_NOW
        if await experiments.passes(Variant(padded_to=tokens)):
            return None
        before = self._route.largest_below(tokens)
        if (fits := await self._largest_that_passes(before)) is None:
            return Verdict.UNCLEAR
        if self._shared_budget:
            # If what passed before is refused too, the key is crowded, or its limit has fallen.
            as_before = fits >= 0.7 * before
            long_enough = self._waited_out and (as_before or self._lasted >= LONG_CROWDED_FOR)
            if long_enough and self._failure.code != "QUOTA":
                return TooLarge(fits) if await self._is_still_refused() else Verdict.PASSES_NOW
            if not (as_before and await self._has_room_for_more(fits)):
                return Verdict.UNCLEAR
        await experiments.confirm(Variant(padded_to=fits))
        return TooLarge(fits)

    def _passed_lately(self, tokens: int, seconds: float) -> bool:
        return self._route.passed_since(self._context.clock.now() - seconds, tokens)

    async def _is_still_refused(self) -> bool:
        """A crowd may have left meanwhile. While our own sessions are one, luck counts for more."""
        for _ in range(1 + self._route.doubt + 2 * self._passed_lately(0, CROWDED_FOR)):
            if await self._passes_when_rested(AS_IT_WAS):
                return False
        return not self._passed_lately(self._request.tokens, LONG_CROWDED_FOR)

    async def _largest_that_passes(self, before: int) -> int | None:
        tokens = self._request.tokens
        fixed = tokens - self._request.history_tokens
        sizes = {int(tokens * share) for share in SHARES_TO_TRY} | {before, fixed}
        for size in sorted(sizes, reverse=True):
            # A size just above one that has passed before would tell little more than that does.
            worth_trying = size >= fixed and not before < size < 1.2 * before
            if worth_trying and await self._passes_when_rested(Variant(padded_to=size)):
                return size
        return None

    async def _passes_when_rested(self, variant: Variant) -> bool:
        if self._waited_out:  # Experiments draw on the limit, even refused ones. Let it refill.
            await self._rest()
        return await self._experiments.passes(variant)

    async def _rest(self) -> None:
        context, session_id = self._context, self._request.session.id
        until = context.clock.now() + REFILL
        context.emit(Waiting(session_id, "hold", context.name, TESTING_SIZE, until))
        try:
            await context.clock.sleep(REFILL)
        finally:
            context.emit(Resumed(session_id))

    async def _has_room_for_more(self, fits: int) -> bool:
        """Room for several smaller requests at once would have been room for the refused one."""
        more = self._request.tokens // max(fits, 1)
        if more > MOST_IN_A_BURST:
            return False
        while more and await self._experiments.passes(Variant(padded_to=fits)):
            more -= 1
        return not more


def _changes(items: Sequence[Item], mend: Mend) -> list[Change]:
    """Only what the agent or its tools wrote is ever withheld whole."""
    able = (item for item in items if mend != "content" or item.kind in ("assistant", "result"))
    return [(item, mend) for item in able if mend in item.mends]
