"""Bounded samples of what a model writes and what its tools return."""

from collections.abc import Mapping
from typing import Literal

from attrs import field, frozen
from attrs.validators import and_, instance_of, min_len

from dsh_hooks.model.values import Failure

type Part = Literal["reasoning", "text", "arguments"]

# The bridge has the same four numbers.
SAMPLE_INTERVAL = 2
SAMPLE_LENGTH = 16_000
TOOL_SAMPLE_LENGTH = 600
ECHO_MESSAGES = 20


@frozen
class StreamSample:
    """A request that is still running. Keep-alives count for nothing here."""

    part: Part | None = None
    """What the model is writing now, or `None` before it has begun."""
    tail: str = ""
    """The last 16,000 characters of its reasoning, text and tool arguments, as they came."""
    length: int = 0
    """How many such characters have come in all."""


@frozen
class AnswerSample:
    """An answer that is over and will run no tool, and has not entered the history yet."""

    text: str = ""
    """With the text of earlier `GoOn`s in front. Above 16,000 characters the middle is left out."""
    ending: Literal["stop", "limit", "error"] = "stop"
    """The harness's reading: a normal stop, the output limit, or `failure`."""
    stop_reason: str = ""
    """The provider's own word, such as `end_turn` or `content_filter`, where it can be seen."""
    failure: Failure | None = None
    output: StreamSample = StreamSample()
    """All that this one request wrote."""
    text_length: int = 0
    """How much of the text this one request wrote."""
    tool_calls: int = 0
    """How many tool calls were begun. After a normal stop, one of them has no name or no id."""
    input_tokens: int = 0
    output_tokens: int = 0
    """As the provider reported them; 0 if it did not."""
    continuations: int = 0
    """How many `GoOn`s this answer has had."""
    tools: tuple[str, ...] = ()
    """The names of the tools that the model was offered."""
    echoed: bool = False
    """The text is found word for word in a recent tool result or message of the user."""


@frozen
class GoOn:
    """Keep the answer's text, send the model `message`, and add what it writes to that text."""

    message: str = field(validator=and_(instance_of(str), min_len(1)))
    by: str = field(default="", kw_only=True, eq=False)


@frozen
class ToolUse:
    """A tool call that has ended.

    In a long argument or result a digest stands for the middle, so equal samples mean equal texts.
    """

    name: str
    arguments: Mapping[str, str] = field(factory=dict)
    """Values that are not text are given as JSON."""
    result: str = ""
    failed: bool = False
    """The tool itself failed. A command that exits with an error says so only in `result`."""
    seconds: float = 0
