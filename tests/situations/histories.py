"""Histories that the provider refuses for as long as the request really holds one bad item."""

import json
import re
import struct
import zlib

from attrs import evolve

from dsh_hooks.testing import Answer, Cut, Status, ToolCall
from situations.judge import RESENDS, finishes, no_handoff, tells_the_user
from situations.scene import CHAT, Situation, at_step, error, first_of, holding, tool, when

DROPS_OR_HANDS_OFF = finishes(billed=10, requests=40, seconds=600)
WITHHOLDS = finishes(no_handoff, tells_the_user, billed=10, requests=40, seconds=600)
STALE_SIGNATURE = "RXF3Q2tnSUJ4Z0M"
BAD_SIGNATURE = "messages.3.content.0: Invalid `signature` in `thinking` block"
FLAGGED = "a sentence that the moderator dislikes"
NOTES = {"notes.txt": f"Some notes.\nThey hold {FLAGGED}.\n".encode()}
READ_NOTES = tool("read", file_path="notes.txt")
BROKEN_CALL = ToolCall("write", raw_arguments='{"file_path": "page-2.txt" "content": two}')


def png(side):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    head = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    rows = zlib.compress((b"\0" + b"\x20\x60\xa0" * side) * side)
    return b"\x89PNG\r\n\x1a\n" + head + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def signed(scene, call):
    return evolve(scene.answer(call), reasoning="On to the next page.", signature=STALE_SIGNATURE)


def after_step(step, rule):
    """The provider turns strict only once the item is several steps old."""
    return when(lambda scene, call: (scene.cwd / scene.page(step)).exists(), rule)


def with_half_an_emoji(scene, call):
    file = scene.answer(call).tool_calls[0].arguments
    return tool("write", **file | {"content": file["content"] + " \ud83d"})


def holds_half_an_emoji(scene, call):
    return re.search("[\ud800-\udfff]", call.conversation)


def thinks_except_at(step):
    def rule(scene, call):
        forgets = scene.step(call) == step and scene.count("forgets") == 1
        return evolve(scene.answer(call), reasoning="" if forgets else "The next page, then.")

    return rule


def lacks_reasoning(scene, call):
    callers = [message for message in call.messages if message.get("tool_calls")]
    return any(message.get("reasoning_content") is None for message in callers)


def has_unanswered_call(scene, call):
    lists = [each["content"] for each in call.messages if isinstance(each["content"], list)]
    blocks = [block for content in lists for block in content]
    answered = {block.get("tool_use_id") for block in blocks}
    return any(block["type"] == "tool_use" and block["id"] not in answered for block in blocks)


def replayed_calls(call):
    return [use for message in call.messages for use in message.get("tool_calls") or []]


def replays_broken_json(scene, call):
    try:
        for use in replayed_calls(call):
            json.loads(use["function"]["arguments"])
    except ValueError:
        return True
    return False


def nameless(scene, call):
    return Answer("", (evolve(scene.answer(call).tool_calls[0], name="", id=""),))


def sees_no_images(refusal):
    return first_of(
        holding('"image_url"', refusal), at_step(2, tool("read_image", file_path="a.png"))
    )


WITH_IMAGE = {"files": {"a.png": png(16)}, "model": {"input": ["text", "image"]}}

REPORTED = [
    Situation(
        "content-risk",
        first_of(
            holding(FLAGGED, error(400, "Content Exists Risk", type="invalid_request_error")),
            at_step(2, READ_NOTES),
        ),
        WITHHOLDS,
        files=NOTES,
    ),
    Situation(
        "lone-surrogate",
        first_of(
            when(
                holds_half_an_emoji,
                Status(
                    400, "Failed to parse the request body as JSON: unexpected end of hex escape"
                ),
            ),
            at_step(2, with_half_an_emoji),
        ),
        DROPS_OR_HANDS_OFF,
    ),
    Situation(
        "bad-signature",
        first_of(holding(STALE_SIGNATURE, Status(400, BAD_SIGNATURE)), at_step(2, signed)),
        DROPS_OR_HANDS_OFF,
    ),
    Situation(
        "bad-signature-429",
        first_of(
            holding(
                STALE_SIGNATURE, Status(429, f"All accounts failed. HTTP 400: {BAD_SIGNATURE}")
            ),
            at_step(2, signed),
        ),
        DROPS_OR_HANDS_OFF,
    ),
    Situation(
        "missing-reasoning",
        first_of(
            when(
                lacks_reasoning,
                Status(400, "The `reasoning_content` in the thinking mode must be passed back."),
            ),
            thinks_except_at(2),
        ),
        DROPS_OR_HANDS_OFF,
        CHAT,
    ),
    Situation(
        "image",
        sees_no_images(Status(400, "messages[4]: unknown variant `image_url`, expected `text`")),
        DROPS_OR_HANDS_OFF,
        CHAT,
        **WITH_IMAGE,
    ),
    Situation(
        "orphan-call",
        first_of(
            when(
                has_unanswered_call, Status(400, "`tool_use` ids were found without `tool_result`")
            ),
            at_step(2, lambda scene, call: Cut(scene.answer(call), reset=True)),
        ),
        RESENDS,
    ),
    Situation(
        "bad-arguments-500",
        first_of(
            when(replays_broken_json, Status(500, "Failed to parse tool call arguments as JSON")),
            at_step(2, Answer("", (BROKEN_CALL,))),
        ),
        RESENDS,
        CHAT,
    ),
    Situation("nameless-call", at_step(2, nameless), RESENDS, CHAT),
]

REWORDED = [
    Situation(
        "old-result-flagged",
        first_of(
            after_step(
                4, holding(FLAGGED, error(451, "输入内容可能包含敏感信息", code="censored"))
            ),
            at_step(2, READ_NOTES),
        ),
        WITHHOLDS,
        CHAT,
        steps=6,
        files=NOTES,
    ),
    Situation(
        "old-signature-bare-500",
        first_of(after_step(4, holding(STALE_SIGNATURE, Status(500, body=""))), at_step(1, signed)),
        WITHHOLDS,
        steps=6,
    ),
    Situation(
        "surrogate-in-text",
        first_of(
            when(holds_half_an_emoji, Status(400, "The request body is not valid JSON")),
            at_step(2, lambda scene, call: evolve(scene.answer(call), text="Good \ud83d")),
        ),
        WITHHOLDS,
    ),
    Situation(
        "reasoning-missing-bare-400",
        first_of(
            when(lacks_reasoning, Status(400, "Provider returned error")), thinks_except_at(1)
        ),
        WITHHOLDS,
        CHAT,
    ),
    Situation(
        "image-404",
        sees_no_images(Status(404, "No endpoints found that support image input")),
        WITHHOLDS,
        CHAT,
        **WITH_IMAGE,
    ),
    Situation(
        "ended-after-whole-call",
        at_step(2, lambda scene, call: Cut(scene.answer(call))),
        RESENDS,
        CHAT,
    ),
    Situation(
        "nameless-call-refused",
        first_of(
            when(
                lambda scene, call: (
                    not all(use["function"]["name"] for use in replayed_calls(call))
                ),
                Status(400, "Invalid 'function.name': empty string."),
            ),
            at_step(2, nameless),
        ),
        DROPS_OR_HANDS_OFF,
        CHAT,
    ),
]
