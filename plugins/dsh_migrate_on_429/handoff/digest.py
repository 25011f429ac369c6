"""What a handoff carries, gathered from a session's history in one pass with no model call."""

import re
from collections import deque
from collections.abc import Callable, Iterable
from zlib import crc32

from attrs import Factory, define

from dsh_hooks import Entry, Harness, redact

HANDOFF_ID_PREFIX = "dsh-hooks-handoff-"
KEPT_OUTPUTS = 6
KEPT_CALLS = 2000
CALLS_WITH_RESULTS = 20
KEPT_REPORTS = 200
KEPT_FINGERPRINTS = 5000
_PATH_ARGUMENTS = ("file_path", "path", "filename", "file")
_UNSHOWN_ARGUMENTS = {"content", "file_text", "old_string", "new_string", "old_str", "new_str"}
_ONLY_A_REMINDER = re.compile(r"\s*(<system-reminder>(?>.*?</system-reminder>)\s*)?", re.DOTALL)


@define
class Digest:
    """A task's story through all its generations. Stored in migration records, so keep the keys."""

    words: list[str] = Factory(list)
    """The user's messages, verbatim. The first is the task."""
    files: list[str] = Factory(list)
    outputs: list[str] = Factory(list)
    calls: list[str] = Factory(list)
    call_count: int = 0
    """All finished tool calls, of which `calls` has the latest."""
    unfinished_calls: list[str] = Factory(list)
    reports: list[str] = Factory(list)
    todos: str = ""
    summary: str = ""
    generation: int = 0
    """How many handoffs the task has been through."""
    fingerprints: list[int] = Factory(list)
    """Of earlier tool calls, to tell new work from a loop."""
    barren: int = 0
    """How many generations in a row, this one included, made no new tool call."""
    answered: bool = False
    """The model has answered since the last handoff, so there is history to shed."""

    @property
    def generations_without_progress(self) -> int:
        return self.barren


def clip(text: str, length: int) -> str:
    """Keep both ends, since a conclusion is often last."""
    return text if len(text) <= length else f"{text[: length // 2]} […] {text[-length // 2 :]}"


def verbatim(words: str) -> str:
    """The user's words. Only keys that are known for sure are masked: a guess could alter them."""
    return redact(words, guess=False)


def _describe(call: Entry, result: Entry | None, detailed: bool = True) -> str:
    shown = (
        f"{key}={text}" for key, text in call.arguments.items() if key not in _UNSHOWN_ARGUMENTS
    )
    line = f"{call.text}({clip(', '.join(shown), 400)})"
    if result is not None and (detailed or result.failed):
        line += f" {'FAILED' if result.failed else 'returned'}: {result.text}"
    return " ".join(line.split())


def _masked(texts: Iterable[str], mask: Callable[[str], str] = redact) -> list[str]:
    """Masks many texts in one pass."""
    joined = "\0".join(text.replace("\0", " ") for text in texts)
    return mask(joined).split("\0") if joined else []


def _last(items: Iterable[str], count: int) -> list[str]:
    return list(items)[-count:]


def _bump(recent: dict[str, None], item: str) -> None:
    """Move a repeat to the end, where it is the latest word on its subject."""
    recent.pop(item, None)
    recent[item] = None


class _Reader:
    def __init__(self, earlier: Digest) -> None:
        self._earlier = earlier
        self._task = earlier.words[:1]
        self._words = dict.fromkeys(earlier.words[1:])
        self._files = dict.fromkeys(earlier.files)
        self._outputs = dict.fromkeys(earlier.outputs)
        self._reports = dict.fromkeys(earlier.reports)
        self._seen = dict.fromkeys(earlier.fingerprints)
        self._done: deque[tuple[Entry, Entry]] = deque(maxlen=KEPT_CALLS)
        self._call_count = earlier.call_count
        self._open: dict[str, Entry] = {}
        self._todos, self._summary = earlier.todos, earlier.summary
        self._generation, self._barren = earlier.generation, earlier.barren
        self._answered = False

    def next_generation(self) -> None:
        self._generation += 1
        self._barren += 1
        self._answered = False

    def add(self, entry: Entry) -> None:
        match entry.kind:
            case "assistant":
                self._answered = True
                if entry.text.strip():
                    _bump(self._outputs, entry.text)
            case "call":
                self._open[entry.id] = entry
            case "result":
                if call := self._open.pop(entry.id, None):
                    self._add_result(call, entry)
            case "user":
                self._add_words(entry.text)
            case "report":
                _bump(self._reports, entry.text)
            case "todos":
                self._todos = entry.text
            case "summary":
                self._summary = entry.text

    def _add_words(self, text: str) -> None:
        if _ONLY_A_REMINDER.fullmatch(text):
            return
        self._barren = 0  # Someone is watching, so this is no unattended loop.
        if not self._task:
            self._task = [text]
        elif text != self._task[0] or self._words:  # After other words, a repeat overrules them.
            _bump(self._words, text)

    def _add_result(self, call: Entry, result: Entry) -> None:
        self._done.append((call, result))
        self._call_count += 1
        # The same call is progress if it gives something else, and none if it is only reworded.
        asked = [text for key, text in call.arguments.items() if key != "description"]
        fingerprint = crc32(ascii((call.text, asked, result.text[:100])).encode())
        if fingerprint not in self._seen:
            self._seen[fingerprint] = None
            self._barren = 0
        if not result.failed:
            for name in _PATH_ARGUMENTS:
                if name in call.arguments:
                    _bump(self._files, call.arguments[name])

    def digest(self) -> Digest:
        earlier, brief = self._earlier, len(self._done) - CALLS_WITH_RESULTS
        calls = _masked(_describe(*pair, at >= brief) for at, pair in enumerate(self._done))
        unfinished = _masked(_describe(call, None) for call in self._open.values())
        return Digest(
            words=[verbatim(text) for text in (*self._task, *self._words)],
            files=_masked(self._files, verbatim),
            outputs=_masked(_last(self._outputs, KEPT_OUTPUTS)),
            calls=_last([*earlier.calls, *calls], KEPT_CALLS),
            call_count=self._call_count,
            unfinished_calls=_last([*earlier.unfinished_calls, *unfinished], KEPT_CALLS),
            reports=_masked(_last(self._reports, KEPT_REPORTS)),
            todos=redact(self._todos),
            summary=redact(self._summary),
            generation=self._generation,
            fingerprints=list(self._seen)[-KEPT_FINGERPRINTS:],
            barren=self._barren,
            answered=self._answered,
        )


async def read_digest(
    harness: Harness, session_id: str, inherited: Callable[[str], Digest | None]
) -> Digest:
    """`inherited` gives the digest behind a handoff message, so that handoffs never nest."""
    reader: _Reader | None = None
    async for page in harness.history(session_id):
        for entry in page:
            if entry.kind != "automatic" or not entry.id.startswith(HANDOFF_ID_PREFIX):
                reader = reader or _Reader(Digest())
                reader.add(entry)
                continue
            if reader is None:
                # With its record gone, the message itself is all that is left of the task.
                earlier = inherited(entry.id.removeprefix(HANDOFF_ID_PREFIX))
                reader = _Reader(earlier or Digest([entry.text]))
            reader.next_generation()
    return reader.digest() if reader else Digest()
