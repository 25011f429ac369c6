"""Sending a refused request again with one thing changed, to learn why it is refused."""

from collections.abc import Mapping
from typing import Literal

from attrs import field, frozen

Mend = Literal["characters", "reasoning", "images", "calls", "content"]
"""What is done to one item of a request, gentlest first.

Broken `characters` are replaced; `reasoning` or `images` are left out; tool `calls` and their
results are retold as plain text; or the whole `content` is withheld.
"""

EXPERIMENT_MARK = "(This request only tests the connection.)"
"""Ends every experiment, so that it can be told from real work in a provider's logs."""
PADDING = "Test 42: this is padding, ignore it. "
"""It takes more tokens a byte than prose or code, so padding never makes a request lighter."""
NOTICES: Mapping[Mend, str] = {
    "reasoning": "[reasoning left out]",
    "images": "[withheld by dsh-hooks: an image that the provider refuses. Do not open it again.]",
    "calls": "[dsh-hooks: the provider refuses an earlier step of yours, so it is retold here.]",
    "content": "[withheld by dsh-hooks: the provider refuses any request that holds this content. "
    "Do not fetch it again. Go on without it, and tell the user if it matters.]",
}
"""What the model reads in place of what a mend removes."""


@frozen
class Item:
    """One message of a request."""

    id: str
    kind: Literal["user", "assistant", "result", "other"]
    mends: tuple[Mend, ...] = ()
    """Those that would change it."""
    tool: str = ""
    """The tool that gave a result."""
    call_id: str = ""


@frozen
class Variant:
    """How an experiment differs from the refused request. By default it does not."""

    max_tokens: int | None = None
    mends: Mapping[str, tuple[Mend, ...]] = field(factory=dict)
    """By item id. What they remove is made up with padding, so that the size stays."""
    padded_to: int | None = None
    """Leave out the conversation, and pad the request to this many tokens."""
