"""What a route's limit may be, and how to tell that from its refusals."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from operator import sub
from typing import NamedTuple, Protocol

from attrs import frozen

from dsh_coordinator.pacing.traffic import (
    INPUT,
    MINUTE,
    REQUESTS,
    RESERVED,
    UNCACHED,
    UNIT_NAMES,
    Cost,
    Sent,
    ShownLimit,
    Traffic,
    Unit,
    total,
)

WINDOWS = [(seconds, False) for seconds in range(1, 61)] + [(n, True) for n in (1, 5, 10, 30, 60)]
"""The lengths that are tried, and whether the window starts anew on the clock."""
HIDDEN_UNITS = INPUT, REQUESTS, UNCACHED, RESERVED
"""A request's output cannot be foreseen, so a hidden limit on it is paced as one on requests."""
REFUSALS_COMPARED, REQUESTS_COMPARED = 12, 300
SHARE_EXPLAINED = 0.7
"""A window is believed if it explains this share of the refusals."""
REQUESTS_MEASURED = 15
"""A rate is measured over about this many requests, and so is right to about one part in 15."""
EVEN_ENOUGH = 1.0
"""By so many requests, a rate may usually miss what passed between two refusals."""
SPEED_UP = 0.005
"""Each accepted request raises the pace by this much, in case the rate was measured too low."""


class Belief(Protocol):
    @property
    def unit(self) -> Unit: ...

    @property
    def rate(self) -> float:
        """Units a second, in the long run."""

    @property
    def builds_up(self) -> bool:
        """Room that is not used now is still there later, as in a token bucket."""

    def ready_at(self, traffic: Traffic, cost: Cost, now: float) -> float:
        """When there will be room for `cost`."""

    def shown(self) -> ShownLimit: ...


@frozen
class SteadyRate:
    """Room comes back evenly, as in a token bucket. There was none at `empty_at`."""

    unit: Unit
    rate: float
    empty_at: float
    refused_at: float
    builds_up: bool
    """Whether the rate foretells well what passes between refusals, as it does not for a window."""

    def ready_at(self, traffic: Traffic, cost: Cost, now: float) -> float:
        since = traffic.taken_since(self.refused_at)
        needed = cost[self.unit] + sum(sent.cost[self.unit] for sent in since)
        return self.empty_at + needed / (self.rate * (1 + SPEED_UP * len(since)))

    def shown(self) -> ShownLimit:
        return ShownLimit(UNIT_NAMES[self.unit], round(self.rate * MINUTE), MINUTE, "refusals")


class _Span(NamedTuple):
    """The time between two refusals."""

    seconds: float
    passed: Cost
    doubt: Cost
    """The larger of the two. Up to so much room may have been left at either."""


def measure_rate(taken: Sequence[Sent], refusals: Sequence[Sent]) -> SteadyRate | None:
    """A limit is full at each refusal, so what passed between two of them shows its rate."""
    times, last, spans = [sent.at for sent in taken], refusals[-1], []
    for end, start in pairwise(reversed(refusals[-REFUSALS_COMPARED - 1 :])):
        between = taken[bisect_left(times, start.at) : bisect_left(times, end.at)]
        doubt = Cost(*map(max, start.cost, end.cost))
        spans.append(_Span(end.at - start.at, total(sent.cost for sent in between), doubt))
    error, unit = min((_unevenness(spans, unit), unit) for unit in HIDDEN_UNITS)
    if error == math.inf:
        return None
    seconds = amount = 0.0
    for span in spans:
        seconds, amount = seconds + span.seconds, amount + span.passed[unit]
        if seconds and amount > REQUESTS_MEASURED * max(span.doubt[unit], last.cost[unit]):
            break
    needed = last.cost[unit] * seconds / amount
    dry = last.at - times[bisect_left(times, last.at) - 1]
    # Part of the room that it lacked was there already. Long past due, the rate is no guide.
    wait = max(abs(needed - dry), 0.75 * needed)
    even = len(spans) > 3 and error < EVEN_ENOUGH
    return SteadyRate(unit, amount / seconds, last.at + wait - needed, last.at, even)


def _unevenness(spans: Sequence[_Span], unit: Unit) -> float:
    """How far the spans are from one rate. It is least in the unit that the route counts."""
    amount, seconds = sum(span.passed[unit] for span in spans), sum(span.seconds for span in spans)
    if not (amount and seconds):
        return math.inf
    misses = (
        (span.passed[unit] - span.seconds * amount / seconds) / (span.doubt[unit] or 1)
        for span in spans
    )
    return math.hypot(*misses) / math.sqrt(len(spans))


@frozen
class Window:
    """No more than `limit` in any `seconds`, or if it is `fixed`, in each by the clock."""

    unit: Unit
    limit: float
    seconds: int
    fixed: bool
    builds_up = False

    @property
    def rate(self) -> float:
        return self.limit / self.seconds

    def ready_at(self, traffic: Traffic, cost: Cost, now: float) -> float:
        room = self.limit - cost[self.unit]
        jitter = traffic.verdict_time / 2  # Requests take varying times to arrive.
        if not self.fixed:
            return traffic.room_at(self.unit, room, self.seconds + jitter, now)
        began = now - now % self.seconds
        used = sum(sent.cost[self.unit] for sent in traffic.taken_since(began - 1e-6))
        return began + self.seconds + jitter if used > max(room, 0) else -math.inf

    def shown(self) -> ShownLimit:
        return ShownLimit(UNIT_NAMES[self.unit], round(self.limit), self.seconds, "refusals")


def find_window(taken: Sequence[Sent], refusals: Sequence[Sent], jitter: float) -> Window | None:
    """The window, if any, that was fuller at the refusals than at the accepted requests."""
    refusals = refusals[-REFUSALS_COMPARED:]
    times = [sent.at for sent in taken]
    first = max(bisect_left(times, refusals[0].at - MINUTE), len(taken) - REQUESTS_COMPARED)
    columns = [[sent.cost[unit] for sent in taken] for unit in HIDDEN_UNITS]
    sums = {columns.index(column): [0, *accumulate(column)] for column in columns}
    ends = [bisect_left(times, sent.at) for sent in refusals]
    found: dict[tuple[int, int, bool], list[Window]] = {}
    for seconds, fixed in WINDOWS:
        starts = _starts(times, times[first:], seconds, fixed, jitter)
        refusal_starts = _starts(times, [sent.at for sent in refusals], seconds, fixed, -jitter)
        for unit, running in sums.items():
            accepted = list(map(sub, running[first + 1 :], map(running.__getitem__, starts)))
            refused = [
                running[end] - running[start] + sent.cost[unit]
                for sent, start, end in zip(refusals, refusal_starts, ends, strict=True)
            ]
            explained, limit = dividing_load(refused, accepted)
            if refused[-1] > limit and explained >= SHARE_EXPLAINED * len(refusals):
                window = Window(unit, limit, seconds, fixed)
                found.setdefault((explained, -unit, fixed), []).append(window)
    if not found:
        return None
    # Of equally good lengths, a minute is likeliest. Otherwise halve the doubt.
    best = found[max(found)]
    return best[-1] if best[-1].seconds == MINUTE else best[len(best) // 2]


def _starts(
    times: list[float], ends: list[float], seconds: int, fixed: bool, jitter: float
) -> list[int]:
    """For a window that ends at each of `ends`, the index of its first request."""
    if fixed:
        return [bisect_left(times, end - end % seconds) for end in ends]
    return [bisect_right(times, end - seconds + jitter) for end in ends]


def dividing_load(refused: Sequence[int], accepted: Sequence[int]) -> tuple[int, float]:
    """The load that best divides refused requests from accepted ones, after its score.

    The score is the number of refused requests above it, less the accepted ones above it.
    """
    accepted, best = sorted(accepted), (0, math.inf)
    for above, load in enumerate(sorted(refused, reverse=True), 1):
        below = bisect_left(accepted, load)
        score = above - (len(accepted) - below)
        if below and score >= best[0]:
            best = score, (accepted[below - 1] + load) / 2
    return best
