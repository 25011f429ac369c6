"""The limits that a route may have.

Every kind of limit works alike: it has a load, and refuses a request that would take the load above
its size. The kinds differ only in how the load goes down again. An object here holds many limits
of one kind, as arrays with an entry for each, so that all are replayed at once.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import islice
from typing import Any, ClassVar

import numpy as np
from attrs import frozen

from dsh_coordinator.pacing.traffic import (
    LOG_LENGTH,
    MINUTE,
    OUTPUT,
    REQUESTS,
    UNIT_NAMES,
    ShownLimit,
    Traffic,
    Unit,
)

type Array = Any
"""A numpy array. Its own annotations lose track of the type at the first sum."""

# How likely each thing is before any request has been seen. Only the proportions matter.
UNIT_WEIGHTS = (7, 7, 3, 2, 1)
"""In the order of a `Cost`."""
ROUND_SECONDS = {0: 10, 1: 8, 5: 4, 10: 8, 30: 6, 60: 100}
"""Other lengths of up to a minute have weight 1. A window of 0 s is a limit on a request's size."""
RATE_STEPS = 0.02 * np.sinh(np.linspace(-6, 6, 81))
"""The logarithms of the rates that are tried, over the rate that was seen. Densest around it."""
MOST_ANNOUNCED = 8


class History:
    """A route's requests as arrays, and last the moment from which the next one's wait counts."""

    def __init__(self, traffic: Traffic) -> None:
        self.log = log = traffic.log
        self.jitter, self.round_trip = traffic.jitter, traffic.round_trip
        self.at = np.array([*(sent.at for sent in log), log[-1].at])
        self.refused = np.array([sent.refused for sent in log])
        self.ends = np.sort([-np.inf, *(sent.ended for sent in log if sent.taken)])
        self.cost = np.array([*zip(*(sent.cost for sent in log), strict=True)], float)
        """By unit, then by request."""
        spent = (self.cost * [sent.taken for sent in log]).cumsum(axis=1)
        self.spent = np.pad(spent, ((0, 0), (1, 0)))
        """What all the requests before each one have taken."""


@frozen
class Limits(ABC):
    unit: Array
    pace: Array
    """A window's seconds, or the units a second at which a bucket refills."""
    patience: ClassVar[float] = 1
    """How long it may go untested, as a multiple of the usual time."""

    @abstractmethod
    def load(self, history: History, rows: Array) -> Array:
        """Each limit's load just before each of these requests."""

    @abstractmethod
    def wait(self, history: History, room: Array, spare: Array) -> Array:
        """How long after the last request each load is down to `room`."""

    def present_load(self, history: History) -> Array:
        return self.load(history, np.array([len(history.log)]))[:, 0]

    def plausibility(self, size: Array) -> Array:
        return 1

    def shown(self, unit: Unit, pace: float, size: float) -> ShownLimit:
        return ShownLimit(UNIT_NAMES[unit], max(int(size), 0), pace, "refusals")


class SlidingWindows(Limits):
    """A request counts for `pace` seconds."""

    def load(self, history: History, rows: Array) -> Array:
        first = history.at.searchsorted(self._start(history.at[rows]), "right").clip(max=rows)
        return history.spent[:, rows][self.unit] - history.spent[self.unit[:, None], first]

    def wait(self, history: History, room: Array, spare: Array) -> Array:
        wait = self._opening(history, room) - history.at[-1] + history.jitter
        return np.where(self.present_load(history) > room.clip(0), wait, 0)

    def _start(self, at: Array) -> Array:
        return at - self.pace[:, None]

    def _opening(self, history: History, room: Array) -> Array:
        spent = history.spent[self.unit]
        last_to_leave = (spent < spent[:, -1:] - room[:, None].clip(0)).sum(axis=1) - 1
        return history.at[last_to_leave] + self.pace


class FixedWindows(SlidingWindows):
    """The count starts again every `pace` seconds, by the clock."""

    def _start(self, at: Array) -> Array:
        return np.floor(at / self.pace[:, None]) * self.pace[:, None]

    def _opening(self, history: History, room: Array) -> Array:
        return self._start(history.at[-1:])[:, 0] + self.pace


class Buckets(Limits):
    """Room comes back evenly."""

    first_load: ClassVar[float] = 0
    """At the log's first request, in seconds' worth."""

    def load(self, history: History, rows: Array) -> Array:
        level = history.spent[self.unit] - self.pace[:, None] * (history.at - history.at[0])
        lowest = np.minimum.accumulate(level, axis=1)[:, rows]
        return level[:, rows] - lowest.clip(max=-self.first_load * self.pace[:, None])

    def wait(self, history: History, room: Array, spare: Array) -> Array:
        # Room that is left in a roomy bucket is not lost, and makes up for wrong estimates.
        spare = np.minimum(spare, room / 4) * (room > spare)
        return (self.present_load(history) - room + spare) / self.pace

    def plausibility(self, size: Array) -> Array:
        """Few buckets take more than three minutes to fill."""
        return np.where(size > 3 * MINUTE * self.pace, 0.001, 1)

    def shown(self, unit: Unit, pace: float, size: float) -> ShownLimit:
        return super().shown(unit, MINUTE, pace * MINUTE + 0.5)


class UsedBuckets(Buckets):
    """They were in use before the oldest request that we remember."""

    first_load = MINUTE


@frozen
class Announced(Buckets):
    """A bucket whose load the responses give, and so includes other people's requests."""

    header: str
    limit: int
    patience = 2.5  # A change shows in the responses.

    def load(self, history: History, rows: Array) -> Array:
        told = np.array([(-1, 0), *self._reports(history)])
        # Headers are not read before the first failure, so that one speaks for itself.
        first = told[(told[:, 1] > 0).argmax(), 0]
        row, used = told[told[:, 0].searchsorted(rows + (rows == first)) - 1].T
        left = used - self.pace[:, None] * (history.at[rows] - history.at[row.clip(0)])
        spent = history.spent[self.unit]
        return np.maximum(left + spent[:, rows] - spent[:, row + 1], 0)

    def plausibility(self, size: Array) -> Array:
        """Its size is known, so it counts only if the requests have come close to that."""
        return np.where(abs(size / self.limit - 0.85) < 0.25, 10, 0.1)

    def _reports(self, history: History) -> Iterator[tuple[int, int]]:
        for row, sent in enumerate(history.log):
            own = [each for each in sent.buckets if each.header == self.header]
            if own or sent.fate == "served":
                yield row, sum((each.limit or 0) - each.remaining for each in own)

    def shown(self, unit: Unit, pace: float, size: float) -> ShownLimit:
        return ShownLimit(UNIT_NAMES[unit], self.limit, round(self.limit / pace), "provider")


class Caps(Limits):
    """A request counts until it ends."""

    patience = 2.5  # Plain backoff leaves a cap idle, so we have time in hand.

    def load(self, history: History, rows: Array) -> Array:
        # One that we saw end a round trip later had ended when this one arrived.
        ended = history.ends.searchsorted(history.at[rows] + history.round_trip, "right") - 1
        return np.tile((history.spent[REQUESTS, rows] - ended).clip(0), (len(self.unit), 1))

    def wait(self, history: History, room: Array, spare: Array) -> Array:
        may_run_on = room.clip(0, len(history.ends) - 1).astype(int)
        return history.ends[::-1][may_run_on] - history.at[-1]

    def shown(self, unit: Unit, pace: float, size: float) -> ShownLimit:
        return ShownLimit("concurrent", int(size), None, "refusals")


def candidates(history: History, rows: Array) -> Iterator[tuple[Limits, Array]]:
    """The limits that are worth trying on these requests, and how likely each is beforehand."""
    weights: dict[bytes, list[int]] = {}
    for unit, cost in enumerate(history.cost):
        if cost.any():  # Units that agree on every request count as the first of them.
            weights.setdefault(cost.tobytes(), [unit, 0])[1] += UNIT_WEIGHTS[unit]
    units, unit_weights = np.array([*weights.values()]).T

    def grid(kind: type[Limits], paces: Array, weights: Array, *more: Any) -> tuple[Limits, Array]:
        paces = np.broadcast_to(paces, (len(units), len(weights)))
        prior = np.outer(unit_weights, weights).ravel()
        return kind(units.repeat(len(weights)), paces.ravel(), *more), prior / prior.sum()

    seconds = np.arange(61)
    roundness = np.array([ROUND_SECONDS.get(each, 1) for each in seconds.tolist()])
    yield grid(SlidingWindows, seconds, roundness)
    yield grid(FixedWindows, seconds[1:], roundness[1:])
    rates = np.outer(_rate_seen(history, rows)[units], np.exp(RATE_STEPS))
    nearness = np.gradient(RATE_STEPS) / (1 + RATE_STEPS**2)
    yield grid(Buckets, rates, nearness)
    if len(history.log) >= LOG_LENGTH:
        limits, prior = grid(UsedBuckets, rates, nearness)
        yield limits, 10 * prior  # Most buckets are deep, though we no longer see it.
    yield Caps(np.array([REQUESTS]), np.zeros(1)), np.ones(1)
    announced = {each.header: each for sent in history.log[-20:] for each in sent.buckets}
    for bucket in islice(announced.values(), MOST_ANNOUNCED):
        if (limit := bucket.limit or 0) <= bucket.remaining:
            continue
        rate = (limit - bucket.remaining) / bucket.reset if bucket.reset else limit / MINUTE
        limits, prior = grid(Announced, np.array([rate]), np.ones(1), bucket.header, limit)
        fits_its_name = (limits.unit == REQUESTS) == (bucket.unit == "requests")
        if "output" in bucket.header:
            fits_its_name = limits.unit == OUTPUT
        yield limits, prior * fits_its_name


def _rate_seen(history: History, rows: Array) -> Array:
    """A limit is full at each refusal, so what passed between the first and last shows its rate."""
    first, last = rows[history.refused[rows]][[0, -1]]
    passed = history.spent[:, last] - history.spent[:, first]
    seconds: float = np.ptp(history.at[[first, last]])
    if passed[REQUESTS] < 2 or not seconds:
        passed, seconds = history.spent[:, -1], max(np.ptp(history.at), MINUTE)
    return passed.clip(1) / seconds
