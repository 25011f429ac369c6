"""What the numbers in a refusal suggest."""

import re

from attrs import frozen

from dsh_hooks import OVERFLOW, Failure, Request

AMPLE_OUTPUT = 32_768
USEFUL_OUTPUT = 8192
"""An answer that is capped below this is too often cut off, so a shorter history is better."""
SMALLEST_OUTPUT = 1024
USUAL_CAPS = (131_072, 65_536, AMPLE_OUTPUT, 16_384, USEFUL_OUTPUT, 4096, 2048, SMALLEST_OUTPUT)
_NUMBER = re.compile(r"(?<![\w.])(?:\d{1,3},\d{3}|\d{3,6})(?!\w|[.,]\d)")
_MOST_NUMBERS = 4


@frozen
class Excess:
    """A request that exceeds a stated limit, in the provider's own count of tokens."""

    limit: int
    input: int
    reserved: int
    """The request's `max_tokens`, if the provider counts it."""
    scale: float
    """The provider's tokens for each that we estimate."""

    def max_tokens(self, least: int, most: float) -> int | None:
        """A `max_tokens` of at least `least` with which the request would fit, if there is one."""
        room = self.limit - self.input
        # Half of the room is left for the history to grow into.
        lowered = int(min(max(least, room // 2), most))
        return lowered if least <= room and lowered < self.reserved else None

    @property
    def fits(self) -> int:
        """The largest request, in our own tokens, that leaves room for an answer."""
        answer = min(self.reserved, USEFUL_OUTPUT, self.limit // 4)
        return int((self.limit - answer) / self.scale)


def excess_of(request: Request, failure: Failure) -> Excess | None:
    """Nothing if there are no numbers, or if they cannot be about this request's input."""
    limit, requested = failure.limit, failure.requested
    if not (failure.oversized or failure.code == OVERFLOW) or not limit or not requested:
        return None
    reserved = request.max_tokens or 0
    counted = reserved <= requested and requested - request.tokens > reserved / 2
    given = requested - reserved * counted
    scale = given / max(request.tokens, 1)
    only_output = failure.unit is None and failure.code != OVERFLOW
    if scale < 0.25 or only_output:
        return None
    return Excess(limit, given, reserved * counted, scale)


def named_caps(failure: Failure) -> list[int]:
    """The numbers in the error that could be a cap on `max_tokens`."""
    named = [int(found.replace(",", "")) for found in _NUMBER.findall(failure.message)]
    named = [number for number in named if number >= 256 and number != failure.status]
    if failure.code in ("RATE_LIMIT", "QUOTA"):
        # All of a budget for one answer would leave nothing for the next request.
        named = [max(number // 2, min(number, USEFUL_OUTPUT // 2)) for number in named]
    return named[:_MOST_NUMBERS]
