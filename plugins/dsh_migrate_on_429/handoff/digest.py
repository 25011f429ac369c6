"""What one session of a task passes to the next, apart from the archive."""

import re
from collections.abc import Callable, Sequence
from zlib import crc32

from attrs import Factory, define, evolve

from dsh_hooks import Entry, redact
from dsh_migrate_on_429.handoff.items import (
    ADDED_ARGUMENTS,
    PATH_ARGUMENTS,
    Item,
    is_users_words,
    results_of_calls,
)

HANDOFF_ID_PREFIX = "dsh-hooks-handoff-"
KEPT_FILES = 200
KEPT_FINGERPRINTS = 1000
FINGERPRINTED_LENGTH = 150
"""So much of each end of a result tells it from another."""

_CHANGES_BY_ITSELF = re.compile(
    r"(?=[\da-fMTWFS])(?:"  # A quick test first, as most characters can begin none of these.
    r"\d{1,4}[-/:年]\d\d?[-/:月]\d[\d.,:T]*|\d\d?:\d\d"  # Dates and times.
    r"|\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? +\w+ +\w+"
    r"|\b(?=[a-f-]{0,9}\d)[\da-f][\da-f.-]{7,}"  # Epoch times, hashes and random ids.
    r"|\b\d[\d.]{0,20} ?(?:[mµn]?s|sec\w*)\b"  # Durations.
    r")"
)


@define
class Digest:
    """Stored in migration records, so a change of its fields needs an upgrade there."""

    items: list[Item] = Factory(list)
    """What must last even if the archive is deleted: the user's words. The first is the task."""
    sessions: list[str] = Factory(list)
    """The archive's key for each session that the task has left."""
    files: list[str] = Factory(list)
    """Those that were changed, the latest last."""
    todos: str = ""
    generation: int = 0
    """How many handoffs the task has been through."""
    fingerprints: list[int] = Factory(list)
    """Of earlier tool calls, to tell new work from a loop."""
    generations_without_progress: int = 0
    """How many generations in a row, this one included, made no new tool call."""
    answered: bool = False
    """The model has answered since the last handoff, so there is history to shed."""

    def masked(self) -> Digest:
        items = [evolve(item, text=redact(item.text)) for item in self.items]
        files = [redact(file) for file in self.files]
        return evolve(self, items=items, files=files, todos=redact(self.todos))


def verbatim(words: str) -> str:
    """The user's words. Only keys that are known for sure are masked: a guess could alter them."""
    return redact(words, guess=False)


def is_handoff(entry: Entry) -> bool:
    return entry.kind == "automatic" and entry.id.startswith(HANDOFF_ID_PREFIX)


def opening_handoff(entries: Sequence[Entry]) -> Entry | None:
    """The handoff that this session began with, if it is a successor."""
    return entries[0] if entries and is_handoff(entries[0]) else None


def _fingerprint(call: Entry, result: Entry) -> int:
    """The same call is progress if it gives something else, and none if it is only reworded."""
    asked = [text for name, text in call.arguments.items() if name != "description"]
    # Cut twice, since a time's length can vary and would move the cut.
    length, text = FINGERPRINTED_LENGTH, result.text
    start = _CHANGES_BY_ITSELF.sub("", text[: 2 * length])[:length]
    end = _CHANGES_BY_ITSELF.sub("", text[-2 * length :])[-length:]
    return crc32(ascii((call.text, asked, start, end)).encode())


def _changed_file(call: Entry, result: Entry) -> str | None:
    if result.failed or not any(name in call.arguments for name in ADDED_ARGUMENTS):
        return None
    return next((call.arguments[name] for name in PATH_ARGUMENTS if name in call.arguments), None)


def digest_of(entries: Sequence[Entry], inherited: Callable[[str], Digest | None]) -> Digest:
    """`inherited` gives the digest behind a handoff message, so that handoffs never nest."""
    earlier = Digest()
    if opening := opening_handoff(entries):
        # With its record gone, the message itself is all that is left of the task.
        found = inherited(opening.id.removeprefix(HANDOFF_ID_PREFIX))
        earlier = found or Digest([Item("user", opening.text)])
    digest = evolve(earlier, items=list(earlier.items))
    files, seen = dict.fromkeys(earlier.files), dict.fromkeys(earlier.fingerprints)
    results, session = results_of_calls(entries), len(earlier.sessions) + 1
    for entry in entries:
        if is_handoff(entry):
            digest.generation += 1
            digest.generations_without_progress += 1
            digest.answered = False
        elif is_users_words(entry):
            digest.items.append(Item("user", verbatim(entry.text), session, entry.position))
            digest.generations_without_progress = 0  # Someone is watching.
        elif entry.kind == "assistant":
            digest.answered = True
        elif entry.kind == "todos":
            digest.todos = entry.text
        elif entry.kind == "call" and (result := results.get(entry.position)):
            if (fingerprint := _fingerprint(entry, result)) not in seen:
                seen[fingerprint] = None
                digest.generations_without_progress = 0
            if file := _changed_file(entry, result):
                files.pop(file, None)
                files[file] = None
    digest.files = list(files)[-KEPT_FILES:]
    digest.fingerprints = list(seen)[-KEPT_FINGERPRINTS:]
    return digest
