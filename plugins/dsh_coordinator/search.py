"""Finds the guesses that best explain a route's answers: draw, vary, replay, keep."""

import math
from collections.abc import Sequence
from random import Random
from typing import Any

from dsh_coordinator.guesses import (
    WINDOWS,
    Answer,
    Bucket,
    FixedWindow,
    Guess,
    Shape,
    SlidingWindow,
)

KEPT = {Guess: 4, Bucket: 20, SlidingWindow: 10, FixedWindow: 12}
PRIOR = {Guess: 0.0, Bucket: 0.0, SlidingWindow: -1.0, FixedWindow: -1.5}
ROUNDS = 3
ROUND_WINDOWS = (1, 2, 5, 10, 15, 20, 30, 60, 60, 60, 60, 60)
SHORTEST, LONGEST = 0.001, 300.0


def merit(guess: Guess) -> float:
    """The score, less a price for each assumption that providers seldom need."""
    shape = guess.shape
    odd_window = type(guess) in WINDOWS and not any(
        0 <= shape.seconds - seconds <= 0.02 * seconds for seconds in ROUND_WINDOWS
    )
    # Few buckets take more than a minute to fill.
    slow = guess.low * shape.seconds / 90 if type(guess) is Bucket else 1
    return (
        guess.score
        - 1.5 * math.log(max(slow, 1))
        + PRIOR[type(guess)]
        - (1.0 if shape.seconds % 1 < 0.2 else 2.0) * odd_window
        - 4.0 * (shape.backlog != 60)
        - 2.0 * (0 < shape.flat < 1)
        - 1.0 * (shape.charge > 0)
        - 1.0 * (shape.fluke > 0)
        - (shape.slots < math.inf) * (2.0 if type(guess) is Guess else 4.0)
    )


class Search:
    def __init__(self, answers: Sequence[Answer], midway: bool, random: Random) -> None:
        self._answers = answers
        self._random = random
        self._telling = [answer for answer in answers if answer.memory]
        self._refused = [at for at, answer in enumerate(self._telling) if not answer.accepted]
        self._midway = midway
        self._effort = max(1, min(4, 200 // (len(answers) + 1)))

    def replay(self, kind: type[Guess], shape: Shape) -> Guess:
        guess = kind(shape, self._midway)
        since = self._telling[0].at - shape.seconds if self._telling else -math.inf
        for answer in self._answers:
            if answer.at >= since:
                guess.observe(answer)
        return guess

    def improve(self, kind: type[Guess], guesses: list[Guess]) -> list[Guess]:
        """Keep a sample in proportion to merit, so that what is still unknown stays varied."""
        random, kept = self._random, KEPT[kind]
        for turn in range(ROUNDS):
            fresh = 2 * kept if not guesses else kept // (2 if turn == 0 else 4)
            shapes = [self._draw(kind) for _ in range(fresh * self._effort)]
            parents = guesses[: kept // 2]
            shapes += [self._vary(kind, parent.shape) for parent in parents]
            known = {guess.shape for guess in guesses}
            guesses += [
                self.replay(kind, each) for each in dict.fromkeys(shapes) if each not in known
            ]
            guesses.sort(key=lambda guess: math.log(random.expovariate(1) + 1e-12) - merit(guess))
            del guesses[kept:]
        return guesses

    def _between(self, low: float, high: float) -> float:
        return low * math.pow(high / low, self._random.random())

    def _refusal(self) -> int:
        """The place of a refusal among the telling answers, most often a late one."""
        if not self._refused:
            return len(self._telling) - 1
        return self._refused[int(len(self._refused) * self._random.random() ** 0.5)]

    def _draw(self, kind: type[Guess]) -> Shape:
        random = self._random
        traits = {name: self._trait(name) for name in ("flat", "charge", "debt", "drift")}
        shape = Shape(1.0)._replace(**traits)
        for name in ("slots", "fluke"):
            if random.random() < (0.6 if kind is Guess else 0.1):
                shape = shape._replace(**{name: self._trait(name)})
        if kind is Guess:
            return Shape(1.0, slots=shape.slots, fluke=shape.fluke)
        if kind is Bucket:
            return shape._replace(seconds=self._refill(shape), backlog=self._trait("backlog"))
        seconds: float = random.choice(ROUND_WINDOWS)
        if random.random() < 0.4:
            seconds = abs(self._reopening() - self._reopening()) / random.choice((1, 1, 2, 3))
            seconds = round(seconds) if random.random() < 0.5 else seconds
            seconds = seconds if 1 <= seconds <= LONGEST else self._between(1, 120)
        start = self._reopening() if kind is FixedWindow and random.random() < 0.8 else 0.0
        return shape._replace(seconds=seconds, start=start)

    def _refill(self, shape: Shape) -> float:
        """A bucket is nearly empty at each refusal, so between two it regained what it gave."""
        first, last = sorted((self._refusal(), self._refusal()))
        if self._random.random() < 0.3:
            last = len(self._telling) - 1
        between = self._telling[first:last]
        given = sum(shape.flat + (1 - shape.flat) * each.size for each in between if each.accepted)
        seconds = self._telling[last].at - self._telling[first].at
        if given < 1 or seconds <= 0 or self._random.random() < 0.2:
            return self._between(0.05, 60)
        return max(SHORTEST, seconds / given * math.exp(self._random.gauss(0, 1 / given)))

    def _trait(self, name: str) -> Any:
        random = self._random
        match name:
            case "flat":
                return random.choice((0.0, 0.0, 0.0, 1.0, 1.0, random.random()))
            case "charge":
                return random.choice((0.0, 0.0, 1.0, random.random(), random.random() / 2))
            case "debt":
                return random.random() < 0.5
            case "drift":
                return random.choice((0.0, self._between(0.02, 3)))
            case "fluke":
                return random.choice((0.0, self._between(0.01, 0.6), random.uniform(0.1, 0.6)))
            case "backlog":
                return random.choice((60.0, self._between(1, 120))) if self._midway else 60.0
        beside = self._telling[self._refusal()].beside
        return beside if beside and random.random() < 0.75 else math.inf

    def _reopening(self) -> float:
        """A moment at which a window may have begun: most often, where refusals came to an end."""
        random = self._random
        if random.random() < 0.15:
            return self._answers[0].at
        early = self._telling[after := self._refusal()].at
        for answer in self._telling[after:]:
            if answer.accepted:
                return random.uniform(early, answer.at)
            early = answer.at
        return early + random.uniform(0, 60)

    def _vary(self, kind: type[Guess], shape: Shape) -> Shape:
        random = self._random
        if kind is Guess:
            return self._draw(kind)
        if random.random() < 0.4:
            names = ["flat", "charge", "charge", "drift", "drift", "fluke", "slots"]
            name = random.choice(names + ["debt", "backlog"] * (kind is Bucket))
            shape = shape._replace(**{name: self._trait(name)})
            if random.random() < 0.5:
                return shape
        if kind is not Bucket and random.random() < 0.25:
            # A window that is too long is never refuted, so shorter ones must be sought out.
            return shape._replace(seconds=max(1, round(shape.seconds * random.uniform(0.25, 1))))
        step = random.gauss(0, self._between(0.002, 0.3))
        if kind is FixedWindow and random.random() < 0.3:
            return shape._replace(start=self._reopening())
        if kind is FixedWindow and random.random() < 0.6:
            return shape._replace(start=shape.start + step * shape.seconds)
        return shape._replace(seconds=min(max(shape.seconds * math.exp(step), SHORTEST), LONGEST))
