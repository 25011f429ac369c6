"""The full text of a task, through all its sessions, as plain files that tools can search.

A file holds a stretch of one session's log, and is never changed. Its name says which stretch,
so the folder's listing is all that is needed to know what is archived already.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from dsh_hooks import Entry, SessionState, redact, write_private
from dsh_migrate_on_429.handoff.items import Item, items_of

FILE_CHARACTERS = 200_000
LONGEST_LINE = 1900
"""dsh's read tool cuts a line at 2000 characters."""
UNFINISHED = ".unfinished"

_NAME = re.compile(r"s(\d+)-(\w+)-(\d+)-(\d+)\.txt")
_HEADING = re.compile(
    r"^=== (\d+) (user|report|assistant|call|result|summary)( failed)?(?:: (.*))?$", re.MULTILINE
)
_LONG_LINE = re.compile(rf"^.{{{LONGEST_LINE + 1},}}", re.MULTILINE)
_LINE_PART = re.compile(rf"(.{{1,{LONGEST_LINE}}})(?: |$)|(.{{{LONGEST_LINE}}})")


class Stretch(NamedTuple):
    session: int
    first: int
    last: int
    file: str


def session_key(state: SessionState) -> str:
    """Safe in a path, and different for a later session that is given the same id."""
    return sha256(ascii((state.session.id, state.created)).encode()).hexdigest()[:12]


def _written(item: Item) -> str:
    heading = f"=== {item.position} {item.kind}{' failed' * item.failed}"
    # A NUL would make grep take the file for binary.
    title, text = item.title.replace("\0", ""), item.text.replace("\0", "")
    # Output that looks like a heading is indented, so that it cannot pass for the user's words.
    text = _HEADING.sub(r" \g<0>", text) if "=== " in text else text
    return f"{heading}{title and ': '}{title}\n{text}\n"


def _wrap(line: re.Match[str]) -> str:
    if _HEADING.match(line[0]):
        return line[0]
    parts = (at_space or anywhere for at_space, anywhere in _LINE_PART.findall(line[0]))
    return _HEADING.sub(r" \g<0>", "\n".join(parts))


def _parse(text: str, stretch: Stretch) -> Iterator[Item]:
    fields, line = _HEADING.split(text), 1
    for at in range(1, len(fields), 5):
        position, kind, failed, title, body = fields[at : at + 5]
        place = (stretch.session, int(position))
        yield Item(kind, body[1:-1], *place, title or "", bool(failed), stretch.file, line)
        line += body.count("\n")


class Archive:
    """`keys` are those of the task's sessions so far. The last is the one that is added to."""

    def __init__(self, archives: Path, keys: Sequence[str]) -> None:
        self.folder = archives / keys[0]
        self._keys = keys
        self._stretches = sorted(filter(None, map(self._stretch, self.folder.glob("*.txt"))))
        self._unsaved: dict[str, str] = {}

    def _stretch(self, path: Path) -> Stretch | None:
        """A fork shares the folder of its task, so the key tells whose a file is."""
        if name := _NAME.fullmatch(path.name):
            session = int(name[1])
            if 0 < session <= len(self._keys) and self._keys[session - 1].startswith(name[2]):
                return Stretch(session, int(name[3]), int(name[4]), path.name)
        return None

    def has(self, entry: Entry) -> bool:
        session = len(self._keys)
        at = bisect_right(self._stretches, (session, entry.position), key=lambda each: each[:2])
        found = self._stretches[at - 1] if at else None
        return found is not None and found.session == session and entry.position <= found.last

    def add(self, entries: Sequence[Entry]) -> None:
        """Lay out what is new among entries that follow one another in the log. See `save`."""
        run: list[Entry] = []
        characters = 0
        for entry in entries:
            known = self.has(entry)
            if known or (characters > FILE_CHARACTERS and entry.kind == "assistant"):
                self._lay_out(run)
                run, characters = [], 0
            if not known:
                run.append(entry)
                characters += len(entry.text) + sum(map(len, entry.arguments.values()))
        self._lay_out(run)

    def _lay_out(self, run: list[Entry]) -> None:
        session = len(self._keys)
        text = "".join(map(_written, items_of(run, session)))
        if not text:
            return
        first, last = run[0].position, run[-1].position
        file = f"s{session}-{self._keys[-1][:4]}-{first}-{last}.txt"
        text = redact(text).encode(errors="replace").decode()
        self._unsaved[file] = _LONG_LINE.sub(_wrap, text)
        self._stretches = sorted([*self._stretches, Stretch(session, first, last, file)])

    def save(self) -> None:
        for file in list(self._unsaved):
            write_private(self.folder / file, self._unsaved[file].encode())
            del self._unsaved[file]

    def read_ends(self, characters: int) -> list[Item]:
        """The items of the first file, and of as many of the last as have this much text."""
        texts: dict[Stretch, str] = {}
        for stretch in [*self._stretches[:1], *reversed(self._stretches[1:])]:
            if characters > 0 or len(texts) < 2:
                texts[stretch] = self._text(stretch.file)
                characters -= len(texts[stretch])
        return [item for stretch in sorted(texts) for item in _parse(texts[stretch], stretch)]

    def _text(self, file: str) -> str:
        if file in self._unsaved:
            return self._unsaved[file]
        try:
            return (self.folder / file).read_bytes().decode(errors="replace")
        except OSError:
            return ""

    @property
    def unfinished(self) -> Path:
        """A file that is there while a long session's middle has yet to be archived."""
        return self.folder.parent / f"{self._keys[-1]}{UNFINISHED}"
