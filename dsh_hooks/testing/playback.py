"""An answer or a stream's fault as a sequence of steps, in no wire format and with no I/O.

The server writes the steps in a wire format, and the in-memory harness reads them directly.
"""

from collections.abc import Iterator
from typing import Literal
from uuid import uuid4

from attrs import evolve, frozen

from dsh_hooks.testing.answers import Answer, ToolCall, Usage
from dsh_hooks.testing.faults import Cut, Empty, Endless, Garbled, Stall, StreamError
from dsh_hooks.testing.model import Call
from dsh_hooks.testing.provider import Provider

type Part = Literal["reasoning", "text", "arguments"]


@frozen
class Pause:
    seconds: float
    keep_alive: bool = False


@frozen
class Begin:
    """The answer begins. Its input is known by now."""

    usage: Usage | None


@frozen
class Block:
    """A block of reasoning, of text or of one tool call's arguments begins."""

    part: Part
    tool_name: str = ""
    tool_id: str = ""
    signature: str | None = None


@frozen
class Chunk:
    """More of the block that began last."""

    part: Part
    text: str


@frozen
class Finish:
    """The stream ends in good order. `stop` is in Anthropic's words, where it has them."""

    answer: Answer
    stop: str
    usage: Usage | None


type Step = Pause | Begin | Block | Chunk | Finish | Cut | Garbled | StreamError
OPENAI_STOPS = {"end_turn": "stop", "tool_use": "tool_calls", "max_tokens": "length"}
_ANTHROPIC_STOPS = {theirs: ours for ours, theirs in OPENAI_STOPS.items()}


def play(provider: Provider, call: Call) -> Iterator[Step]:
    """The steps of the response to a call that met no `Status` or `Reset`.

    The last is a `Finish`, a `Cut`, a `Garbled` or a `StreamError`.
    """
    fault = call.fault
    if wait := provider.duration(call):
        yield Pause(wait, fault.keep_alive if isinstance(fault, Stall) else True)
    call.billed = True
    match fault:
        case Cut() | Garbled() | StreamError():
            yield Begin(_usage(call, fault.after))
            yield from _content(fault.after)
            yield fault
        case Endless():
            yield Begin(_usage(call, Answer()))
            yield Block(fault.part, "write", _new_id())
            for _ in range(int(fault.seconds / fault.interval)):
                yield Chunk(fault.part, fault.text)
                yield Pause(fault.interval)
            yield Cut()
        case Stall(after=Answer() as first):
            yield Begin(_usage(call, first))
            yield from _content(first)
            yield Pause(fault.seconds, fault.keep_alive)
            rest = provider.model(call)
            yield from _content(rest)
            yield _finish(call, _joined(first, rest))
        case _:
            given = Answer() if isinstance(fault, Empty) else fault
            answer = given if isinstance(given, Answer) else provider.model(call)
            yield Begin(_usage(call, answer))
            yield from _content(answer)
            yield _finish(call, answer)


def _content(answer: Answer) -> Iterator[Step]:
    blocks = [(_tool_block(tool), tool.arguments_text) for tool in answer.tool_calls]
    if answer.text:
        blocks.insert(0, (Block("text"), answer.text))
    if answer.reasoning or answer.signature:
        blocks.insert(0, (Block("reasoning", signature=answer.signature), answer.reasoning))
    for block, text in blocks:
        yield block
        size = answer.chunk_size or len(text) or 1
        for start in range(0, len(text), size):
            if answer.chunk_seconds:
                yield Pause(answer.chunk_seconds)
            yield Chunk(block.part, text[start : start + size])


def _tool_block(tool: ToolCall) -> Block:
    return Block("arguments", tool.name, _new_id() if tool.id is None else tool.id)


def _new_id() -> str:
    return f"call_{uuid4().hex}"


def _joined(first: Answer, rest: Answer) -> Answer:
    return evolve(
        rest,
        text=first.text + rest.text,
        reasoning=first.reasoning + rest.reasoning,
        tool_calls=first.tool_calls + rest.tool_calls,
    )


def _finish(call: Call, answer: Answer) -> Finish:
    call.answer = answer
    call.output_tokens = call.output_tokens or answer.tokens
    stop = answer.stop or ("tool_use" if answer.tool_calls else "end_turn")
    return Finish(answer, _ANTHROPIC_STOPS.get(stop, stop), _usage(call, answer))


def _usage(call: Call, answer: Answer) -> Usage | None:
    if answer.usage == "counted":
        return Usage(call.tokens, call.output_tokens, min(call.cached_tokens, call.tokens))
    return answer.usage
