"""What has been confirmed about a route, so that no second session has to prove it."""

import asyncio
from bisect import bisect_left, insort
from collections import deque

from attrs import Factory, define, frozen

from dsh_hooks import Failure, Request

MOST_DOUBT = 3
SIZES_KEPT = 64


@frozen
class SizeRefusal:
    """A confirmed refusal for size."""

    code: str
    limit: int | None
    tokens: int


@define(eq=False)
class RouteFacts:
    max_tokens: int | None = None
    refusal: SizeRefusal | None = None
    doubt: int = 0
    """How often the route has been inconsistent. Each time, a proof needs one more round."""
    down_until: float = 0
    """A probe has just failed, so no other is sent before this."""
    lock: asyncio.Lock = Factory(asyncio.Lock)
    """One session diagnoses at a time, and those that waited get its result."""
    _sizes: list[int] = Factory(list)
    """The largest sizes that have passed, in ascending order."""
    _recent: deque[tuple[float, int]] = Factory(lambda: deque(maxlen=SIZES_KEPT))
    """When steps passed, and their sizes. Each is the largest since its time."""

    @property
    def has_passed_a_step(self) -> bool:
        return bool(self._recent)

    def passed(self, tokens: int, now: float) -> None:
        sizes = self._sizes
        if len(sizes) < SIZES_KEPT or tokens > sizes[0]:
            insort(sizes, tokens)
            del sizes[:-SIZES_KEPT]
        while self._recent and self._recent[-1][1] <= tokens:
            self._recent.pop()
        self._recent.append((now, tokens))
        if self.refusal is not None and tokens >= self.refusal.tokens:
            self.refusal = None

    def passed_since(self, moment: float, tokens: int) -> bool:
        """Whether a request of at least this size has got through since then."""
        return any(at > moment and size >= tokens for at, size in self._recent)

    def largest_below(self, tokens: int) -> int:
        place = bisect_left(self._sizes, tokens)
        return self._sizes[place - 1] if place else 0

    def confirm(self, request: Request, failure: Failure) -> None:
        """Size is why this request was refused. A limit can fall, so larger successes are void."""
        smallest = min(request.tokens, self.refusal.tokens if self.refusal else request.tokens)
        self.refusal = SizeRefusal(failure.code, failure.limit, smallest)
        del self._sizes[bisect_left(self._sizes, smallest) :]

    def explains(self, request: Request, failure: Failure, *, resent: bool) -> bool:
        """Whether this is the confirmed refusal again. Just below its size, resends come first."""
        known = self.refusal
        if known is None or (known.code, known.limit) != (failure.code, failure.limit):
            return False
        if failure.limit and failure.requested:
            return failure.requested > failure.limit
        largest = self._sizes[-1] if self._sizes else 0
        close = request.tokens > max(largest, 0.8 * known.tokens)
        return request.tokens >= known.tokens or (resent and close)

    def cast_doubt(self) -> None:
        self.doubt = min(self.doubt + 1, MOST_DOUBT)
