"""The parts of a transcript that a successor needs however old they are."""

import re
from collections.abc import Iterator, Sequence

from dsh_migrate_on_429.handoff.fading import Fading
from dsh_migrate_on_429.handoff.items import UNKNOWN_OUTCOME, Item

BRIEFS_SHARE = 1 / 4
REPLY_SHARE = 1 / 16
QUESTIONS_SHARE = 1 / 20
SUMMARY_SHARE = 1 / 10
UNKNOWN_SHARE = 1 / 10
STEPS_TO_FETCH = 4
"""What a message names is fetched within so many steps."""
SHORT_MESSAGE = 300
SHORT_BRIEF = 1500

_NAME = re.compile(r"\w[\w./-]*[./-]\w+|\w*\d\w*|[A-Z]{4,}", re.ASCII)
_SENTENCE = re.compile(r"(?:\b[A-Za-z][a-z']{0,20},? ){5,}|[\u4e00-\u9fff]{6,}")


def _prose_share(text: str) -> float:
    sample = text[:6000]
    return sum(map(len, _SENTENCE.findall(sample))) / max(len(sample), 1)


def briefs(items: Sequence[Item], ages: Sequence[int]) -> list[int]:
    """The results in which a task arrived, such as a ticket that the user named."""
    found: list[int] = []
    task_names: list[str] = []
    names: list[str] = []
    asked_at, vague, opening = 0, False, True
    for at, item in enumerate(items):
        opening &= item.kind != "assistant"
        if item.kind == "user":
            names = [name for name in _NAME.findall(item.text[:2000]) if len(name) > 1][:30]
            task_names += names * opening
            asked_at, vague = ages[at], opening and len(item.text) < SHORT_MESSAGE
        elif (
            item.kind == "result"
            and at
            and not item.failed
            and items[at - 1].text[:1] not in ("+", "-")
        ):
            soon = asked_at - ages[at] <= STEPS_TO_FETCH
            named = any(name in items[at - 1].title for name in (names if soon else task_names))
            small = named and soon and len(item.text) < SHORT_BRIEF
            if small or ((named or (soon and vague)) and _prose_share(item.text) > 0.12):
                found.append(at)
    return found


def replies(items: Sequence[Item]) -> Iterator[int]:
    """What the assistant said last before each of the user's messages, newest first."""
    waiting = False
    for at in reversed(range(len(items))):
        if items[at].kind == "user":
            waiting = True
        elif waiting and items[at].kind == "assistant" and items[at].text.strip():
            waiting = False
            yield at


def pin(fading: Fading, room: int) -> int:
    """Choose these parts before all others, each within its share. Gives the bytes used."""
    items = fading.items
    unknown = [at for at, item in enumerate(items) if item.text == UNKNOWN_OUTCOME]
    used = fading.choose(int(room * UNKNOWN_SHARE), unknown[-10:])

    answered = list(replies(items))
    questions = int(room * QUESTIONS_SHARE)
    left = questions
    for at in answered:
        asking = [line for line in fading.lines[at][-6:] if "?" in line.text or "？" in line.text]
        left -= fading.take(left, asking[-1:] or fading.lines[at][-1:] * (at in answered[:3]))
    used += questions - left + fading.choose(int(room * REPLY_SHARE), answered[:1])

    found, left = briefs(items, fading.ages), int(room * BRIEFS_SHARE)
    # The first is the task as a whole, and the last is the part that is being worked on.
    for at in dict.fromkeys([*found[:1], *found[-1:], *found[1:3]]):
        spent = fading.choose(left, [at])
        used, left = used + spent, left - spent

    summaries = [at for at, item in enumerate(items) if item.kind == "summary"]
    return used + fading.choose(int(room * SUMMARY_SHARE), summaries[-1:])
