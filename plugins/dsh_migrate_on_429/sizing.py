"""What a refusal's numbers say about the room that is left."""

from attrs import frozen

from dsh_hooks import Failure, Request

BYTES_PER_TOKEN = 4
USEFUL_OUTPUT = 8192
"""An answer that is capped below this is too often cut off, so a handoff is better."""
SMALLEST_OUTPUT = 1024
AMPLE_OUTPUT = 32_768
SMALLEST_BUDGET = 3000
BY_HAND_BYTES = 48_000
MOST_FOR_WORDS = 0.85
TEXT_SHARE = 0.8
"""At least so much of a history is text. The rest is framing, of which a handoff has none."""
MARGIN = 0.96
"""For the error in our estimate of the system prompt and the tools."""


@frozen
class Budget:
    """Sizes in bytes. A handoff stops at `details`, unless the user's words take it to `words`."""

    words: int
    details: int


def _reservation(request: Request, requested: int) -> int:
    """The request's `max_tokens`, if the provider's count includes it."""
    reserved = request.max_tokens or 0
    with_it, without = requested - reserved - request.tokens, requested - request.tokens
    return reserved if requested >= reserved and abs(with_it) < abs(without) else 0


def lower_max_tokens(request: Request, failure: Failure, least: int) -> int | None:
    """A `max_tokens` of at least `least` with which the request would fit, if there is one."""
    if failure.limit is None or failure.requested is None:
        return None
    reserved = _reservation(request, failure.requested)
    room = failure.limit - (failure.requested - reserved)
    # Half of the room is left for the history to grow into.
    lowered = max(least, room // 2)
    if failure.code == "RATE_LIMIT":
        lowered = min(lowered, AMPLE_OUTPUT)  # What is reserved is taken from the minute's budget.
    return lowered if least <= room and lowered < reserved else None


def budget(ceiling: int, request: Request, failure: Failure, accepted: int) -> Budget:
    """A handoff that leaves its session room to work.

    It takes a third of the room under the limit, and more while the whole request stays within
    half of the limit. `accepted` is the longest history, in tokens, that has got through.
    """
    fixed = request.tokens - request.history_tokens
    if failure.limit and failure.requested and failure.unit != "requests":
        reserved = _reservation(request, failure.requested)
        scale = max((failure.requested - reserved) / max(request.tokens, 1), 0.1)
        scale = max(scale, min(1, scale / TEXT_SHARE))
        limit = (failure.limit - min(reserved, SMALLEST_OUTPUT)) / scale
        words = (limit - fixed) * BYTES_PER_TOKEN * MOST_FOR_WORDS
    else:
        limit = fixed + (accepted or request.history_tokens)
        words = (limit - fixed) * BYTES_PER_TOKEN + SMALLEST_BUDGET
    details = max((limit - fixed) / 3, limit / 2 - fixed) * BYTES_PER_TOKEN * MARGIN
    return Budget(*(int(min(ceiling, max(SMALLEST_BUDGET, each))) for each in (words, details)))


def budget_by_hand(ceiling: int) -> Budget:
    """For a migration that the user asks for, when no limit is known."""
    return Budget(ceiling, min(ceiling, BY_HAND_BYTES))
