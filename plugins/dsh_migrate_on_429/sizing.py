"""How large a handoff may be."""

from attrs import frozen

from dsh_hooks import Failure, Request
from dsh_migrate_on_429.diagnosis.numbers import excess_of

BYTES_PER_TOKEN = 4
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


def budget(ceiling: int, request: Request, failure: Failure, accepted: int) -> Budget:
    """A handoff that leaves its session room to work.

    It takes a third of the room under the limit, and more while the whole request stays within
    half of the limit. `accepted` is the longest history, in tokens, that has got through.
    """
    fixed = request.tokens - request.history_tokens
    if excess := excess_of(request, failure):
        # A low count may only reflect the framing, so it does not make the room larger.
        scale = max(excess.scale, min(1, excess.scale / TEXT_SHARE))
        limit = excess.fits * excess.scale / scale
        words = (limit - fixed) * BYTES_PER_TOKEN * MOST_FOR_WORDS
    else:
        limit = fixed + (accepted or request.history_tokens)
        words = (limit - fixed) * BYTES_PER_TOKEN + SMALLEST_BUDGET
    details = max((limit - fixed) / 3, limit / 2 - fixed) * BYTES_PER_TOKEN * MARGIN
    return Budget(*(int(min(ceiling, max(SMALLEST_BUDGET, each))) for each in (words, details)))


def budget_by_hand(ceiling: int) -> Budget:
    """For a migration that the user asks for, when no limit is known."""
    return Budget(ceiling, min(ceiling, BY_HAND_BYTES))
