"""Which limits explain a route's refusals, by Bayes' rule.

Each candidate is replayed on the recent requests, and each size of it is weighed by how well it
foretells which were refused. A belief is a fair sample of the result, so it holds our doubt too.
"""

from collections import Counter
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from attrs import evolve, frozen
from threadpoolctl import ThreadpoolController

from dsh_coordinator.pacing.candidates import Array, History, Limits, candidates
from dsh_coordinator.pacing.traffic import Cost, ShownLimit, Unit

SAMPLE_SIZE = 100

# Loads and sizes are measured in usual requests, from the highest load that was accepted.
# They fall into levels, which are finest there.
FINEST, GROWTH, LOWEST, HIGHEST = 0.1, 0.4, -12, 17
LEVELS = FINEST * np.sinh(GROWTH * np.arange(LOWEST, HIGHEST + 1))
SIZES = np.append((LEVELS[1:] + LEVELS[:-1]) / 2, np.inf)
NO_LIMIT_WEIGHT = 6
"""The weight of an infinite size. That of all sizes within a factor of e of each other is 1."""

BLURS = {0.03: 0.65, 0.15: 0.2, 0.5: 0.1, 1.5: 0.05}
"""By how many requests we may misjudge a load, and how likely each is."""
NOISES = {0.005: 0.75, 0.12: 0.15, 0.35: 0.1}
"""The share of requests that is refused whatever the load, and how likely each is."""
LEAK = 0.01
"""The share that passes whatever the load."""

_SIZE, _BLUR, _NOISE = np.array([*product(SIZES, BLURS, NOISES)]).T
_WIDTH = np.append(np.diff(LEVELS), 0).repeat(len(BLURS) * len(NOISES))
_PRIOR = np.array([BLURS[blur] * NOISES[noise] for blur, noise in zip(_BLUR, _NOISE, strict=True)])
_REFUSAL = _NOISE + (1 - LEAK - _NOISE) * (1 + np.tanh((LEVELS[:, None] - _SIZE) / _BLUR / 2)) / 2
_LOG_CHANCE = np.log(np.vstack([1 - _REFUSAL, _REFUSAL]))
"""Of a pass and then of a refusal at each level, under each size, blur and noise."""
_THREADS = ThreadpoolController()


class Sample(NamedTuple):
    """The limits of one kind that were drawn."""

    limits: Limits
    size: Array
    spare: Array

    def room(self, cost: Cost) -> Array:
        """The highest load at which each limit takes this cost. Below zero, it never does."""
        return self.size - np.array(cost)[self.limits.unit]


@frozen
class Belief:
    samples: list[Sample]
    noise: float

    @property
    def doubt(self) -> float:
        """The chance that there is no limit."""
        return sum(int(np.isinf(each.size).sum()) for each in self.samples) / SAMPLE_SIZE

    def chance_of(self, *units: Unit) -> float:
        """That the limit counts in one of these."""
        counts = (
            np.isin(each.limits.unit, units) & np.isfinite(each.size) for each in self.samples
        )
        return sum(int(each.sum()) for each in counts) / SAMPLE_SIZE

    def waits(self, history: History, cost: Cost, to_spare: bool) -> Array:
        """How long after the last request waiting has done all it can, under each limit drawn."""
        return np.concatenate(
            [s.limits.wait(history, s.room(cost), s.spare * to_spare) for s in self.samples]
        )

    def never_fits(self, cost: Cost) -> Array:
        return np.concatenate([each.room(cost) < 0 for each in self.samples])

    def unexplained(self, history: History, rows: Array) -> Array:
        """The requests for which there was room, and which another limit may have refused."""
        over = [_loads(limits, history, rows) > size[:, None] for limits, size, _ in self.samples]
        return rows[np.vstack(over).mean(axis=0) < 0.2]

    def likeliest(self) -> tuple[Limits, int, ShownLimit]:
        """The kind and unit that were drawn most often, and a typical limit of those."""
        limits, size, _ = max(self.samples, key=lambda each: np.isfinite(each.size).sum())
        unit = Counter(limits.unit[np.isfinite(size)].tolist()).most_common(1)[0][0]
        alike = np.isfinite(size) & (limits.unit == unit)
        pace, size = (np.sort(each[alike])[alike.sum() // 2].item() for each in (limits.pace, size))
        return limits, unit, limits.shown(unit, pace, size)


def form_belief(history: History, rows: Array) -> Belief:
    """`rows` are the requests to judge by, of which some were refused."""
    kinds, priors = zip(*candidates(history, rows), strict=True)
    usual = np.median(history.cost[:, rows], axis=1).clip(1)
    scale = np.concatenate([usual[each.unit] for each in kinds])
    load = np.vstack([_loads(each, history, rows) for each in kinds]) / scale[:, None]
    refused = history.refused[rows]
    top = load[:, ~refused].max(axis=1, initial=0)
    # numpy would keep every core spinning for long after this small product is done.
    with _THREADS.limit(limits=1, user_api="blas"):
        score = _count_levels(load - top[:, None], refused) @ _LOG_CHANCE

    starts = np.cumsum([0, *map(len, priors)])
    places = [slice(*ends) for ends in pairwise(starts)]
    prior = np.concatenate(priors)
    for limits, place in zip(kinds, places, strict=True):
        prior[place] *= limits.plausibility((top * scale)[place])
    hopeful = np.flatnonzero(score.max(axis=1) > score.max() - 15)  # The rest would not be drawn.
    size = top[hopeful, None] + _SIZE
    size_prior = np.where(np.isinf(size), NO_LIMIT_WEIGHT, (size > 0) * _WIDTH / size.clip(0.5))
    weight = np.exp(score[hopeful] - score.max()) * prior[hopeful, None] * size_prior * _PRIOR

    drawn, variant = _draw(weight)
    size, drawn, blur = size[drawn, variant], hopeful[drawn], _BLUR[variant]
    # Spread by the golden ratio, which is as good as at random and needs no generator.
    spread = (np.arange(SAMPLE_SIZE) * 0.618034 + 0.3) % 1
    size = scale[drawn] * (size + blur * np.log(spread / (1 - spread)))
    spare = scale[drawn] * (0.4 + 3 * blur)
    samples = []
    for limits, place in zip(kinds, places, strict=True):
        if (own := (place.start <= drawn) & (drawn < place.stop)).any():
            index = drawn[own] - place.start
            chosen = evolve(limits, unit=limits.unit[index], pace=limits.pace[index])
            samples.append(Sample(chosen, size[own], spare[own]))
    return Belief(samples, float(_NOISE[variant].mean()))


def _loads(limits: Limits, history: History, rows: Array) -> Array:
    """With each request itself included."""
    return limits.load(history, rows) + history.cost[:, rows][limits.unit]


def _count_levels(load: Array, refused: Array) -> Array:
    """For each candidate, how many requests passed and then how many were refused at each level."""
    level = np.arcsinh(load.astype(np.float32) / FINEST) / GROWTH - LOWEST + 0.5
    cell = level.clip(0, len(LEVELS) - 1).astype(int) + refused * len(LEVELS)
    cell += np.arange(len(load))[:, None] * len(_LOG_CHANCE)
    return np.bincount(cell.ravel(), minlength=len(load) * len(_LOG_CHANCE)).reshape(len(load), -1)


def _draw(weight: Array) -> tuple[Array, Array]:
    """The rows and columns of cells, each as often as its weight deserves."""
    running = weight.cumsum()
    marks = (np.arange(SAMPLE_SIZE) + 0.5) / SAMPLE_SIZE * running[-1]
    rows, columns = np.divmod(running.searchsorted(marks), weight.shape[1])
    return rows, columns
