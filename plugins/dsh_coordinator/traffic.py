"""The record of a route's requests, from which everything else is worked out."""

import math
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Literal, NamedTuple, TypeAlias

from attrs import define

Fate: TypeAlias = Literal["open", "served", "refused", "misfit", "down", "other"]
"""A `misfit` was refused for its own size, and `down` is a failure of the provider itself."""

MINUTE = 60.0


class Limit(NamedTuple):
    """A limit, as it is shown to the user."""

    unit: str
    limit: int
    seconds: float | None
    source: str


class Room(NamedTuple):
    """What the provider said about one of its limits, as of the request's arrival."""

    unit: str
    limit: float
    remaining: float
    reset: float | None = None
    """Seconds until all of it is free again."""
    window: float | None = None
    scale: float = 1.0
    """The provider's count of tokens for each that we estimate."""


@define(eq=False)
class Sent:
    """A request that this process or another has let through."""

    number: int
    session: str
    at: float
    tokens: int
    fate: Fate = "open"
    ended: float = math.inf
    wait: float = 0.0
    """The wait that the provider stated."""
    rooms: tuple[Room, ...] = ()
    foreign: bool = False

    @property
    def counts(self) -> bool:
        """The provider's limit took it, as far as is known."""
        return self.fate in ("open", "served")


def counted_since(log: Sequence[Sent], moment: float) -> Iterator[Sent]:
    """The requests after `moment` that the limit took, newest first."""
    return (s for s in takewhile(lambda sent: sent.at > moment, reversed(log)) if s.counts)


class Demand(NamedTuple):
    """Requests that must all find room."""

    requests: int
    tokens: int

    def plus(self, tokens: int) -> "Demand":
        return Demand(self.requests + 1, self.tokens + tokens)


class Timing(NamedTuple):
    """What a route's refusals have shown about the way to the provider."""

    settling: float
    """A request that has been out this long would have been refused by now."""
    jitter: float
    """By how much the time that a request takes to arrive varies."""
