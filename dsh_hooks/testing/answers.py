"""What the simulated model answers."""

import json
from collections.abc import Mapping
from typing import Any, Literal

from attrs import field, frozen, validators


@frozen
class ToolCall:
    name: str
    arguments: Mapping[str, Any] = field(factory=dict)
    raw_arguments: str | None = field(default=None, kw_only=True)
    """Sent as it is in place of `arguments`, so it can be cut or broken JSON."""
    id: str | None = field(default=None, kw_only=True)
    """By default, a new one."""

    @property
    def arguments_text(self) -> str:
        return json.dumps(self.arguments) if self.raw_arguments is None else self.raw_arguments


@frozen
class Usage:
    """The token counts that an answer reports. `cached_tokens` is a part of `input_tokens`."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0


@frozen
class Answer:
    """One answer, sent in this order: reasoning, text, tool calls."""

    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    reasoning: str = field(default="", kw_only=True)
    signature: str | None = field(default=None, kw_only=True)
    """The reasoning's signature. Only Anthropic Messages carries one."""
    stop: str | None = field(default=None, kw_only=True)
    """The stop reason, in either format's words. By default, the one that fits the content."""
    usage: Usage | Literal["counted"] | None = field(default="counted", kw_only=True)
    """`"counted"` reports the call's true counts, and `None` reports nothing."""
    chunk_size: int | None = field(
        default=None, kw_only=True, validator=validators.optional(validators.gt(0))
    )
    """Characters in each chunk of the stream. By default, each part is one chunk."""
    chunk_seconds: float = field(default=0, kw_only=True)
    """The time that each chunk takes."""

    @property
    def tokens(self) -> int:
        arguments = sum(len(tool.arguments_text) for tool in self.tool_calls)
        return (len(self.reasoning) + len(self.text) + arguments) // 4
