"""The two wire formats: reading a request, and writing an answer in frames."""

import json
from collections.abc import Iterator, Mapping
from typing import Any
from uuid import uuid4

from dsh_hooks.testing.model import Answer, Call

COMPACTION_REQUEST = "acting as a compaction engine"
"""dsh sends its tools with a compaction too, so only these words tell it from a step."""


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key not in ("type", "role", "id", "tool_use_id", "tool_call_id"):
                yield from _strings(item)


def read_call(body: Mapping[str, Any], headers: Mapping[str, str]) -> Call:
    """Reads Anthropic Messages and OpenAI chat requests alike."""
    messages = body.get("messages", [])
    rules = [each for each in messages if each.get("role") in ("system", "developer")]
    system = "\n".join(_strings([body.get("system"), rules]))
    conversation = "\n".join(_strings([each for each in messages if each not in rules]))
    tools = body.get("tools") or []
    return Call(
        model=body.get("model", ""),
        tokens=len((system + conversation + json.dumps(tools)).encode(errors="replace")) // 4,
        conversation=conversation,
        system=system,
        working=bool(tools) and COMPACTION_REQUEST not in conversation,
        max_tokens=body.get("max_tokens") or body.get("max_completion_tokens"),
        session_id=headers.get("x-deepseek-harness-session-id"),
    )


def _output_tokens(answer: Answer) -> int:
    return len(answer.text + "".join(str(tool.arguments) for tool in answer.tool_calls)) // 4


def anthropic_events(call: Call, answer: Answer) -> Iterator[str]:
    def event(kind: str, **fields: object) -> str:
        return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"

    usage = {"input_tokens": call.tokens, "output_tokens": 0}
    message = {"id": f"msg_{uuid4().hex}", "role": "assistant", "model": call.model}
    yield event("message_start", message={**message, "content": [], "usage": usage})
    blocks: list[tuple[object, object]] = [
        (
            {"type": "tool_use", "id": f"call_{uuid4().hex}", "name": tool.name, "input": {}},
            {"type": "input_json_delta", "partial_json": json.dumps(tool.arguments)},
        )
        for tool in answer.tool_calls
    ]
    if answer.text:
        blocks.insert(
            0, ({"type": "text", "text": ""}, {"type": "text_delta", "text": answer.text})
        )
    for index, (block, delta) in enumerate(blocks):
        yield event("content_block_start", index=index, content_block=block)
        yield event("content_block_delta", index=index, delta=delta)
        yield event("content_block_stop", index=index)
    ending = {"stop_reason": "tool_use" if answer.tool_calls else "end_turn"}
    yield event("message_delta", delta=ending, usage={"output_tokens": _output_tokens(answer)})
    yield event("message_stop")


def openai_events(call: Call, answer: Answer) -> Iterator[str]:
    head = {"id": f"chat_{uuid4().hex}", "object": "chat.completion.chunk", "created": 1}

    def chunk(delta: object, finish: str | None = None, **fields: object) -> str:
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        return (
            f"data: {json.dumps({**head, 'model': call.model, 'choices': choices, **fields})}\n\n"
        )

    yield chunk({"role": "assistant", "content": ""})
    if answer.text:
        yield chunk({"content": answer.text})
    for index, use in enumerate(_openai_tool_calls(answer)):
        yield chunk({"tool_calls": [{"index": index, **use}]})
    yield chunk({}, _openai_finish(answer), usage=_openai_usage(call, answer))
    yield "data: [DONE]\n\n"


def openai_completion(call: Call, answer: Answer) -> Iterator[str]:
    """The answer to a request that does not stream: one JSON object, a line at a time."""
    message = {"role": "assistant", "content": answer.text}
    uses = {"tool_calls": _openai_tool_calls(answer)} if answer.tool_calls else {}
    choice = {"index": 0, "message": message | uses, "finish_reason": _openai_finish(answer)}
    head = {"id": f"chat_{uuid4().hex}", "object": "chat.completion", "created": 1}
    whole = {**head, "model": call.model, "choices": [choice], "usage": _openai_usage(call, answer)}
    yield from json.dumps(whole, indent=1).splitlines(keepends=True)


def _openai_tool_calls(answer: Answer) -> list[dict[str, object]]:
    return [
        {
            "id": f"call_{uuid4().hex}",
            "type": "function",
            "function": {"name": tool.name, "arguments": json.dumps(tool.arguments)},
        }
        for tool in answer.tool_calls
    ]


def _openai_finish(answer: Answer) -> str:
    return "tool_calls" if answer.tool_calls else "stop"


def _openai_usage(call: Call, answer: Answer) -> dict[str, int]:
    output = _output_tokens(answer)
    usage = {"prompt_tokens": call.tokens, "completion_tokens": output}
    return {**usage, "total_tokens": call.tokens + output}
