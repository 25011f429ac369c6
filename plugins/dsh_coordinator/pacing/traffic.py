"""The log of a route's requests, from which everything else is worked out."""

import math
from bisect import insort
from collections import deque
from collections.abc import Iterable, Iterator
from operator import attrgetter
from statistics import median
from typing import Literal, NamedTuple

from attrs import define

from dsh_hooks import RateBucket

MINUTE = 60.0
QUIET_MINUTE = 62.0
"""After so long with nothing accepted, a limit by the minute has nothing more to give."""
LOG_LENGTH, LONGEST_LOG = 1200, 1500
LONGEST_VERDICT_TIME = 3.0

type Fate = Literal["open", "served", "refused", "down", "unavailable", "other"]
"""`refused` is a rate limit's answer, and `down` a failure of the provider or the way to it.

`unavailable` is a 503, which may be either. `other` says nothing about the route: the request
was cancelled, or failed for its own sake.
"""


class Cost(NamedTuple):
    """What a request takes from a limit, in each unit that some provider counts."""

    input: int
    requests: int
    uncached: int
    reserved: int
    """The input and `max_tokens`."""
    output: int

    @property
    def is_cold(self) -> bool:
        """None of its input is in the provider's cache."""
        return self.uncached == self.input


type Unit = int
"""An index into a `Cost`."""
INPUT, REQUESTS, UNCACHED, RESERVED, OUTPUT = UNITS = range(len(Cost._fields))
UNIT_NAMES = ("tokens", "requests", "uncached tokens", "tokens with max_tokens", "output tokens")


def total(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(sum, zip(Cost(0, 0, 0, 0, 0), *costs, strict=True)))


class ShownLimit(NamedTuple):
    """A limit, as the user sees it."""

    unit: str
    limit: int
    seconds: float | None
    source: str


@define(eq=False)
class Sent:
    """A request that this process or another has let through."""

    number: int
    session: str
    at: float
    cost: Cost
    probe: bool = False
    """It is too small to say anything about a limit."""
    fate: Fate = "open"
    ended: float = math.inf
    buckets: tuple[RateBucket, ...] = ()
    """The limits that its response announced."""
    answering: bool = False
    """Its first output has come."""
    risk: float | None = None
    """The chance of a refusal, as it was judged at sending."""
    foreign: bool = False

    @property
    def taken(self) -> bool:
        """It counts against the provider's limits, as far as is known."""
        return self.fate in ("open", "served")

    @property
    def failed(self) -> bool:
        return self.fate in ("refused", "down", "unavailable")

    @property
    def refused(self) -> bool:
        return self.fate in ("refused", "unavailable")

    @property
    def down(self) -> bool:
        return self.fate in ("down", "unavailable")


class Traffic:
    def __init__(self) -> None:
        self.log: list[Sent] = []
        """In order of sending."""
        self.running = 0
        self.version = 0
        """Goes up whenever the log changes."""
        self.largest_served = 0
        """The most input tokens that the route has taken in one request."""
        self.lag = 0.0
        """How long another process may take to tell us a request's fate."""
        self._failure_times: deque[float] = deque(maxlen=16)
        self._slowest_failure = 0.1

    @property
    def verdict_time(self) -> float:
        """A request that has been out this long would have been refused by now."""
        return 1.1 * self._slowest_failure + 0.01 + self.lag

    @property
    def round_trip(self) -> float:
        """The usual time to the provider and back, which is all that a refusal takes."""
        return median(self._failure_times or [0])

    @property
    def jitter(self) -> float:
        """By how much the times that requests take to arrive may differ."""
        return (self._slowest_failure - min(self._failure_times, default=0)) / 2 + 0.01

    def add(self, sent: Sent) -> None:
        if len(self.log) >= LONGEST_LOG:
            del self.log[:-LOG_LENGTH]
        if self.log and sent.at < self.log[-1].at:  # Another process has told us late.
            insort(self.log, sent, key=attrgetter("at"))
        else:
            self.log.append(sent)
        self.running += 1
        self.version += 1

    def ended(self, sent: Sent) -> None:
        self.running -= 1
        self.version += 1
        if sent.fate == "served":
            if sent.cost.input >= self.largest_served:
                self.largest_served = sent.cost.input or 1
        elif sent.failed:
            self._failure_times.append(min(sent.ended - sent.at, LONGEST_VERDICT_TIME))
            self._slowest_failure = max(self._failure_times)

    def accepted(self, sent: Sent, now: float) -> bool:
        """Whether the provider has let it in. Its answer may still be under way."""
        if sent.fate == "open":
            return sent.answering or now >= sent.at + self.verdict_time
        return sent.fate == "served"

    def since(self, moment: float) -> Iterator[Sent]:
        """The requests after `moment`, newest first."""
        for sent in reversed(self.log):
            if sent.at <= moment:
                return
            yield sent

    def taken_since(self, moment: float) -> list[Sent]:
        return [sent for sent in self.since(moment) if sent.taken]

    def room_at(self, unit: Unit, room: float, seconds: float, now: float) -> float:
        """When the requests of the last `seconds` will come to no more than `room`."""
        for sent in self.taken_since(now - seconds):
            room -= sent.cost[unit]
            if room < 0:
                return sent.at + seconds
        return -math.inf
