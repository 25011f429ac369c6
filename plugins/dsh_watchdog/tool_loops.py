"""Notices when a turn's tool calls only repeat earlier ones, with the same results."""

import re
from collections import deque

from attrs import Factory, define

from dsh_hooks import ToolUse

LONGEST_CYCLE = 12
TELL_AFTER = 8
STOP_AFTER = 40
# Our message may reach the model one request late, and it gets a chance to act on it.
REQUESTS_AFTER_TELLING = 2
SHORTEST_WAIT = 0.1
SLOW_CALL = 10
# The model words these afresh each time, and they change nothing that a tool does.
_COMMENTS = ("description", "justification")
_WAITS = (
    r"(?i)\bsleep\s*[\d($.\"']|start-sleep|\bwait\b|\bwatch\b|timeout(?: /t)? \d|setTimeout"
    r"|(?:wait|sleep|poll)_|_(?:wait|sleep|poll)"
)
_COMMAND_FAILED = r"exit code:? -?[1-9]|timed out"


@define
class ToolLoop:
    """One turn's recent calls. A repeat is a call made twice before, each time to the same end."""

    repeats: int = 0
    """How many calls in a row were repeats."""
    cycle: set[int] = Factory(set)
    """The different calls among them."""
    requests_since_told: int | None = None
    last: ToolUse | None = None
    _recent: deque[int] = Factory(lambda: deque(maxlen=2 * LONGEST_CYCLE))

    def add(self, use: ToolUse) -> None:
        arguments = frozenset(item for item in use.arguments.items() if item[0] not in _COMMENTS)
        key = hash((use.name, arguments, use.result))
        if self._recent.count(key) >= 2 and not _waited(use):
            self.repeats += 1
            self.last = use
            self.cycle.add(key)
        else:
            self.repeats, self.cycle, self.requests_since_told = 0, set(), None
        self._recent.append(key)

    @property
    def needs_telling(self) -> bool:
        return self.repeats >= TELL_AFTER and self.requests_since_told is None

    @property
    def is_hopeless(self) -> bool:
        calls_in_the_loop = self.repeats + 2 * len(self.cycle)
        heard = (self.requests_since_told or 0) >= REQUESTS_AFTER_TELLING
        return calls_in_the_loop >= STOP_AFTER and heard


def _waited(use: ToolUse) -> bool:
    """Whether the call is polling: it waited on purpose, or took long and went well."""
    if use.seconds < SHORTEST_WAIT:
        return False
    given = (f"{name} {value}" for name, value in use.arguments.items() if name not in _COMMENTS)
    if re.search(_WAITS, " ".join([use.name, *given])):
        return True
    failed = use.failed or re.search(_COMMAND_FAILED, use.result[-80:])
    return use.seconds >= SLOW_CALL and not failed
