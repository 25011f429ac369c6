"""Writing the steps of a response in each wire format."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any
from uuid import uuid4

from dsh_hooks.testing.answers import Usage
from dsh_hooks.testing.faults import Cut, Garbled, StreamError
from dsh_hooks.testing.playback import OPENAI_STOPS, Begin, Block, Chunk, Finish, Step

GARBLED = 'data: {"type": <garbled\n\n'
_ANTHROPIC_DELTAS = {
    "reasoning": ("thinking_delta", "thinking"),
    "text": ("text_delta", "text"),
    "arguments": ("input_json_delta", "partial_json"),
}
_OPENAI_FIELDS = {"reasoning": "reasoning_content", "text": "content"}


class Writer(ABC):
    """Writes one response."""

    content_type = "text/event-stream"

    def __init__(self, model: str) -> None:
        self.model = model
        self.id = uuid4().hex

    @abstractmethod
    def frames(self, step: Step) -> Iterator[str]: ...

    def keep_alive(self) -> str:
        return ": keep-alive\n\n"


class AnthropicStream(Writer):
    _begun = False
    _index = -1
    _open: Block | None = None

    def keep_alive(self) -> str:
        return _event("ping") if self._begun else super().keep_alive()

    def frames(self, step: Step) -> Iterator[str]:
        if not isinstance(step, Chunk):
            yield from self._close_block()
        match step:
            case Begin(usage):
                self._begun = True
                message = {"id": f"msg_{self.id}", "type": "message", "role": "assistant"}
                rest = {"model": self.model, "content": [], "usage": _anthropic_input(usage)}
                yield _event("message_start", message=message | rest)
            case Block():
                self._open, self._index = step, self._index + 1
                block = _anthropic_block(step)
                yield _event("content_block_start", index=self._index, content_block=block)
            case Chunk(part, text):
                yield self._delta(*_ANTHROPIC_DELTAS[part], text)
            case Finish(_, stop, usage):
                counts = {"usage": {"output_tokens": usage.output_tokens}} if usage else {}
                yield _event("message_delta", delta={"stop_reason": stop}, **counts)
                yield _event("message_stop")
            case StreamError():
                yield _event("error", error=_error(step))
            case Garbled():
                yield GARBLED

    def _delta(self, kind: str, field: str, text: str) -> str:
        return _event("content_block_delta", index=self._index, delta={"type": kind, field: text})

    def _close_block(self) -> Iterator[str]:
        if self._open is not None:
            if self._open.signature:
                yield self._delta("signature_delta", "signature", self._open.signature)
            yield _event("content_block_stop", index=self._index)
            self._open = None


class OpenAIStream(Writer):
    _tool_index = -1

    def frames(self, step: Step) -> Iterator[str]:
        match step:
            case Begin():
                yield self._chunk({"role": "assistant", "content": ""})
            case Block("arguments"):
                self._tool_index += 1
                yield self._tool_chunk(_openai_tool_call(step))
            case Chunk("arguments", text):
                yield self._tool_chunk({"function": {"arguments": text}})
            case Chunk(part, text):
                yield self._chunk({_OPENAI_FIELDS[part]: text})
            case Finish(_, stop, usage):
                yield self._chunk({}, OPENAI_STOPS.get(stop, stop), **_openai_usage(usage))
                yield "data: [DONE]\n\n"
            case StreamError():
                yield f"data: {json.dumps({'error': _error(step)})}\n\n"
            case Garbled():
                yield GARBLED

    def _tool_chunk(self, fields: dict[str, Any]) -> str:
        return self._chunk({"tool_calls": [{"index": self._tool_index, **fields}]})

    def _chunk(self, delta: object, finish: str | None = None, **fields: object) -> str:
        head = {"id": f"chat_{self.id}", "object": "chat.completion.chunk", "created": 1}
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        return (
            f"data: {json.dumps({**head, 'model': self.model, 'choices': choices, **fields})}\n\n"
        )


class OpenAICompletion(Writer):
    """The response to a request that does not stream: one JSON object, at the end."""

    content_type = "application/json"

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._message: dict[str, Any] = {"role": "assistant", "content": ""}

    def keep_alive(self) -> str:
        return "\n"

    def frames(self, step: Step) -> Iterator[str]:
        message = self._message
        match step:
            case Block("arguments"):
                message.setdefault("tool_calls", []).append(_openai_tool_call(step))
            case Chunk("arguments", text):
                message["tool_calls"][-1]["function"]["arguments"] += text
            case Chunk(part, text):
                message[_OPENAI_FIELDS[part]] = message.get(_OPENAI_FIELDS[part], "") + text
            case Finish(_, stop, usage):
                yield self._whole(OPENAI_STOPS.get(stop, stop), usage)
            case StreamError():
                yield json.dumps({"error": _error(step)})
            case Cut():
                yield self._whole("stop", None).rstrip("]}")
            case Garbled():
                yield self._whole("stop", None).rstrip("]}") + GARBLED

    def _whole(self, finish: str, usage: Usage | None) -> str:
        head = {"id": f"chat_{self.id}", "object": "chat.completion", "created": 1}
        choices = [{"index": 0, "message": self._message, "finish_reason": finish}]
        return json.dumps({**head, "model": self.model, "choices": choices, **_openai_usage(usage)})


def _error(fault: StreamError) -> dict[str, str]:
    return {"type": fault.type, "message": fault.message}


def _event(kind: str, **fields: object) -> str:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


def _anthropic_block(block: Block) -> dict[str, object]:
    if block.part == "arguments":
        return {"type": "tool_use", "id": block.tool_id, "name": block.tool_name, "input": {}}
    kind = "thinking" if block.part == "reasoning" else "text"
    return {"type": kind, kind: ""}


def _anthropic_input(usage: Usage | None) -> dict[str, int]:
    """Anthropic counts cached tokens apart from the input, and OpenAI within it."""
    if usage is None:
        return {}
    cached = {"cache_read_input_tokens": usage.cached_tokens} if usage.cached_tokens else {}
    return {"input_tokens": usage.input_tokens - usage.cached_tokens, "output_tokens": 0, **cached}


def _openai_tool_call(block: Block) -> dict[str, Any]:
    function = {"name": block.tool_name, "arguments": ""}
    return {"id": block.tool_id, "type": "function", "function": function}


def _openai_usage(usage: Usage | None) -> dict[str, object]:
    if usage is None:
        return {}
    counts: dict[str, object] = {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }
    if usage.cached_tokens:
        counts["prompt_tokens_details"] = {"cached_tokens": usage.cached_tokens}
    return {"usage": counts}
