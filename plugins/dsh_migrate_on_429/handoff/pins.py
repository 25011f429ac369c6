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
MESSAGES_TO_HALVE = 8
SHORT_MESSAGE = 300
SHORT_BRIEF = 1500
PROSE = 0.12
"""Text is prose if this much of it is in runs of plain words."""

_NAME = re.compile(r"\b(?:\w++(?:[./-]\w++)+|[a-zA-Z]*\d\d\w*|[A-Z]{4,})", re.ASCII)
_SOURCE_FILE = re.compile(r"\.(?:py|[jt]sx?|mjs|exs?|go|rs|java|kt|rb|php|cs|cpp|[ch]|swift|css)\b")
_SENTENCE = re.compile(r"(?:\b[A-Za-z][a-z']{0,20},? ){5,}|[\u4e00-\u9fff]{6,}")


def _prose_share(text: str) -> float:
    sample = text[:6000]
    return sum(map(len, _SENTENCE.findall(sample))) / max(len(sample), 1)


def briefs(fading: Fading) -> list[int]:
    """The results in which a task arrived, such as a ticket that the user named.

    They are prose or short, and their call uses a name from the user's message. A task that
    names nothing, such as "do the next ticket", has the first prose that it leads to.
    """
    items, ages = fading.items, fading.ages
    found: list[int] = []
    task_names: list[str] = []
    names: list[str] = []
    unnamed: list[int] = []
    asked_at, opening = 0, True
    for at, item in enumerate(items):
        opening &= item.kind != "assistant"
        if item.kind == "user":
            names, asked_at = _NAME.findall(item.text[:SHORT_BRIEF])[:30], ages[at]
            task_names += names * opening
        elif item.kind == "result" and at - 1 in fading.titles and not item.failed:
            title, soon = fading.titles[at - 1].text, asked_at - ages[at] <= STEPS_TO_FETCH
            if items[at - 1].text.startswith(("+ ", "- ")) or _SOURCE_FILE.search(title):
                continue
            if any(name in title for name in (names if soon else task_names)):
                short = ages[0] - ages[at] <= STEPS_TO_FETCH and len(item.text) < SHORT_BRIEF
                found += [at] * (
                    short or (len(item.text) > SHORT_MESSAGE and _prose_share(item.text) > PROSE)
                )
            elif ages[0] - ages[at] <= STEPS_TO_FETCH and _prose_share(item.text) > 2 * PROSE:
                unnamed.append(at)
    vague = sum(len(item.text) for item in items[:2] if item.kind == "user") < SHORT_MESSAGE
    return found or unnamed[:2] * vague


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

    found, left = briefs(fading), int(room * BRIEFS_SHARE)
    # The first is the task as a whole, and the last is the part that is being worked on.
    for at in dict.fromkeys([*found[:1], *found[-1:], *found[1:3]]):
        # The more the user has said since, the more their own words are the task.
        messages = sum(item.kind == "user" for item in items[at:])
        share = max(SHORT_BRIEF, left * MESSAGES_TO_HALVE // (MESSAGES_TO_HALVE + messages))
        spent = fading.choose(min(left, share), [at])
        used, left = used + spent, left - spent

    summaries = [at for at, item in enumerate(items) if item.kind == "summary"]
    return used + fading.choose(int(room * SUMMARY_SHARE), summaries[-1:])
