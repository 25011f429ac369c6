"""Writing a digest out: whole for the file, and within a budget for the message."""

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from attrs import frozen

from dsh_hooks import SessionState, printable, redact
from dsh_migrate_on_429._digest import Digest, clip

_TASK = "Original task (the user's words)"
_INSTRUCTIONS = "The user's later messages, oldest first"
_QUEUED = "Messages from the user that have had no answer yet"
_RULES = (
    "## Rules\n\n"
    "Do not redo finished work. Check a tool call with an unknown outcome before repeating it. "
    "Say briefly what remains, then go on."
)
_NOT_ALL_WORDS = "Some of the user's words did not fit in this message: read them there first."
_NOT_ALL_DETAILS = "Older details did not fit in this message."
SMALLEST_ITEM = 400


def size(text: str) -> int:
    return len(text.encode(errors="replace"))


def _fenced(text: str) -> str:
    """Quoted so that nothing in it can pass for one of our headings."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
    return f"{fence}\n{text}\n{fence}"


def _bullet(text: str) -> str:
    return f"- {printable(text, 600)}"


@frozen
class Budget:
    """Sizes in bytes. The user's words may fill `words`; all else stops at `details`."""

    words: int
    details: int


@frozen
class Handoff:
    digest: Digest
    state: SessionState
    reason: str
    queued: Sequence[str] = ()
    refinement: str = ""

    def document(self) -> str:
        sections = self._words() | self._details(None)
        return self._compose(sections, "") + "\n"

    def message(self, budget: Budget, file: str | None) -> tuple[str, bool]:
        """The message, and whether all of the user's words are in it."""
        where = f"The whole handoff is in {file}." if file else ""
        used = size(self._compose({}, f"{where} {_NOT_ALL_WORDS}"))
        words, details = self._words(), self._details(max(SMALLEST_ITEM, budget.details // 12))
        kept: dict[str, dict[int, str]] = {title: {} for title in words | details}

        def keep(title: str, position: int, item: str, limit: int) -> bool:
            nonlocal used
            cost = size(item) + 2 + (0 if kept[title] else size(title) + 6)
            if used + cost <= limit:
                used += cost
                kept[title][position] = item
            return position in kept[title]

        whole = True
        for title in (_TASK, _QUEUED, _INSTRUCTIONS):
            for position, item in reversed(list(enumerate(words[title]))):
                if not keep(title, position, item, budget.words):
                    whole = False
                    if title == _TASK:
                        keep(
                            title, position, self._start_of_task(budget.words - used), budget.words
                        )
        # Even after long words, the latest progress gets a little room.
        limit = min(budget.words, max(budget.details, used + budget.details // 2))
        complete = all([keep(*item, limit) for item in _newest_in_turns(details)])  # noqa: C419
        missing = _NOT_ALL_WORDS if not whole else "" if complete else _NOT_ALL_DETAILS
        chosen = {title: [items[at] for at in sorted(items)] for title, items in kept.items()}
        return self._compose(chosen, f"{where} {missing}".strip()), whole

    def _start_of_task(self, room: int) -> str:
        start = self.digest.words[0].encode(errors="replace")[: room // 3].decode(errors="ignore")
        return f"Its beginning only:\n{_fenced(start)}"

    def _words(self) -> dict[str, list[str]]:
        def quoted(texts: Sequence[str]) -> list[str]:
            return [_fenced(text) for text in texts]

        words = self.digest.words
        later = [text for text in words[1:] if text not in self.queued]
        return {
            _TASK: quoted(words[:1]),
            _INSTRUCTIONS: quoted(later),
            _QUEUED: quoted(self.queued),
        }

    def _details(self, length: int | None) -> dict[str, list[str]]:
        def quoted(*texts: str, share: int = 1) -> list[str]:
            given = [text for text in texts if text.strip()]
            return [_fenced(clip(text, length * share) if length else text) for text in given]

        def listed(texts: Sequence[str]) -> list[str]:
            return [_bullet(text) for text in texts]

        digest = self.digest
        return {
            "Tool calls whose outcome is unknown": listed(digest.unfinished_calls),
            "Recent tool calls, oldest first": listed(digest.calls),
            "Recent assistant output, oldest first": quoted(*digest.outputs),
            "Latest todo list": quoted(digest.todos, share=2),
            "Files touched, oldest first": listed(digest.files),
            "Reports from other agents": quoted(*digest.reports),
            "Summary of earlier work": quoted(digest.summary, share=3),
            "The model's summary of progress": quoted(self.refinement, share=2),
        }

    def _compose(self, sections: dict[str, list[str]], footer: str) -> str:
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
            "\n".join(_bullet(f"{name}: {value}") for name, value in facts.items() if value),
            *(f"## {title}\n\n" + "\n".join(items) for title, items in sections.items() if items),
            f"{_RULES} {footer}".strip(),
        ]
        return "\n\n".join(parts)


def _newest_in_turns(sections: dict[str, list[str]]) -> Iterator[tuple[str, int, str]]:
    """The newest item of each section, then the next newest of each, and so on."""
    columns = [
        [(title, position, item) for position, item in enumerate(items)][::-1]
        for title, items in sections.items()
    ]
    return (item for row in zip_longest(*columns) for item in row if item is not None)
