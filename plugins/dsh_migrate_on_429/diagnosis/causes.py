"""What a diagnosis can find."""

from enum import Enum, auto

from attrs import frozen

from dsh_hooks import Item, Mend

type Change = tuple[Item, Mend]


@frozen
class OutputTooLong:
    """The request passes with this `max_tokens`."""

    max_tokens: int
    for_route: bool
    """Even an empty conversation needs it, so every session does."""


@frozen
class RefusedItems:
    """The request passes with these changes."""

    changes: tuple[Change, ...]


@frozen
class TooLarge:
    fits: int
    """The size of a request that is known to pass, or 0 if none is."""


class Verdict(Enum):
    ROUTE_DOWN = auto()
    """A tiny probe fails too."""
    PASSES_NOW = auto()
    FRESH_REFUSED = auto()
    """So is the harness's own prompt with its tools, before any conversation."""
    USERS_WORDS = auto()
    IN_THE_HISTORY = auto()
    """The conversation is the cause, but no single change to it helps."""
    UNCLEAR = auto()
    """The experiments contradict each other, or could not be made."""


type Cause = OutputTooLong | RefusedItems | TooLarge | Verdict
