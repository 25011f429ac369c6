"""The items of a transcript, which both the archive and the handoff are made of."""

import re
from collections.abc import Iterable, Iterator

from attrs import frozen

from dsh_hooks import Entry

LONGEST_TITLE_PART = 300
UNKNOWN_OUTCOME = "[no result was recorded: the outcome is unknown]"
PATH_ARGUMENTS = ("file_path", "path", "filename", "file")
REMOVED_ARGUMENTS = ("old_string", "old_str")
ADDED_ARGUMENTS = ("new_string", "new_str", "content", "file_text")
_UNNAMED_ARGUMENTS = ("command", *PATH_ARGUMENTS)
_ONLY_A_REMINDER = re.compile(r"\s*(<system-reminder>(?>.*?</system-reminder>)\s*)?", re.DOTALL)


@frozen
class Item:
    """One thing that was said or done."""

    kind: str
    """`user`, `report`, `assistant`, `call`, `result` or `summary`."""
    text: str
    session: int = 0
    """Which of the task's sessions it happened in, counted from 1."""
    position: int = 0
    """Its place in that session's log. A result takes its call's, and so stays beside it."""
    title: str = ""
    """A call's tool and short arguments, on one line."""
    failed: bool = False
    file: str = ""
    line: int = 0
    """With `file`, where the archive has it."""

    @property
    def order(self) -> tuple[int, int, bool]:
        return self.session, self.position, self.kind == "result"


def size(text: str) -> int:
    return len(text.encode(errors="replace"))


def is_users_words(entry: Entry) -> bool:
    return entry.kind == "user" and not _ONLY_A_REMINDER.fullmatch(entry.text)


def _call_text(call: Entry) -> tuple[str, str]:
    """A call's title and body. An edit reads as a diff."""
    title, body = [call.text], []
    for name, value in call.arguments.items():
        if name in REMOVED_ARGUMENTS or name in ADDED_ARGUMENTS:
            sign = "- " if name in REMOVED_ARGUMENTS else "+ "
            body.append(sign + value.replace("\n", "\n" + sign))
        elif name == "description":
            body.append(f"({value})")
        elif value == "false" or name.startswith("timeout"):  # Not worth a place in the title.
            body.append(f"({name}={value})")
        else:
            labelled = value if name in _UNNAMED_ARGUMENTS else f"{name}={value}"
            first, _, rest = labelled.partition("\n")
            if len(first) > LONGEST_TITLE_PART:
                first, rest = "", labelled
            title.append(first)
            body.append(rest)
    return " ".join(" ".join(filter(None, title)).splitlines()), "\n".join(filter(None, body))


def results_of_calls(entries: Iterable[Entry]) -> dict[int, Entry]:
    """Each result by its call's position. Some providers use a call's id again in the next step."""
    open_calls: dict[str, int] = {}
    results = {}
    for entry in entries:
        if entry.kind == "call":
            open_calls[entry.id] = entry.position
        elif entry.kind == "result" and entry.id in open_calls:
            results[open_calls.pop(entry.id)] = entry
    return results


def items_of(entries: list[Entry], session: int) -> Iterator[Item]:
    results = results_of_calls(entries)
    for entry in entries:
        place = (session, entry.position)
        if entry.kind == "call":
            title, body = _call_text(entry)
            result = results.get(entry.position)
            yield Item("call", body, *place, title)
            if result is None:
                yield Item("result", UNKNOWN_OUTCOME, *place)
            else:
                yield Item("result", result.text, *place, failed=result.failed)
        elif entry.kind in ("report", "assistant", "summary") or is_users_words(entry):
            yield Item(entry.kind, entry.text, *place)
