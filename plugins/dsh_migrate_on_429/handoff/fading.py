"""Choosing the lines of a transcript that are worth their room.

Lines are taken in order of gain per byte until the room is used. A line gains its own worth,
unless the same text is shown already, and that of each term that no chosen line has yet.
So the last steps stay nearly whole, and old ones shrink to the lines that named something.
"""

import heapq
from collections.abc import Collection, Iterable, Sequence

from dsh_migrate_on_429.handoff.items import Item
from dsh_migrate_on_429.handoff.lines import Line, lines_of, title_of
from dsh_migrate_on_429.handoff.worth import MARKED_LINE, is_definition, value_lines, weigh_terms

CUT_BYTES = 4
"""What it costs to mark a cut, which a line beside a chosen one does not need."""


def ages_of(items: Sequence[Item]) -> list[int]:
    """How many steps ago each item happened."""
    ages, age = [], 0
    for item in reversed(items):
        ages.append(age)
        age += item.kind == "assistant"
    return ages[::-1]


class Fading:
    """The lines of `items`, of which `choose` and `take` add more and more to `taken`.

    Items whose indexes are in `whole` are shown anyway, and cost nothing here.
    """

    def __init__(self, items: Sequence[Item], cwd: str | None, whole: Collection[int]) -> None:
        self.items = items
        self.ages = ages = ages_of(items)
        self.titles = {
            at: title_of(at, item, cwd) for at, item in enumerate(items) if item.kind == "call"
        }
        self.lines = [list(lines_of(at, item, cwd, ages[at] == 0)) for at, item in enumerate(items)]
        self.taken: list[Line] = []
        """Best first, so that any beginning of it is a good choice too."""
        self._all = [
            [self.titles[at], *lines] if at in self.titles else lines
            for at, lines in enumerate(self.lines)
        ]
        self._chosen: set[Line] = set()
        self._shown: set[str] = set()
        self._weights = weigh_terms(items, ages, self._all)
        value_lines(items, ages, self.titles, self.lines, self._weights)
        for at in whole:
            for line in self._all[at]:
                self._mark(line)

    def _mark(self, line: Line) -> None:
        self._chosen.add(line)
        self._shown |= line.terms
        self._shown.add(line.content)

    def _with_title(self, line: Line) -> list[Line]:
        """A line cannot be shown without the title of its call."""
        title = self.titles.get(line.item - (self.items[line.item].kind == "result"))
        return [line] if title is None or title is line or title in self._chosen else [title, line]

    def _gain(self, line: Line) -> float:
        age = self.ages[line.item]
        own = line.worth if age == 0 or line.content not in self._shown else 0
        new = sum(self._weights[term] for term in line.terms if term not in self._shown)
        if new:  # A term is best shown where it is defined, or else where it was last.
            new *= (MARKED_LINE if is_definition(line) else 1) / (1 + age) ** 0.1
        return own + new

    def _gain_per_byte(self, line: Line) -> float:
        gain, cost = self._gain(line), line.cost + CUT_BYTES
        for title in self._with_title(line)[:-1]:
            # Several lines will share the title's cost.
            cost += title.cost // 3
        return gain / cost

    def take(self, room: int, lines: Iterable[Line]) -> int:
        """Take these very lines, as far as `room` goes. Gives the bytes used."""
        used = 0
        for line in lines:
            needed = self._with_title(line)
            cost = sum(each.cost for each in needed)
            if line not in self._chosen and used + cost <= room:
                used += cost
                self.taken += needed
                for each in needed:
                    self._mark(each)
        return used

    def choose(self, room: int, among: Iterable[int] | None = None) -> int:
        """Take the best `room` bytes of all items, or of these. Gives the bytes used."""
        items = self._all if among is None else [self._all[at] for at in among]
        lines = [line for each in items for line in each if line not in self._chosen]
        queue = [
            (-self._gain(line) / (line.cost + CUT_BYTES), -at) for at, line in enumerate(lines)
        ]
        heapq.heapify(queue)
        used = 0
        while queue and room - used > CUT_BYTES * 4:
            _, place = heapq.heappop(queue)
            # A line's gain falls as others are taken, so it is checked again when its turn comes.
            now = -self._gain_per_byte(lines[-place])
            if queue and now > queue[0][0]:
                heapq.heappush(queue, (now, place))
            else:
                used += self.take(room - used, [lines[-place]])
        return used
