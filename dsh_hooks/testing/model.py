"""What the simulated model is asked, and a model that does multi-step work."""

import json
import re
from collections.abc import Mapping
from typing import Any, Literal

from attrs import Factory, define, field

from dsh_hooks.testing.answers import Answer, ToolCall
from dsh_hooks.testing.faults import Fault

__all__ = ["Answer", "Call", "ToolCall", "file_task", "file_writer"]


@define(eq=False)
class Call:
    """One request, as the provider saw it, and what it got."""

    model: str
    tokens: int
    conversation: str = field(default="", repr=False)
    """All messages, tool calls and tool results as one text."""
    system: str = field(default="", repr=False)
    working: bool = True
    """It is a step of an agent, not a request for a summary, a title or a probe."""
    max_tokens: int | None = None
    session_id: str | None = None
    at: float = 0
    fault: Fault | None = None
    answer: Answer | None = None
    """The answer, once all of it has been sent."""
    cached_tokens: int = field(default=0, kw_only=True)
    """The part of `tokens` that is reported as read from a cache. A rule or limit may set it."""
    output_tokens: int = field(default=0, kw_only=True)
    """Reported as the output. Counted from the answer, unless a rule, limit or model has set it."""
    billed: bool = field(default=False, kw_only=True)
    """The provider began an answer."""
    ended_at: float | None = field(default=None, kw_only=True)
    """When the response ended, or the client left."""
    wire: Literal["anthropic", "openai"] | None = field(default=None, kw_only=True)
    """The format of the request. In memory there is none, and no headers or body."""
    headers: Mapping[str, str] = field(factory=dict, kw_only=True, repr=False)
    body: bytes = field(default=b"", kw_only=True, repr=False)
    size: int = field(
        default=Factory(lambda self: len(self.body) or self.tokens * 4, takes_self=True),
        kw_only=True,
    )
    """The body's size in bytes."""

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The messages in `body`, as the client wrote them."""
        return list(json.loads(self.body or b"{}").get("messages", []))


_TASK = re.compile(r"Write (\d+) files named (\w+)-N\.txt, of (\d+) tokens each\.")
_FILE = re.compile(r"(?<![a-zA-Z0-9])([a-zA-Z0-9]+)-(\d+)\.txt")


def file_task(name: str, steps: int, tokens: int = 20) -> str:
    """A task for `file_writer`, whose history grows by about `tokens` a step."""
    return f"Write {steps} files named {name}-N.txt, of {tokens} tokens each."


def file_writer(call: Call) -> Answer:
    """Does each `file_task` a file at a time.

    It has no memory: it takes the step after the last one that the conversation mentions,
    so lost context shows as a step done twice.
    """
    tasks = {match[2]: match for match in _TASK.finditer(call.conversation)}
    done: dict[str, int] = {}
    for name, number in _FILE.findall(call.conversation):
        done[name] = max(done.get(name, 0), int(number))
    if not call.working:
        progress = [f"Written up to {name}-{number}.txt." for name, number in done.items()]
        return Answer(" ".join([*(task[0] for task in tasks.values()), *progress]) or "ok")
    for name, task in tasks.items():
        step = done.get(name, 0) + 1
        if step <= int(task[1]):
            file = {"file_path": f"{name}-{step}.txt", "content": "abc " * int(task[3])}
            return Answer(f"Writing file {step} of {task[1]}.", (ToolCall("write", file),))
    return Answer(f"Finished {', '.join(tasks)}." if tasks else "ok")
