"""Guesses at a limit that the provider does not announce.

Every kind of limit refuses a request when some load, with the request's cost, passes a capacity.
A guess fixes how the load is counted. Each answer then narrows the range of its capacity,
and scores the guess by how well it foresaw that answer.
"""

import math
from collections import deque
from typing import NamedTuple

CHANGE = 0.004
"""The chance, at each request, that the limit has just changed."""
OUTSIZE = 2.5
"""In typical requests. Waiting cannot help such a one if it is above the capacity."""
SLACK = 1e-6


class Answer(NamedTuple):
    at: float
    size: float
    """In typical requests."""
    beside: int
    """Requests in flight when it was sent."""
    accepted: bool
    memory: float
    """How much of the score outlasts it, as old evidence fades. With 0 it only adds to the load."""


class Shape(NamedTuple):
    """All that one guess assumes. Each kind reads the fields that it needs."""

    seconds: float
    """A window's length, or the time in which a bucket regains one typical request."""
    start: float = 0.0
    """A moment at which a fixed window began."""
    backlog: float = 60.0
    """Seconds in which a bucket would have filled, where the evidence begins in mid-run."""
    flat: float = 0.0
    """The part of a request's cost that ignores its size: 0 counts tokens, 1 requests."""
    charge: float = 0.0
    """The part of its cost that a refused request is charged."""
    debt: bool = False
    """Charges can take a bucket below empty."""
    drift: float = 0.0
    """How far the capacity may wander with each request, as traffic that we cannot see makes it."""
    fluke: float = 0.0
    """The share of requests that is refused at random."""
    slots: float = math.inf
    """Requests allowed at once."""


class Guess:
    """No limit on the rate: only `slots` and flukes refuse. Subclasses add a load."""

    def __init__(self, shape: Shape, midway: bool) -> None:
        self.shape = shape
        self.score = 0.0
        self.slots = shape.slots
        self._fall = 1.0
        self.low, self.high = (math.inf if type(self) is Guess else 0.5), math.inf

    def load(self, at: float) -> float:
        return -math.inf

    def add(self, at: float, cost: float, accepted: bool) -> None:
        """Count a request, after `load(at)`."""

    def falls_to(self, load: float) -> float:
        """The moment from which the load is no more than this."""
        return -math.inf

    def observe(self, answer: Answer) -> float:
        """Take in an answer, and give the chance that the guess gave it."""
        at, size, beside, accepted, memory = answer
        shape, chance = self.shape, 1.0
        cost = shape.flat + (1 - shape.flat) * size
        needed = self.load(at) + cost
        if memory:
            chance = self._accepted(needed, beside) if accepted else self._refused(needed, beside)
            self.score = self.score * memory + math.log(chance)
        if accepted:
            self.add(at, cost, True)
        elif shape.charge:
            self.add(at, cost * shape.charge, False)
        if shape.drift and self.high < math.inf:
            half = (self.high - self.low) / 2
            widening = math.hypot(half, min(shape.drift, self.high / 10)) - half
            self.low, self.high = max(self.low - widening, self.low / 2), self.high + widening
        return chance

    def _fits(self, needed: float) -> float:
        """The chance that the capacity is enough. Within its range, larger is less likely."""
        if needed <= self.low + SLACK:
            return 1.0
        if needed >= self.high - SLACK:
            return 0.0
        return (1 / needed - 1 / self.high) / (1 / self.low - 1 / self.high)

    def _accepted(self, needed: float, beside: int) -> float:
        chance, self._fall = self._fits(needed), 1.0
        if needed > self.low:
            self.low = needed
            if not chance:
                self.high = math.inf
        if beside > self.slots:
            self.slots, chance = math.inf, 0.0
        elif beside == self.slots:  # A slot is free a moment before we hear of it.
            chance *= 0.03
        return max(chance * (1 - self.shape.fluke), CHANGE)

    def _refused(self, needed: float, beside: int) -> float:
        if beside >= self.slots:
            return 1.0
        chance = 1 - self._fits(needed)
        if beside >= self.shape.slots and chance < 0.1:
            lifted, self.slots = self.slots == math.inf, beside
            return 0.1 if lifted else 2 * CHANGE
        if chance < self.shape.fluke or needed < 0:
            return max(self.shape.fluke, CHANGE)
        self.high = min(self.high, needed)
        if chance:
            return max(chance, CHANGE)
        # The limit may have fallen. A steep fall is more likely a flaw in the guess, such as
        # a window that opens a little later, and believing it would all but close the route.
        left = min(max(needed / self.low, 0.01), 1)
        self.low = max(needed / 2, needed - self._fall, SLACK)
        self._fall *= 4
        return CHANGE * left

    def ready_at(self, requests: int, size: float, risk: float) -> float:
        """When these requests fit, but for `risk`."""
        cost = self.shape.flat * requests + (1 - self.shape.flat) * size
        if self.low == math.inf or (requests == 1 and size > OUTSIZE and cost > self.high):
            return -math.inf
        capacity = 1 / (1 / self.low - risk * (1 / self.low - 1 / self.high))
        if cost > capacity + SLACK and requests > 1:
            return math.inf
        return self.falls_to(max(capacity - cost, 0.0))


class Bucket(Guess):
    def __init__(self, shape: Shape, midway: bool) -> None:
        super().__init__(shape, midway)
        self._level = shape.backlog / shape.seconds if midway else 0.0
        self._at = math.nan

    def load(self, at: float) -> float:
        if at > self._at:
            self._level = max(0.0, self._level - (at - self._at) / self.shape.seconds)
        self._at = at
        return self._level

    def add(self, at: float, cost: float, accepted: bool) -> None:
        if accepted or self.shape.debt:
            self._level += cost
        else:
            self._level = min(self._level + cost, max(self._level, (self.low + self.high) / 2))

    def falls_to(self, load: float) -> float:
        if self._level <= load + SLACK:
            return -math.inf
        return self._at + (self._level - load) * self.shape.seconds


class SlidingWindow(Guess):
    def __init__(self, shape: Shape, midway: bool) -> None:
        super().__init__(shape, midway)
        self._counted: deque[tuple[float, float]] = deque()
        self._level = 0.0

    def load(self, at: float) -> float:
        while self._counted and self._counted[0][0] <= at:
            self._level -= self._counted.popleft()[1]
        return self._level

    def add(self, at: float, cost: float, accepted: bool) -> None:
        self._counted.append((at + self.shape.seconds, cost))
        self._level += cost

    def falls_to(self, load: float) -> float:
        level, moment = self._level, -math.inf
        for expiry, cost in self._counted:
            if level <= load + SLACK:
                break
            level, moment = level - cost, expiry
        return moment


class FixedWindow(Guess):
    def __init__(self, shape: Shape, midway: bool) -> None:
        super().__init__(shape, midway)
        self._level = 0.0
        self._end = -math.inf

    def load(self, at: float) -> float:
        if at >= self._end:
            seconds = self.shape.seconds
            self._level, self._end = 0.0, at + seconds - (at - self.shape.start) % seconds
        return self._level

    def add(self, at: float, cost: float, accepted: bool) -> None:
        self._level += cost

    def falls_to(self, load: float) -> float:
        return -math.inf if self._level <= load + SLACK else self._end


WINDOWS = (SlidingWindow, FixedWindow)
