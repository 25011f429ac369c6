"""What a situation is made of: a task, a model that does it, and a provider's rule."""

import json
import re
from collections import Counter
from collections.abc import Callable
from itertools import dropwhile
from pathlib import Path

from attrs import Factory, define, field, frozen

from dsh_hooks.testing import Answer, Status, ToolCall
from dsh_hooks.testing.requests import COMPACTION_REQUEST

MESSAGES, CHAT = "messages", "chat"
"""dsh's own route, which speaks Anthropic Messages, and its OpenAI chat route."""
LAST_WORDS = "Every page is written."
DELEGATION = "Have a sub-agent do the job."


@frozen
class Situation:
    id: str
    rule: Callable
    """From the `Scene` and a `Call` to a fault, an answer in the model's place, or None."""
    right: Callable
    """From an `Outcome` to what is wrong with it."""
    route: str = MESSAGES
    steps: int = 3
    tokens: int = 20
    """The size of each step's file."""
    files: dict = Factory(dict)
    """Lie in the working directory from the start."""
    patch: tuple = ()
    model: dict = Factory(dict)
    """What the user has declared about the chat route's model."""
    lasts: float = 0
    """Seconds for which the provider is in trouble, if that is long."""
    delegated: bool = False


@define
class Scene:
    """One run of a situation, as the provider sees it."""

    situation: Situation
    cwd: Path
    calls: list = field(factory=list, init=False)
    _counts: Counter = field(factory=Counter, init=False)
    _began: float = field(default=None, init=False)

    @property
    def first(self):
        return self.calls[0]

    @property
    def task(self):
        return f"Write {self.situation.steps} pages, in files named page-N.txt."

    @property
    def prompt(self):
        return DELEGATION if self.situation.delegated else self.task

    def page(self, number):
        return f"page-{number}.txt"

    def content(self, number):
        words = (
            f"{(number * 7919 + index * 613) % 997:03}" for index in range(self.situation.tokens)
        )
        return " ".join(words)

    def done(self, call):
        """The last page that the model knows of. It learns only from the conversation."""
        named = map(int, re.findall(r"page-(\d+)\.txt", call.conversation))
        return max((each for each in named if (self.cwd / self.page(each)).exists()), default=0)

    def step(self, call):
        """The step that a request is for: 0 for a probe or summary, `steps + 1` for the last."""
        works = call.working and self.task in call.conversation and not _is_parent(call)
        return self.done(call) + 1 if works else 0

    def answer(self, call):
        """What a healthy model says. Lost context shows as a page written twice, or never."""
        if self.task not in call.conversation:
            return Answer("What would you like me to do?")
        done = self.done(call)
        if not call.working:
            return Answer(self.task + f" Written up to {self.page(done)}." * bool(done))
        if done >= self.situation.steps:
            return Answer(LAST_WORDS)
        file = {"file_path": self.page(done + 1), "content": self.content(done + 1)}
        return Answer("", (ToolCall("write", file),))

    def respond(self, call):
        """The provider's rule. A parent that only delegates meets no trouble."""
        # A real provider cannot tell a diagnosis's experiment from a step, so neither does this.
        call.working = b'"tools"' in call.body and COMPACTION_REQUEST not in call.conversation
        if _is_parent(call):
            if self.count("parent") == 1:
                job = {"description": "pages", "prompt": self.task}
                return Answer("", (ToolCall("subagent", job),))
            later = dropwhile(lambda message: message["role"] != "assistant", call.messages)
            heard = [message["content"] for message in later if message["role"] == "user"]
            return Answer(f"I have heard this: {json.dumps(heard)}.")
        self.calls.append(call)
        return self.situation.rule(self, call)

    def count(self, name):
        """Count one more of something, and give the number so far."""
        self._counts[name] += 1
        return self._counts[name]

    def seconds_of_trouble(self, call):
        """Since this was first asked."""
        self._began = self._began or call.at
        return call.at - self._began

    def growth(self, call):
        """Tokens beyond the first request. dsh's own prompt differs in size between systems."""
        return call.tokens - self.first.tokens


def _is_parent(call):
    return call.working and DELEGATION in call.conversation


def _played(fault, scene, call):
    return fault(scene, call) if callable(fault) else fault


def at_step(step, *faults):
    """The first tries of one step meet these faults. A fault may itself be a rule."""

    def rule(scene, call):
        if scene.step(call) == step and (tries := scene.count(rule)) <= len(faults):
            return _played(faults[tries - 1], scene, call)
        return None

    return rule


def when(condition, fault):
    """Every request for which `condition(scene, call)` holds, probes and summaries too."""
    return lambda scene, call: _played(fault, scene, call) if condition(scene, call) else None


def always(fault):
    return when(lambda scene, call: True, fault)


def from_step(step, fault):
    """Each try of this step and of later ones. Probes pass."""
    return when(lambda scene, call: scene.step(call) >= step, fault)


def above(room, fault):
    """Every request that is more than `room` tokens larger than the first."""
    return when(lambda scene, call: scene.growth(call) > room, fault)


def holding(text, fault):
    """Every request whose bytes hold `text`."""
    return when(lambda scene, call: text.encode() in call.body, fault)


def during(seconds, fault, step=2):
    """Every request, for so long after the task has reached `step`."""

    def in_trouble(scene, call):
        reached = step == 1 or (scene.cwd / scene.page(step - 1)).exists()
        return reached and scene.seconds_of_trouble(call) < seconds

    return when(in_trouble, fault)


def first_of(*rules):
    return lambda scene, call: next(filter(None, (rule(scene, call) for rule in rules)), None)


def error(status, message, headers=None, **fields):
    """A JSON error with more fields than its message, such as `type` and `code`."""
    body = json.dumps({"error": {"message": message, **fields}}, ensure_ascii=False)
    return Status(status, message, headers or {}, body)


def html(status, body, headers=None):
    return Status(status, headers={"content-type": "text/html", **(headers or {})}, body=body)


def tool(name, **arguments):
    return Answer("", (ToolCall(name, arguments),))
