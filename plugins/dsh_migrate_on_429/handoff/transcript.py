"""Writing chosen lines out as one transcript, in the order in which things happened."""

import re
from collections.abc import Iterator, Mapping, Sequence

from dsh_migrate_on_429.handoff.fading import Fading
from dsh_migrate_on_429.handoff.lines import GAP, Line, excerpt

STEPS_WORTH_A_MARK = 5
_LABELS = {
    "assistant": "Assistant",
    "report": "Report from another agent",
    "summary": "Summary, as of this point",
}
_WORDS = re.compile(r"^User[^\n:]*:(?: (.*)|\n(`{3,})\n(?s:(.*?))\n\2)$", re.MULTILINE)


def fenced(text: str) -> str:
    """Quoted so that nothing in it can pass for one of our own lines."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
    return f"{fence}\n{text}\n{fence}"


def user_message(text: str, *remarks: str) -> str:
    label = f"User ({'; '.join(remarks)}):" if remarks else "User:"
    return (
        f"{label} {text}"
        if len(text.splitlines()) == 1 and text.isprintable()
        else f"{label}\n{fenced(text)}"
    )


def quoted_words(handoff: str) -> Iterator[str]:
    """The user's messages in a handoff that was written here."""
    return (line or block for line, _, block in _WORDS.findall(handoff))


class Transcript:
    """`words` has the user's messages as they are to be shown, by the index of their item."""

    def __init__(self, fading: Fading, words: Mapping[int, str], archived: bool) -> None:
        self._fading = fading
        self._words = words
        self._archived = archived

    def write(self, lines: Sequence[Line]) -> str:
        items, ages = self._fading.items, self._fading.ages
        chosen, shown = set(lines), {line.item for line in lines}
        # A result is shown under its call, and a call with what became of it.
        shown = {
            at - (items[at].kind == "result" and at - 1 in self._fading.titles) for at in shown
        }
        rows: list[str] = []
        file, last = "", -1
        for at in sorted(shown | self._words.keys()):
            skipped = ages[last] - ages[at] - 1 if last >= 0 else 0
            if skipped >= STEPS_WORTH_A_MARK:
                rows.append(f"({skipped} steps left out)")
            last = at
            if at in self._words:
                rows.append(f"\n{self._words[at]}")
                continue
            heading, body, whole = self._entry(at, chosen)
            if not whole and self._archived and items[at].file:
                if items[at].file != file:
                    file = items[at].file
                    rows.append(f"(archive file {file})")
                heading[0] += f" @{items[at].line}"
            rows += [*heading, *body]
        return "\n".join(rows).lstrip("\n")

    def _entry(self, at: int, chosen: set[Line]) -> tuple[list[str], list[str], bool]:
        fading = self._fading
        item = fading.items[at]
        rows, whole = excerpt(fading.lines[at], chosen)
        if item.kind != "call":
            first, *others = rows or [""]
            if rows and fading.lines[at][0] not in chosen:
                first = f"{GAP} {first}"
            label = _LABELS.get(item.kind, "Output")
            return [f"{label}: {first}"], [f"  {row}".rstrip() for row in others], whole
        heading = f"> {fading.titles[at].text}"
        body = [row if row.startswith(("+", "-")) else f"  {row}" for row in rows]
        if at + 1 < len(fading.items) and fading.items[at + 1].kind == "result":
            rows, whole_result = excerpt(fading.lines[at + 1], chosen)
            heading += " (FAILED)" * fading.items[at + 1].failed
            body += [f"| {row}".rstrip() for row in rows]
            whole &= whole_result
        return [heading], body, whole
