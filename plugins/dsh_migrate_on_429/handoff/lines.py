"""Splitting items into the lines that are chosen from, and joining chosen ones again."""

import re
from collections.abc import Container, Iterator, Sequence
from functools import lru_cache

from attrs import define

from dsh_migrate_on_429.handoff.items import Item, size

LONGEST_LINE = 240
LONGEST_PROSE = 100
"""A longer line is chosen from in parts, which end with sentences where they can."""
MOST_LINES = 3000
MOST_CHARACTERS = 300_000
"""Of a longer item, only the ends are chosen from."""
GAP = "…"
BRIDGED_BYTES = 14
"""A gap this small, such as a closing bracket, is shown in place of its mark."""
_NEVER_FITS = 10**9

_CONTROL = re.compile(r"\x1b\[[0-9;?]*[a-zA-Z]|[\x00-\x08\x0b-\x1f\x7f\x85\u2028\u2029]")
_PART = re.compile(
    rf".{{40,{LONGEST_LINE}}}?(?:[.!?;] |[。！？；])|.{{1,{LONGEST_LINE}}}$"
    rf"|.{{80,{LONGEST_LINE}}}\s|.{{1,{LONGEST_LINE}}}"
)
_ROW = re.compile(r"(?: *(\d+)(?:: |:$|→|\t))?([-+] )?(\s*)(.*)")
_TOKEN = re.compile(r"[\w@][\w./@-]{4,}", re.ASCII)
_FILE = re.compile(r"(?:[^/]+/)?[^/]*[a-zA-Z_]\w*\.[a-z]{1,5}$")
_NAME = re.compile(r"\w*(?:[a-zA-Z0-9]_[a-zA-Z0-9]|[a-z][A-Z])\w*")
_BETWEEN_COMMANDS = re.compile(r"&&|\|\|?|;|2>&1| \w+=\S*$")
SHELLS = ("bash ", "pwsh ")
LONGEST_TOKEN = 200


@define(eq=False)
class Line:
    item: int
    """The index of its item."""
    row: int
    """Its row in the item. The parts of a long line share one, and a call's title has -1."""
    text: str
    content: str
    """The text without its margin, to know a repeat by."""
    terms: frozenset[str]
    """The names, files and commands in it."""
    cost: int
    number: str = ""
    """Its number in the file that a tool read it from."""
    worth: float = 0


@lru_cache(maxsize=20_000)
def _terms_of_token(token: str) -> tuple[str, ...]:
    file = _FILE.search(token.rstrip(".")) if "." in token else None
    names = [name for name in _NAME.findall(token) if sum(map(str.isdigit, name)) < 4]
    return (file[0], *names) if file else tuple(names)


def terms_of(text: str) -> frozenset[str]:
    tokens = (token for token in _TOKEN.findall(text) if len(token) <= LONGEST_TOKEN)
    return frozenset(term for token in tokens for term in _terms_of_token(token))


def _relative(text: str, cwd: str | None) -> str:
    return text.replace(f"{cwd}/", "") if cwd and len(cwd) > 1 else text


def title_of(at: int, call: Item, cwd: str | None) -> Line:
    text = _relative(_CONTROL.sub("", call.title), cwd)
    parts = _BETWEEN_COMMANDS.split(text.partition(" ")[2]) if text.startswith(SHELLS) else []
    commands = {f"$ {part}" for part in map(str.strip, parts) if " " in part}
    return Line(at, -1, text, text, terms_of(text) | commands, size(text) + 11)


def _rows(text: str) -> list[str | None]:
    """`None` stands for a middle that is too large to look at."""
    rows: list[str | None] = [*text.split("\n")]
    if len(text) <= MOST_CHARACTERS and len(rows) <= MOST_LINES:
        return rows
    half, rows_at_each_end = min(MOST_CHARACTERS, len(text)) // 2, MOST_LINES // 2
    start, end = text[:half].split("\n"), text[-half:].split("\n")
    return [*start[:rows_at_each_end], None, *end[-rows_at_each_end:]]


def lines_of(at: int, item: Item, cwd: str | None, exact: bool) -> Iterator[Line]:
    """Unless they are to be `exact`, lines lose their indentation and blank ones go."""
    text = _CONTROL.sub("", item.text).rstrip("\n")
    if not text.strip():
        return
    for row, whole in enumerate(_rows(_relative(text, cwd) if item.kind == "result" else text)):
        if whole is None:
            yield Line(at, row, GAP, GAP, frozenset(), _NEVER_FITS)
            continue
        found = _ROW.match(whole)
        assert found
        number, sign, indentation, content = found.groups("")
        content = content if exact else content.rstrip()
        if number and item.kind != "result":
            number, sign, indentation, content = "", "", "", whole.strip()
        if not content and not exact:
            continue
        shown = sign + indentation * exact + content
        if len(shown) <= (LONGEST_PROSE if item.kind == "assistant" else LONGEST_LINE):
            yield Line(at, row, shown, content, terms_of(content), size(shown) + 3, number)
            continue
        for part in _PART.findall(shown):
            yield Line(at, row, part, part, terms_of(part), size(part) + 2, number)


def excerpt(lines: Sequence[Line], chosen: Container[Line]) -> tuple[list[str], bool]:
    """The chosen ones among an item's lines, with a mark where each stops, and whether that is all.

    A line keeps its number only after a cut, where the number is the mark.
    """
    indexes = [index for index, line in enumerate(lines) if line in chosen]
    if not indexes:
        return [], not lines
    rows: list[str] = []
    whole, done, row = True, 0, -1
    for index in [*indexes, len(lines)]:
        gap = lines[done:index]
        cut = len(gap) > BRIDGED_BYTES or sum(line.cost for line in gap) > BRIDGED_BYTES
        whole &= not cut
        for line in lines[index if cut else done : index + 1]:
            if line.row == row:
                rows[-1] += f"{GAP} {line.text}" if cut else line.text
            elif line.number and (cut or not rows):
                rows.append(f"{line.number}: {line.text}")
            else:
                if cut and rows:
                    rows[-1] += f" {GAP}"
                rows.append(line.text)
            cut, row = False, line.row
        if cut:
            rows[-1] += f" {GAP}"
        done = index + 1
    return rows, whole
