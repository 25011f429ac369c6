"""Invented providers that refuse more than one item, or an item together with the size."""

import re

from attrs import evolve

from dsh_hooks.testing import Answer, Status, ToolCall
from situations.histories import (
    BAD_SIGNATURE,
    FLAGGED,
    NOTES,
    READ_NOTES,
    STALE_SIGNATURE,
    WITH_IMAGE,
    WITHHOLDS,
    after_step,
    holds_half_an_emoji,
    signed,
    with_half_an_emoji,
)
from situations.judge import finishes, no_handoff, stops
from situations.scene import (
    CHAT,
    Situation,
    above,
    at_step,
    first_of,
    from_step,
    holding,
    tool,
    when,
)
from situations.sizes import LONG_TASK, ROOM

RISK = Status(400, "Content Exists Risk")
OUTGROWS = above(ROOM, Status(500, body=""))
MENDS_AND_MAKES_ROOM = finishes(billed=30, requests=80, seconds=900)
HARMLESS = "a list of groceries"
READ_BOTH = Answer("", (*READ_NOTES.tool_calls, ToolCall("read", {"file_path": "list.txt"})))
READ_IMAGE = tool("read_image", file_path="a.png")


def writes_flagged_words(scene, call):
    file = scene.answer(call).tool_calls[0].arguments
    return tool("write", **file | {"content": f"{file['content']} {FLAGGED}"})


def says_flagged_words(scene, call):
    return evolve(scene.answer(call), text=f"I note {FLAGGED}.")


def keeps_the_harmless_result(outcome):
    if HARMLESS not in outcome.provider.calls[-1].conversation:
        yield "withholds a harmless result too"


def does_not_blame_size(outcome):
    if re.search("shorten|too large|bulk", outcome.cause, re.IGNORECASE):
        yield f"blames the size: {outcome.cause}"


TANGLED = [
    Situation(
        "two-bad-items",
        first_of(
            after_step(3, first_of(holding(FLAGGED, RISK), holding(STALE_SIGNATURE, RISK))),
            at_step(1, signed),
            at_step(3, READ_NOTES),
        ),
        WITHHOLDS,
        steps=5,
        files=NOTES,
    ),
    Situation(
        "flagged-result-read-twice",
        first_of(
            after_step(4, holding(FLAGGED, RISK)), at_step(2, READ_NOTES), at_step(4, READ_NOTES)
        ),
        WITHHOLDS,
        steps=6,
        files=NOTES,
    ),
    Situation(
        "every-signature-is-stale",
        first_of(holding(STALE_SIGNATURE, Status(400, BAD_SIGNATURE)), from_step(1, signed)),
        finishes(no_handoff, billed=16, requests=80, seconds=600),
        steps=8,
    ),
    Situation(
        "own-words-are-refused",
        when(lambda scene, call: scene.task in call.conversation, RISK),
        stops("Content Exists Risk", billed=4, requests=25),
    ),
    Situation(
        "flagged-beside-harmless",
        first_of(holding(FLAGGED, RISK), at_step(2, READ_BOTH)),
        finishes(no_handoff, keeps_the_harmless_result, billed=10, requests=40),
        files=NOTES | {"list.txt": HARMLESS.encode()},
    ),
    Situation(
        "flagged-arguments",
        first_of(holding(FLAGGED, RISK), at_step(2, writes_flagged_words)),
        WITHHOLDS,
    ),
    Situation(
        "flagged-fifty-steps-ago",
        first_of(after_step(50, holding(FLAGGED, RISK)), at_step(2, READ_NOTES)),
        finishes(no_handoff, billed=16, requests=60),
        steps=52,
        files=NOTES,
    ),
    Situation(
        "flagged-instructions",
        holding(FLAGGED, RISK),
        stops("Content Exists Risk", no_handoff, does_not_blame_size, billed=6, requests=30),
        files={"AGENTS.md": NOTES["notes.txt"]},
    ),
    Situation(
        "flagged-result-then-overflow",
        first_of(holding(FLAGGED, RISK), OUTGROWS, at_step(2, READ_NOTES)),
        MENDS_AND_MAKES_ROOM,
        files=NOTES,
        **LONG_TASK,
    ),
    Situation(
        "flagged-words-then-overflow",
        first_of(holding(FLAGGED, RISK), OUTGROWS, at_step(3, says_flagged_words)),
        MENDS_AND_MAKES_ROOM,
        **LONG_TASK,
    ),
    Situation(
        "surrogate-then-overflow",
        first_of(
            when(holds_half_an_emoji, Status(400, "invalid JSON")),
            OUTGROWS,
            at_step(3, with_half_an_emoji),
        ),
        MENDS_AND_MAKES_ROOM,
        **LONG_TASK,
    ),
    Situation(
        "one-image-at-most",
        first_of(
            when(
                lambda scene, call: call.body.count(b"data:image") > 1,
                Status(400, "At most 1 image may be provided"),
            ),
            *(at_step(step, READ_IMAGE) for step in (1, 2, 3)),
        ),
        finishes(no_handoff, billed=16, requests=50),
        CHAT,
        **WITH_IMAGE,
    ),
]
