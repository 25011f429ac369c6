"""Choosing the lines of a transcript that are worth their room.

Each line gets a worth, and lines are taken in order of worth per byte until the room is used.

- The text itself is worth more the newer it is, and more if it is an error, a definition or
  one of an item's ends. A line that is shown already is worth nothing a second time.
- A line is also worth the *terms* (names, paths and commands) that no chosen line has yet.
  A term counts for more the more often and the more lately it came up, above all from the agent.

So the last steps stay nearly whole, and old ones shrink to the lines that named something.
"""

import heapq
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from attrs import define

from dsh_migrate_on_429.handoff.items import Item, size

LONGEST_LINE = 300
"""A longer line is chosen from in parts."""
MOST_LINES = 2000
"""Of a longer item, only the ends are chosen from."""
GAP = "…"
BRIDGED_BYTES = 12
FRESH_STEPS = 2
"""So many of the last steps keep their indentation and their repeated lines."""

P = {
    "assistant": 1.5,
    "call": 1.0,
    "result": 1.0,
    "removed": 0.3,
    "report": 1.5,
    "summary": 1.5,
    "half": 2.0,
    "power": 1.3,
    "sizepow": 0.35,
    "sizeref": 20,
    "ends": 2.0,
    "error": 2.0,
    "defin": 1.5,
    "term": 60.0,
    "thalf": 8.0,
    "tpow": 0.8,
    "tres": 0.25,
    "tsat": 0.6,
    "cmd": 2.0,
    "path": 1.0,
    "title": 2.0,
    "hot": 0.5,
    "closing": 4.0,
    "prose": 0.3,
    "place": 0.1,
    "edited": 1.5,
}

_CONTROL = re.compile(r"\x1b\[[0-9;?]*[a-zA-Z]|[\x00-\x08\x0b-\x1f\x7f]")
_PART = re.compile(
    rf".{{1,{LONGEST_LINE}}}$|.{{80,{LONGEST_LINE}}}[.;,。；，]\s?(?!\w)|.{{80,{LONGEST_LINE}}}\s|.{{1,{LONGEST_LINE}}}"
)
_MARGIN = re.compile(r"(\d+: |[-+] )?\s*")
_TOKEN = re.compile(r"[\w@][\w./@-]{4,}", re.ASCII)
_FILE = re.compile(r"(?:[^/]+/)?[^/]*\w\.[a-z]{1,5}$")
_NAME = re.compile(r"\w*(?:[a-zA-Z0-9]_[a-zA-Z0-9]|[a-z][A-Z])\w*")
_BETWEEN_COMMANDS = re.compile(r"&&|\|\|?|;|2>&1")
_ERROR = re.compile(
    r"(?i:\b(?:error|failed|failures?|fatal|panic|traceback)\b)|\wError\b|错误|失败"
)
_DEFINITION = re.compile(r"(?:def\w*|class|func\w*|fn|pub|export|interface|type|import|from|#+) ")


@define(eq=False)
class Line:
    item: int
    """The index of its item."""
    number: int
    """Its line in the item. The parts of a long line share one."""
    text: str
    cost: int
    content: str
    """The text without its margin, to know a repeat by."""
    terms: frozenset[str]
    worth: float = 0
    chosen: bool = False


def ages_of(items: Sequence[Item]) -> list[int]:
    """How many steps ago each item happened."""
    ages, age = [], 0
    for item in reversed(items):
        ages.append(age)
        age += item.kind == "assistant"
    return ages[::-1]


class Fading:
    """The lines of `items`, of which `choose` marks more and more as chosen.

    Items whose indexes are in `whole` are shown anyway, and cost nothing here.
    """

    def __init__(self, items: Sequence[Item], cwd: str | None, whole: Collection[int]) -> None:
        self.items = items
        self.ages = ages_of(items)
        self._prefix = cwd.rstrip("/") + "/" if cwd and len(cwd) > 1 else "\0"
        self._terms_of_tokens: dict[str, tuple[str, ...]] = {}
        self._shown: set[str] = set()
        self._open: set[int] = set()
        self.taken: list[Line] = []
        self.titles = {
            at: self._title(at, item) for at, item in enumerate(items) if item.kind == "call"
        }
        self.lines = [list(self._split(at, item)) for at, item in enumerate(items)]
        self._weights = self._weigh_terms()
        for at in range(len(items)):
            self._value(at)
        for at in whole:
            for line in self._with_title(at):
                self._mark(line)

    def relative(self, text: str) -> str:
        return text.replace(self._prefix, "")

    def _with_title(self, at: int) -> list[Line]:
        return [self.titles[at], *self.lines[at]] if at in self.titles else self.lines[at]

    def _terms(self, text: str) -> Iterator[str]:
        for token in _TOKEN.findall(text):
            if token not in self._terms_of_tokens:
                file = _FILE.search(token[-120:].rstrip(".")) if "." in token else None
                found = _NAME.findall(token[:120])
                self._terms_of_tokens[token] = (*found, file[0]) if file else tuple(found)
            yield from self._terms_of_tokens[token]

    def _title(self, at: int, item: Item) -> Line:
        text = self.relative(_CONTROL.sub("", item.title))
        commands = (part.strip() for part in _BETWEEN_COMMANDS.split(text.partition(" ")[2]))
        terms = {
            *self._terms(text),
            *(
                f"$ {each}"
                for each in commands
                if " " in each and item.title.startswith(("bash", "pwsh"))
            ),
        }
        return Line(at, -1, text, size(text) + 11, text, frozenset(terms))

    def _split(self, at: int, item: Item) -> Iterator[Line]:
        text = _CONTROL.sub("", item.text).rstrip()
        rows = list(enumerate((self.relative(text) if item.kind == "result" else text).split("\n")))
        if len(rows) > MOST_LINES:
            del rows[MOST_LINES // 2 : -MOST_LINES // 2]
        for number, row in rows:
            margin = _MARGIN.match(row)
            assert margin
            content = row[margin.end() :].rstrip()
            if not content and (not text or self.ages[at] >= FRESH_STEPS):
                continue
            if self.ages[at] >= FRESH_STEPS:
                row = (margin[1] or "") + content
            if len(row) <= LONGEST_LINE:
                yield Line(at, number, row, size(row) + 3, content, frozenset(self._terms(content)))
                continue
            for part in _PART.findall(row):
                yield Line(at, number, part, size(part) + 3, part, frozenset(self._terms(part)))

    def _weigh_terms(self) -> dict[str, float]:
        heat: dict[str, float] = defaultdict(float)
        for at, item in enumerate(self.items):
            terms = set().union(*(line.terms for line in self._with_title(at)))
            share = (1 + self.ages[at] / P["thalf"]) ** -P["tpow"]
            if item.kind == "result":
                share *= P["tres"] * (1 + len(terms) / 20) ** -P["sizepow"]
            for term in terms:
                heat[term] += share
        return {
            term: P["term"]
            * min(each, 3) ** P["tsat"]
            * (P["cmd"] if term[0] == "$" else P["path"] if "." in term else 1)
            for term, each in heat.items()
        }

    def _value(self, at: int) -> None:
        item, lines, age = self.items[at], self.lines[at], self.ages[at]
        fade = (1 + age / P["half"]) ** -P["power"]
        if at in self.titles:
            self.titles[at].worth = P["title"] * fade * 60
        rate = fade * P.get(item.kind, 1) * (1 + len(lines) / P["sizeref"]) ** -P["sizepow"]
        if item.kind == "assistant" and (
            at + 1 == len(self.items) or self.items[at + 1].kind != "call"
        ):
            rate *= P["closing"]
        for index, line in enumerate(lines):
            from_end = min(index, len(lines) - 1 - index)
            boost = 1 + P["ends"] / (1 + from_end)
            if item.kind == "result" and _ERROR.search(line.content):
                boost *= P["error"]
            elif _DEFINITION.match(line.content):
                boost *= P["defin"]
            if item.kind == "call" and line.text.startswith(("- ", "(")):
                boost *= P["removed"]
            hottest = max((self._weights[term] for term in line.terms), default=0)
            line.worth = rate * boost * min(line.cost, 120) * (1 + P["hot"] * hottest / P["term"])
            if len(line.content) < 4:
                line.worth = 0

    def _needs(self, line: Line) -> list[Line]:
        """The line, and the title of its call if that is not shown yet."""
        title = self.titles.get(line.item - (self.items[line.item].kind == "result"))
        return [line] if title is None or title is line or title.chosen else [title, line]

    def _offer(self, line: Line) -> tuple[float, int]:
        """What choosing a line would gain and cost now."""
        needed = self._needs(line)
        fresh = self.ages[line.item] < FRESH_STEPS
        gain = sum(each.worth for each in needed if fresh or each.content not in self._shown)
        terms = line.terms if len(needed) == 1 else line.terms | needed[0].terms
        gain += (
            sum(self._weights[term] for term in terms - self._shown)
            * (1 + self.ages[line.item]) ** -P["place"]
        )
        return gain, sum(each.cost for each in needed) + (0 if line.item in self._open else 6)

    def _mark(self, line: Line) -> None:
        line.chosen = True
        self._open.add(line.item)
        self._shown |= line.terms
        self._shown.add(line.content)

    def take(self, room: int, lines: Iterable[Line]) -> int:
        """Choose these very lines, as far as `room` goes. Gives the bytes used."""
        used = 0
        for line in lines:
            cost = self._offer(line)[1]
            if not line.chosen and used + cost <= room:
                used += cost
                for each in self._needs(line):
                    self._mark(each)
                    self.taken.append(each)
        return used

    def excerpt(self, at: int, chosen: Collection[Line]) -> tuple[list[str], bool]:
        """An item's chosen lines, with a mark at each cut, and whether that is all of it."""
        rows: list[str] = []
        skipped: list[Line] = []
        whole, number = True, -1
        for line in [*self.lines[at], None]:
            if line is not None and line not in chosen:
                skipped.append(line)
                continue
            if line is None and not rows:
                return [], not skipped
            # A closing bracket takes no more room than the mark that would stand for it.
            if sum(each.cost for each in skipped) > BRIDGED_BYTES:
                rows.append(GAP)
                whole, number, skipped = False, -1, []
            for each in [*skipped, line] if line else skipped:
                if each.number == number:
                    rows[-1] += each.text
                else:
                    rows.append(each.text)
                number = each.number
            skipped = []
        return rows, whole

    def choose(self, room: int, among: Iterable[int] | None = None) -> int:
        """Choose lines worth up to `room` bytes, from all items or these. Gives the bytes used."""
        indexes = range(len(self.items)) if among is None else among
        lines = [line for at in indexes for line in self._with_title(at) if not line.chosen]
        heap = []
        for order, line in enumerate(lines):
            gain, cost = self._offer(line)
            heap.append((-gain / min(cost, line.cost + 20), -order, line))
        heapq.heapify(heap)
        used = 0
        while heap and room - used > 20:
            _, order, line = heapq.heappop(heap)
            if line.chosen:
                continue
            gain, cost = self._offer(line)
            # Offers fall as others are taken, so one is checked again when its turn comes.
            if heap and -gain / cost > heap[0][0] + 1e-9:
                heapq.heappush(heap, (-gain / cost, order, line))
            else:
                used += self.take(room - used, [line])
        return used
