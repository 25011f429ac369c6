"""The steps that have failed on a route: whose fault that is, and when they try again."""

import math
from collections.abc import Callable
from itertools import pairwise

from attrs import define, field

from dsh_coordinator.pacing.traffic import QUIET_MINUTE, Cost, Sent, Traffic

TIMES_OVERTAKEN = 5
FAILURES_KEPT = 20
LONGEST_BACKOFF = 10.0
"""A refused session tries again this soon, also where requests are not held."""


@define
class Step:
    """A session's current step, once it has failed or been given a place to keep."""

    cost: Cost
    failures: list[Sent] = field(factory=list)
    kept_rank: float | None = None
    """A large request keeps its place, since room for it takes long to build up."""
    own_fault: bool = False
    """Waiting does not help it. It is not held, and its failures say nothing about the route."""
    may_be_woken: bool = False
    """The backoff that is about to begin is one that the line may cut short."""

    def failed(self, sent: Sent, traffic: Traffic) -> None:
        self.failures.append(sent)
        del self.failures[1:-FAILURES_KEPT]
        self.own_fault = self.own_fault or self._waiting_is_useless(traffic)
        if self.own_fault:
            for failure in self.failures:
                failure.fate = "other"

    def _waiting_is_useless(self, traffic: Traffic) -> bool:
        first, last = self.failures[0], self.failures[-1]
        others = [sent for sent in traffic.taken_since(first.at - QUIET_MINUTE) if not sent.probe]
        if self.kept_rank is not None:
            return len(self.failures) > 1 and all(s.at <= last.at - QUIET_MINUTE for s in others)
        alike = [s.at for s in others if s.fate == "served" and 2 * s.cost.input >= last.cost.input]
        overtaken = sum(
            any(earlier.at < at < later.at for at in alike)
            for earlier, later in pairwise(self.failures)
        )
        return overtaken >= TIMES_OVERTAKEN


class Sleepers:
    """Sessions in backoff. Where the line would hold them, they had better wait there."""

    def __init__(self, wake: Callable[[str], object]) -> None:
        self.asleep: dict[str, tuple[Sent, float]] = {}
        """Each one's last failure, and when to wake it at the latest."""
        self._wake = wake

    def add(self, failure: Sent, traffic: Traffic) -> None:
        impatient = failure.refused and traffic.largest_served
        latest = failure.ended + LONGEST_BACKOFF if impatient else math.inf
        self.asleep[failure.session] = failure, latest

    def wake(self, refused: bool, down: bool, now: float) -> float:
        """Wake all whose failure was of the given kinds, and any that are due. Give the next."""
        for session, (failure, latest) in list(self.asleep.items()):
            if (refused and failure.refused) or (down and failure.down) or latest <= now:
                del self.asleep[session]
                self._wake(session)
        return min((latest for _, latest in self.asleep.values()), default=math.inf)
