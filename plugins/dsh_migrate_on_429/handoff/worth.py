"""What a line, or a term in it, is worth to whoever goes on with the work.

Worth is relative: only the order matters. The numbers are round, and were chosen by replaying
real transcripts and by reading the handoffs; tests/benchmarks/bench_needs.py scores a change.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from dsh_migrate_on_429.handoff.items import Item
from dsh_migrate_on_429.handoff.lines import Line

WORTH_OF_A_BYTE = {"prose": 2.5, "call": 1.0, "source": 1.5, "output": 0.3}
"""By what it is part of: what an agent said, a call's body, a file's text, or other output."""
STEPS_TO_HALVE = {"prose": 5, "call": 2.5, "source": 2.5, "output": 2.5}
HEAT_OF_A_MENTION = {"prose": 1.0, "call": 1.0, "source": 0.35, "output": 0.1}
"""A term that the agent has used is far likelier to come up again than one it has only seen."""
TERM = 110
COMMAND = 220
TITLE = 200
VERDICT = 60
"""For a command's last line, and the first of a closing reply, which tend to say how it went."""
VERDICT_STEPS_TO_HALVE = 20
SEARCH_DISCOUNT = 3
CLOSING_VERDICT = 6
NARRATION_VERDICT = 1
CLOSING_REPLY = 2
MARKED_LINE = 1.5
ERROR_LINE = 4
DISCARDED_LINE = 0.3
LONGEST_USEFUL_LINE = 120
USUAL_LINES = 20

_SHOWS_SOURCE = re.compile(
    r"(?:read|grep|glob|str_replace_editor)\b|[^|]*\b(?:cat|sed -n|nl|head|grep|rg|diff|show)\b"
)
_ERROR = re.compile(r"(?i:\b(?:error|failed|failures?|fatal|panic)\b)|\wError\b|错误|失败")
_DEFINITION = re.compile(r"(?:def\w*|class|func\w*|fn|pub|export|interface|type|import|from|#+) ")
_RULE = re.compile(r"(?i:\b(?:must|never|do not|don't|only|always|keep)\b)|不要|不得|必须|禁止")
_SAYS_SOMETHING = re.compile(r"(?!<).*\w\w")
_ENCODED = re.compile(r"[\w+/=-]{70}", re.ASCII)


def _fade(age: int, steps_to_halve: float) -> float:
    return 1 / (1 + age / (2.4 * steps_to_halve)) ** 2


def _nature(items: Sequence[Item], at: int) -> str:
    match items[at].kind:
        case "call":
            return "call"
        case "result":
            return "source" if _SHOWS_SOURCE.match(items[at - 1].title) else "output"
    return "prose"


def is_definition(line: Line) -> bool:
    return bool(_DEFINITION.match(line.content))


def weigh_terms(
    items: Sequence[Item], ages: Sequence[int], lines: Sequence[Sequence[Line]]
) -> dict[str, float]:
    """A term is worth more the more often, and the more lately, it came up."""
    heat: dict[str, float] = defaultdict(float)
    for at, item in enumerate(items):
        terms = {term for line in lines[at] for term in line.terms}
        share = HEAT_OF_A_MENTION[_nature(items, at)] / (1 + ages[at] / 12) ** 0.8
        if item.kind == "result":
            share /= (1 + len(terms) / USUAL_LINES) ** 0.35
        looks_only = item.kind == "call" and _SHOWS_SOURCE.match(item.title)
        for term in terms:
            # A search is seldom run twice, unlike a build or a test.
            heat[term] += share / SEARCH_DISCOUNT if looks_only and term.startswith("$") else share
    return {
        term: (COMMAND if term.startswith("$") else TERM) * min(each, 3) ** 0.6
        for term, each in heat.items()
    }


def _file_heat(title: Line, weights: Mapping[str, float]) -> float:
    """The text of a file that keeps coming up is what the next edit will need."""
    files = (term for term in title.terms if "." in term and not term.startswith("$"))
    return 1 + 1.5 * (max(map(weights.__getitem__, files), default=0) / TERM) ** 2


def _emphasis(line: Line, nature: str) -> float:
    content = line.content
    if len(content) < 4 or (len(content) > 70 and _ENCODED.search(content)):
        return 0
    if nature == "call" and line.text.startswith(("- ", "(")):
        return DISCARDED_LINE
    if nature == "output" and _ERROR.search(content):
        return ERROR_LINE
    return MARKED_LINE if is_definition(line) or _RULE.search(content) else 1


def value_lines(
    items: Sequence[Item],
    ages: Sequence[int],
    titles: Mapping[int, Line],
    lines: Sequence[Sequence[Line]],
    weights: Mapping[str, float],
) -> None:
    """Set each line's own worth, which is apart from that of its terms."""
    for at, title in titles.items():
        title.worth = TITLE * _fade(ages[at], STEPS_TO_HALVE["prose"])
    for at, own in enumerate(lines):
        nature, age = _nature(items, at), ages[at]
        rate = WORTH_OF_A_BYTE[nature] * _fade(age, STEPS_TO_HALVE[nature])
        ends_turn = at + 1 == len(items) or items[at + 1].kind != "call"
        if nature == "prose":
            rate *= (CLOSING_REPLY if ends_turn else 1) / max(len(own), 1) ** 0.5
        else:
            rate /= (1 + len(own) / USUAL_LINES) ** 0.35
            if title_line := titles.get(at - (nature != "call")):
                rate *= _file_heat(title_line, weights)
        for index, line in enumerate(own):
            near_an_end = 1 + 2 / (1 + min(index, len(own) - 1 - index))
            length = min(line.cost, LONGEST_USEFUL_LINE)
            line.worth = rate * near_an_end * _emphasis(line, nature) * length
        if nature == "output" and (
            last := [e for e in own[-3:] if _SAYS_SOMETHING.match(e.content)]
        ):
            last[-1].worth += VERDICT * _fade(age, VERDICT_STEPS_TO_HALVE)
        elif nature == "prose" and own:
            own[0].worth += (
                VERDICT
                * _fade(age, VERDICT_STEPS_TO_HALVE)
                * (CLOSING_VERDICT if ends_turn else NARRATION_VERDICT)
            )
