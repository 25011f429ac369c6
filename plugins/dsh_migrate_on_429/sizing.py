"""What a refusal's numbers say about the room that is left."""

from dsh_hooks import Failure, Request
from dsh_migrate_on_429.handoff.message import Budget

BYTES_PER_TOKEN = 4
USEFUL_OUTPUT = 8192
"""An answer that is capped below this is too often cut off, so a handoff is better."""
SMALLEST_OUTPUT = 1024
AMPLE_OUTPUT = 32_768
SMALLEST_BUDGET = 3000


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

    `accepted` is the longest history, in tokens, that is known to have got through.
    """
    if failure.limit and failure.requested and failure.unit != "requests":
        reserved = _reservation(request, failure.requested)
        scale = max((failure.requested - reserved) / max(request.tokens, 1), 0.1)
        allowed = (failure.limit - min(reserved, SMALLEST_OUTPUT)) / scale
        room = (allowed - (request.tokens - request.history_tokens)) * BYTES_PER_TOKEN
        words = room * 0.85
    else:
        room = (accepted or request.history_tokens) * BYTES_PER_TOKEN
        words = room + SMALLEST_BUDGET
    return Budget(*(int(min(ceiling, max(SMALLEST_BUDGET, each))) for each in (words, room * 0.4)))
