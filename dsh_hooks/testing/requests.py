"""Reading a request in either wire format."""

import json
from collections.abc import Iterator, Mapping
from typing import Literal

from dsh_hooks.model.experiments import EXPERIMENT_MARK
from dsh_hooks.testing.model import Call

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


def read_call(
    raw: bytes, headers: Mapping[str, str], wire: Literal["anthropic", "openai"]
) -> tuple[Call, bool]:
    """The request, and whether it asks for a stream."""
    body = json.loads(raw)
    messages = body.get("messages", [])
    rules = [each for each in messages if each.get("role") in ("system", "developer")]
    system = "\n".join(_strings([body.get("system"), rules]))
    conversation = "\n".join(_strings([each for each in messages if each not in rules]))
    tools = body.get("tools") or []
    call = Call(
        model=body.get("model", ""),
        tokens=len((system + conversation + json.dumps(tools)).encode(errors="replace")) // 4,
        conversation=conversation,
        system=system,
        working=bool(tools)
        and not any(mark in conversation for mark in (COMPACTION_REQUEST, EXPERIMENT_MARK)),
        max_tokens=body.get("max_tokens") or body.get("max_completion_tokens"),
        session_id=headers.get("x-deepseek-harness-session-id"),
        wire=wire,
        headers={name.lower(): value for name, value in headers.items()},
        body=raw,
    )
    return call, bool(body.get("stream"))
