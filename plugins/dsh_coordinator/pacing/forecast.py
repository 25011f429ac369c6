"""What the beliefs about a route say of its next request."""

from collections.abc import Sequence

import numpy as np

from dsh_coordinator.pacing.belief import LEAK, Belief, form_belief
from dsh_coordinator.pacing.candidates import Array, History
from dsh_coordinator.pacing.traffic import (
    INPUT,
    MINUTE,
    REQUESTS,
    RESERVED,
    UNCACHED,
    Cost,
    Sent,
    Traffic,
)

FIRST, OLDER, RECENT = 30, 40, 90
"""How many requests a belief rests on: before the first refusal, near older ones, and the latest.

Paced requests are so even that many limits fit them, so the first, which were not paced, are kept.
"""
MOST_DOUBT = 0.2
"""Above this chance that there is no limit, nothing is held."""
UNLIKELY = 0.05
LONGEST_WAIT, ROUNDING = 60 * MINUTE, 0.001
MOST_LIMITS = 2
"""A route may have two, such as a rate and a cap."""


class Forecast:
    def __init__(self, traffic: Traffic, beliefs: Sequence[Belief], closed: bool) -> None:
        self._traffic = traffic
        self._beliefs = beliefs
        self._closed = closed
        """The route refuses everything, so size is probably not why."""
        self._version = -1
        self._history: History
        self._known: dict[tuple[Cost, bool], Array] = {}
        self.noise = beliefs[-1].noise
        kinds, units, self.shown = zip(*(each.likeliest() for each in beliefs), strict=True)
        self.patience: float = min(kind.patience for kind in kinds)
        self.unit: int = units[0]
        rivals = beliefs[0].chance_of(REQUESTS, UNCACHED)
        self.counts_all_input = self.unit in (INPUT, RESERVED) and rivals < UNLIKELY
        """So a shorter history would be served sooner."""
        self.rate: float = max(self.shown[0].limit, 1) / (self.shown[0].seconds or MINUTE)

    def _waits(self, cost: Cost, to_spare: bool = True) -> Array:
        """Under each limit drawn. They count from the route's last request."""
        if self._version != self._traffic.version:
            self._version, self._known = self._traffic.version, {}
            self._history = History(self._traffic)
        if (cost, to_spare) not in self._known:
            waits = np.max([b.waits(self._history, cost, to_spare) for b in self._beliefs], axis=0)
            if self._closed:
                waits[self._never_fits(cost)] = LONGEST_WAIT
            self._known[cost, to_spare] = waits.clip(0, LONGEST_WAIT)
        return self._known[cost, to_spare]

    def _never_fits(self, cost: Cost) -> Array:
        return np.logical_or.reduce([each.never_fits(cost) for each in self._beliefs])

    def best_wait(self, cost: Cost, price: float, regret: float) -> float:
        """The shortest wait at which the time probably lost outweighs the price of the risk.

        `price` is that of one refusal, and `regret` is time lost earlier that counts too.
        """
        waits = np.sort(self._waits(cost))
        fitting = np.arange(1, len(waits) + 1)
        # For each number of limits under which it fits, the wait at which the two are even.
        even = (price * (len(waits) - fitting) - regret * len(waits) + waits.cumsum()) / fitting
        return float(np.maximum(waits, even).min())

    def regret(self, cost: Cost, price: float, wait: float) -> float:
        """The time that this wait probably loses, less the price of the risk that is left."""
        early = wait + ROUNDING - self._waits(cost)
        return float(np.where(early < 0, -price, early).mean())

    def chance_of_refusal(self, cost: Cost, wait: float) -> float:
        full = (self._waits(cost, to_spare=False) > wait + ROUNDING) | self._never_fits(cost)
        floor = self.noise + LEAK
        return floor + (1 - 2 * LEAK - floor) * float(full.mean())

    def waiting_helps(self, cost: Cost, has_had_its_turn: bool) -> bool:
        """Not if it is larger than the limit. But it gets a turn, in case that is misjudged."""
        hopeless = self._never_fits(cost) & (has_had_its_turn | (self._waits(cost) < 1))
        return self._closed or bool(hopeless.mean() < 0.8)


def make_forecast(traffic: Traffic, judged: Sequence[Sent]) -> Forecast | None:
    """None if the fates of the `judged` requests show no limit."""
    if not judged:
        return None
    history, chosen = History(traffic), set(judged)
    beliefs: list[Belief] = []
    rows = np.flatnonzero([sent in chosen for sent in traffic.log])
    older, refused = rows[:-RECENT], history.refused[rows]
    near_a_refusal = (refused | np.roll(refused, -1) | np.roll(refused, -2))[: len(older)]
    first = rows[max(refused.argmax() - FIRST, 0) : refused.argmax()]
    rows = np.unique([*first, *older[near_a_refusal][-OLDER:], *rows[-RECENT:]])
    closed = all(sent.refused for sent in judged)
    while len(beliefs) < MOST_LIMITS and history.refused[rows].sum() > 1:
        if (belief := form_belief(history, rows)).doubt > MOST_DOUBT:
            break
        beliefs.append(belief)
        rows = belief.unexplained(history, rows)
    return Forecast(traffic, beliefs, closed) if beliefs else None
