"""Notices when a turn's tool calls only repeat earlier ones, with the same results."""

import re

from attrs import Factory, define

from dsh_hooks import ToolUse

LONGEST_CYCLE = 500
TELL_AFTER = 8
STOP_AFTER = 40
# Our message may reach the model one request late, and it gets a chance to act on it.
REQUESTS_AFTER_TELLING = 2
SHORTEST_WAIT = 0.1
SLOW_CALL = 10
NEAR_REPEAT = 0.1
"""What a repeat counts for if only a time or an id has changed, which may be what it was for."""
# The model words these afresh each time, and they change nothing that a tool does.
_COMMENTS = ("description", "justification")
_WAITS = (
    r"(?i)\bsleep\s*[\d($.\"']|start-sleep|\bwait\b|\bwatch\b|timeout(?: /t)? \d|setTimeout"
    r"|(?:wait|sleep|poll)_|_(?:wait|sleep|poll)"
)
# What differs from run to run, whatever the tool did: a time of day, a duration, an epoch, a UUID.
_INCIDENTAL = (
    r"(?<![\d.])(?:\d\d?:\d\d:\d\d(?:[.,]\d+)?"
    r"|(?:\d+h ?)?(?:\d+m ?)?\d+(?:\.\d+)? ?(?:(?:[mµun]?s|secs?|(?:milli)?seconds?)\b|毫?秒)"
    r"|\b1[6-9]\d{8}(?:\d{3}|\d{9}|\.\d+)\b|[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12})"
)
_COMMAND_FAILED = r"exit code:? -?[1-9]|timed out"
_BAD_NEWS = rf"(?i){_COMMAND_FAILED}|\bfailed|\berror\b|denied|not found|失败"


@define
class ToolLoop:
    """One turn's calls. A loop has no new call, and repeats calls that it has already repeated.

    So a cycle of any length counts from its third round, and to read old files again does not.
    """

    repeats: float = 0
    cycle: set[int] = Factory(set)
    """The different calls among the repeats."""
    requests_since_told: int | None = None
    last: ToolUse | None = None
    _known: dict[int, int] = Factory(dict)
    """The hash of each call's latest result, oldest call first."""
    _since_news: set[int] = Factory(set)
    """The calls that were made since the last new one."""

    def add(self, use: ToolUse) -> None:
        key, result = _key(use), hash(use.result)
        if key not in self._known or _waited(use):
            self.repeats, self.requests_since_told = 0, None
            self.cycle.clear()
            self._since_news.clear()
            if len(self._known) >= LONGEST_CYCLE and key not in self._known:
                del self._known[next(iter(self._known))]
        elif key in self._since_news:
            same = result == self._known[key] or use.failed or re.search(_BAD_NEWS, use.result)
            self.repeats += 1 if same else NEAR_REPEAT
            self.last = use
            self.cycle.add(key)
        else:
            self._since_news.add(key)
        self._known[key] = result

    @property
    def needs_telling(self) -> bool:
        return self.repeats >= TELL_AFTER and self.requests_since_told is None

    @property
    def is_hopeless(self) -> bool:
        calls_in_the_loop = self.repeats + 2 * len(self.cycle)
        heard = (self.requests_since_told or 0) >= REQUESTS_AFTER_TELLING
        return calls_in_the_loop >= STOP_AFTER and heard


def _key(use: ToolUse) -> int:
    # A tool that fails in the very same words was not asked anything new.
    given = () if use.failed else use.arguments.items()
    arguments = frozenset(item for item in given if item[0] not in _COMMENTS)
    return hash((use.name, arguments, re.sub(_INCIDENTAL, "", use.result)))


def _waited(use: ToolUse) -> bool:
    """Whether the call is polling: it waited on purpose, or took long and went well."""
    if use.seconds < SHORTEST_WAIT:
        return False
    given = (f"{name} {value}" for name, value in use.arguments.items() if name not in _COMMENTS)
    if re.search(_WAITS, " ".join([use.name, *given])):
        return True
    failed = use.failed or re.search(_COMMAND_FAILED, use.result[-80:])
    return use.seconds >= SLOW_CALL and not failed
