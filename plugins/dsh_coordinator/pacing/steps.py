"""The steps that have failed on a route: whose fault that is, and when they try again."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from attrs import define, field

from dsh_coordinator.pacing.traffic import MINUTE, QUIET_MINUTE, Cost, Fate, Sent, Traffic

TIMES_OVERTAKEN = 3
FAILURES_KEPT = 20
LONGEST_BACKOFF = 10.0
"""A refused session tries again this soon, also where requests are not held."""


@define
class Step:
    """A session's current step, once it has failed or been given a place to keep."""

    cost: Cost
    failures: list[Sent] = field(factory=list)
    """The first, and the latest."""
    kept_rank: float | None = None
    """A large request keeps its place, since room for it takes long to build up."""
    may_be_woken: bool = False
    """The backoff that is about to begin is one that the line may cut short."""
    own_fault: bool = False
    """It seems to fail for its own sake, so its failures say nothing about the route."""
    _overtaken: bool = False
    _fates: list[Fate] = field(factory=list)

    @property
    def was_refused(self) -> bool:
        return self._fates[-1] in ("refused", "unavailable")

    @property
    def suspect(self) -> bool:
        """Room for it would probably be wasted."""
        return self.own_fault or self._fates[-1:] == ["down"]

    def failed(self, sent: Sent, traffic: Traffic) -> None:
        self.failures.append(sent)
        self._fates.append(sent.fate)
        del self.failures[1:-FAILURES_KEPT], self._fates[1:-FAILURES_KEPT]
        self._overtaken |= not self.own_fault and self._overtakings(traffic) >= TIMES_OVERTAKEN
        if self.own_fault or self._overtaken:
            self.blame()
        elif self.suspect:
            self.kept_rank = None

    def _overtakings(self, traffic: Traffic) -> int:
        """How often a request like it has passed between two of its failures."""
        last = self.failures[-1]
        # In an outage, one that is still out may only be slow to fail.
        judged_at = last.ended if last.fate == "refused" else -math.inf
        passed = [
            other.at
            for other in traffic.since(self.failures[0].at)
            if traffic.accepted(other, judged_at) and _is_as_large(other.cost, last.cost)
        ]
        # A failure that was foreseen, as a test's is, says nothing of the request.
        return sum(
            (later.risk or 0) <= 0.9 and any(earlier.at < at <= later.at for at in passed)
            for earlier, later in pairwise(self.failures)
        )

    def was_refused_after_a_rest(self, traffic: Traffic) -> bool:
        """It has been failing for a minute, in which the route took nothing else."""
        first, last = self.failures[0], self.failures[-1]
        waited = last.fate == "refused" and first.at <= last.at - MINUTE
        return waited and all(sent.probe for sent in traffic.taken_since(last.at - QUIET_MINUTE))

    def blame(self) -> None:
        self.own_fault, self.kept_rank = True, None
        for failure in self.failures:
            failure.fate = "other"

    def served(self) -> None:
        """If it was blamed for being overtaken, that was bad luck under the route's limit."""
        if self._overtaken:
            for failure, fate in zip(self.failures, self._fates, strict=True):
                failure.fate = fate


def _is_as_large(cost: Cost, failed: Cost) -> bool:
    """Roughly. The cache is left aside for a session that has never got a request into it."""
    same_news = failed.is_cold or 2 * cost.uncached >= failed.uncached
    return same_news and 2 * cost.input >= failed.input


class Sleeper(NamedTuple):
    limited: bool
    """It was refused, and room may come for it."""
    down: bool
    blamed: bool
    latest: float
    """When to wake it in any case."""


class Sleepers:
    """Sessions in backoff. Where the line would hold them, they had better wait there."""

    def __init__(self, wake: Callable[[str], object]) -> None:
        self.asleep: dict[str, Sleeper] = {}
        self._wake = wake

    def add(self, step: Step, traffic: Traffic, waiting_helps: bool) -> None:
        failure, asleep = step.failures[-1], self.asleep
        limited = failure.refused and waiting_helps
        asleep[failure.session] = Sleeper(limited, failure.down, step.own_fault, math.inf)
        if step.was_refused and traffic.largest_served:
            session = failure.session
            if step.own_fault:  # Those take turns, since one's success wakes them all.
                session = next(name for name, each in asleep.items() if each.blamed)
            asleep[session] = asleep[session]._replace(latest=failure.ended + LONGEST_BACKOFF)

    def wake(self, now: float, *, limited: bool, down: bool = False, blamed: bool = False) -> float:
        """Wake all of the given kinds, and any that are due. Give the time of the next."""
        for session, each in list(self.asleep.items()):
            wanted = (limited and each.limited) or (down and each.down) or (blamed and each.blamed)
            if wanted or each.latest <= now:
                del self.asleep[session]
                self._wake(session)
        return min((each.latest for each in self.asleep.values()), default=math.inf)
