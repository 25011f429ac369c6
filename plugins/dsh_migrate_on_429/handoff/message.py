"""Writing a digest out: whole for the file, and within a budget for the message."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from attrs import frozen

from dsh_hooks import SessionState, printable, redact
from dsh_migrate_on_429.handoff.digest import Digest, clip

_TASK = "Original task (the user's words)"
_INSTRUCTIONS = "The user's later messages, oldest first"
_QUEUED = "Messages from the user that have had no answer yet"
_RULES = (
    "## Rules\n\n"
    "Do not redo finished work. Check a tool call with an unknown outcome before repeating it. "
    "Say briefly what remains, then go on."
)
_NEW_SESSION = (
    "This is a new session: a shell starts afresh in the working directory, "
    "and earlier jobs and sub-agents cannot be reached."
)
_NOT_ALL_WORDS = "Some of the user's words did not fit in this message: read them there first."
_NOT_ALL_DETAILS = "Some details did not fit in this message: look there before you redo any."
SMALLEST_ITEM = 400
ROOM_FOR_PROGRESS = 0.3
"""The part of the budget that a task which does not fit whole leaves free."""

Sections = dict[str, list[str]]


def size(text: str) -> int:
    return len(text.encode(errors="replace"))


def _fenced(text: str) -> str:
    """Quoted so that nothing in it can pass for one of our headings."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
    return f"{fence}\n{text}\n{fence}"


def _bullets(texts: Iterable[str]) -> list[str]:
    return [f"- {printable(text, 1000)}" for text in texts]


@frozen
class Budget:
    """Sizes in bytes. The user's words may fill `words`; all else stops at `details`."""

    words: int
    details: int


class _Packing:
    """Items by section and position, taken for as long as there is room."""

    def __init__(self, used: int) -> None:
        self.used = used
        self._kept: dict[str, dict[int, str]] = {}

    def take(self, title: str, position: int, item: str, limit: int) -> bool:
        cost = size(item) + 1 + (0 if title in self._kept else size(title) + 7)
        if self.used + cost > limit:
            return False
        self.used += cost
        self._kept.setdefault(title, {})[position] = item
        return True

    def sections(self, titles: Iterable[str]) -> Sections:
        return {
            title: [item for _, item in sorted(self._kept.get(title, {}).items())]
            for title in titles
        }


@frozen
class Handoff:
    digest: Digest
    state: SessionState
    reason: str
    queued: Sequence[str] = ()
    refinement: str = ""
    new_session: bool = False

    def document(self) -> str:
        return self._compose(self._words() | self._details(None), "") + "\n"

    def message(self, budget: Budget, file: str | None) -> tuple[str, bool]:
        """The message, and whether all of the user's words are in it."""
        where = f"The whole handoff is in {file}." if file else ""
        packing = _Packing(size(self._compose({}, f"{where} {_NOT_ALL_WORDS}")))
        words, details = self._words(), self._details(max(SMALLEST_ITEM, budget.details // 12))
        whole = self._pack_words(packing, words, budget.words)
        # Even after long words, the latest progress gets a little room.
        limit = min(budget.words, max(budget.details, packing.used + budget.details // 2))
        full: set[str] = set()  # So that a list has no gaps.
        for title, position, item in _newest_in_turns(details):
            if title not in full and not packing.take(title, position, item, limit):
                full.add(title)
        complete = not full and details == self._details(None)
        missing = _NOT_ALL_WORDS if not whole else "" if complete or not file else _NOT_ALL_DETAILS
        return self._compose(packing.sections(words | details), f"{where} {missing}"), whole

    def _pack_words(self, packing: _Packing, words: Sections, limit: int) -> bool:
        whole = True
        for title in (_TASK, _QUEUED, _INSTRUCTIONS):
            for position, item in reversed(list(enumerate(words[title]))):
                if not packing.take(title, position, item, limit):
                    whole = False
                    if title == _TASK:
                        packing.take(
                            title, position, self._ends_of_task(limit - packing.used), limit
                        )
        return whole

    def _ends_of_task(self, room: int) -> str:
        """What is asked tends to stand before or after what is pasted."""
        task, half = (
            self.digest.words[0].encode(errors="replace"),
            room * (1 - ROOM_FOR_PROGRESS) / 2,
        )
        ends = (task[: int(half)], task[len(task) - int(half) :])
        start, end = (_fenced(each.decode(errors="ignore")) for each in ends)
        return f"Its beginning:\n{start}\nIts end:\n{end}"

    def _words(self) -> Sections:
        words = self.digest.words
        later = [text for text in words[1:] if text not in self.queued]
        given = {_TASK: words[:1], _INSTRUCTIONS: later, _QUEUED: self.queued}
        return {title: [_fenced(text) for text in texts] for title, texts in given.items()}

    def _details(self, length: int | None) -> Sections:
        def quoted(*texts: str, share: int = 1) -> list[str]:
            given = [text for text in texts if text.strip()]
            return [_fenced(clip(text, length * share) if length else text) for text in given]

        digest = self.digest
        return {
            "Tool calls whose outcome is unknown": _bullets(digest.unfinished_calls),
            f"Latest of the {digest.call_count} tool calls so far, oldest first": _bullets(
                digest.calls
            ),
            "Recent assistant output, oldest first": quoted(*digest.outputs),
            "Latest todo list": quoted(digest.todos, share=2),
            "Files touched, oldest first": _bullets(digest.files),
            "Reports from other agents": quoted(*digest.reports, share=2),
            "Summary of earlier work": quoted(digest.summary, share=3),
            "The model's summary of progress": quoted(self.refinement, share=2),
        }

    def _compose(self, sections: Sections, footer: str) -> str:
        state, config = self.state, self.state.config
        facts = {
            "Why": printable(redact(self.reason), 300),
            "Working directory": state.cwd,
            "Preset": state.preset,
            "Model": config and config.route,
        }
        parts = [
            f"# Handoff {self.digest.generation + 1}",
            "You are taking over a task from an earlier conversation, which you cannot see.",
            _NEW_SESSION if self.new_session else "",
            "\n".join(_bullets(f"{name}: {value}" for name, value in facts.items() if value)),
            *(f"## {title}\n\n" + "\n".join(items) for title, items in sections.items() if items),
            f"{_RULES} {footer.strip()}".strip(),
        ]
        return "\n\n".join(filter(None, parts))


def _newest_in_turns(sections: Sections) -> Iterator[tuple[str, int, str]]:
    """The newest item of each section, then the next newest of each, and so on."""
    columns = [
        [(title, position, item) for position, item in enumerate(items)][::-1]
        for title, items in sections.items()
    ]
    return (item for row in zip_longest(*columns) for item in row if item is not None)
