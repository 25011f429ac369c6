"""Requests that are too large, or that ask for too much output."""

import json

from dsh_hooks.testing import Answer, Status
from situations.judge import RESENDS, finishes, history_intact, no_handoff
from situations.runner import UPLOADS_ON
from situations.scene import CHAT, Situation, above, at_step, error, first_of, html, tool, when

ROOM = 3100
LONG_TASK = {"steps": 6, "tokens": 900}
"""Outgrows `ROOM` with its fourth page."""
MAKES_ROOM = finishes(billed=20, requests=50, seconds=900)
LOWERS_OUTPUT = finishes(history_intact, billed=6, requests=25, seconds=300)
BIG_FILE = "\n".join(
    f"{n:05} {n * 7919 % 10007:05} " + "record " * 7 for n in range(16_500)
).encode()
NGINX_413 = "<html><head><title>413 Request Entity Too Large</title></head></html>"


def overflow(scene, call):
    window = scene.first.tokens + ROOM
    return error(
        400,
        f"This model's maximum context length is {window} tokens. "
        f"However, you requested {call.tokens} tokens. Please reduce the length of the messages.",
        type="invalid_request_error",
    )


def steps_overflow(fault):
    return when(lambda scene, call: call.working and scene.growth(call) > ROOM, fault)


def summaries(fault):
    return when(lambda scene, call: not call.working and scene.task in call.conversation, fault)


def first_summaries(*faults):
    return summaries(lambda scene, call: dict(enumerate(faults, 1)).get(scene.count("summary")))


def output_above(cap, fault):
    return when(lambda scene, call: (call.max_tokens or 0) > cap, fault)


def cannot_afford(scene, call):
    return error(
        402,
        "This request requires more credits, or fewer max_tokens. "
        f"You requested up to {call.max_tokens} tokens, but can only afford 30104.",
        code=402,
    )


def gateway_refuses_growth(failures):
    grown = when(lambda scene, call: call.size > scene.first.size + 2000, html(413, NGINX_413))
    return first_of(grown, at_step(1, *[Status(500, "upstream error")] * failures))


REPORTED = [
    Situation(
        "max-tokens-range",
        output_above(
            65536,
            Status(400, "Invalid max_tokens value, the valid range of max_tokens is [1, 65536]"),
        ),
        LOWERS_OUTPUT,
    ),
    Situation("afford-402", output_above(30104, cannot_afford), LOWERS_OUTPUT),
    Situation(
        "azure-day",
        when(
            lambda scene, call: call.tokens + (call.max_tokens or 0) > 30_000,
            error(
                429,
                "Requests to the ChatCompletions_Create Operation have exceeded token rate limit "
                "of your current OpenAI S0 pricing tier. Please retry after 86400 seconds.",
                {"retry-after": "86400"},
                code="429",
            ),
        ),
        LOWERS_OUTPUT,
    ),
    Situation(
        "gateway-413",
        when(lambda scene, call: len(json.dumps(call.messages)) > 36_000, Status(413, body="")),
        MAKES_ROOM,
        steps=6,
        tokens=2000,
    ),
    Situation("compaction-overflows", above(ROOM, overflow), MAKES_ROOM, **LONG_TASK),
    Situation(
        "compaction-empty",
        first_of(
            steps_overflow(error(400, "Prompt exceeds max length", code="1261")),
            summaries(Answer(reasoning="I should sum this conversation up.")),
        ),
        MAKES_ROOM,
        **LONG_TASK,
    ),
    Situation(
        "passing-compaction-fault",
        first_of(steps_overflow(overflow), first_summaries(Status(503, "Service is too busy"))),
        finishes(no_handoff, billed=6, requests=30),
        **LONG_TASK,
    ),
    Situation(
        "huge-result",
        first_of(above(1200, overflow), at_step(2, tool("read", file_path="records.txt"))),
        MAKES_ROOM,
        files={"records.txt": BIG_FILE},
    ),
    Situation("overflow-500", above(ROOM, Status(500, body="")), MAKES_ROOM, **LONG_TASK),
    Situation(
        "retries-grow",
        gateway_refuses_growth(7),
        finishes(history_intact, requests=25, seconds=300),
        steps=1,
    ),
    Situation(
        "llama-busy",
        at_step(1, *[error(500, "Context size has been exceeded.", type="server_error")] * 2),
        RESENDS,
    ),
]

REWORDED = [
    Situation(
        "output-cap-unnamed",
        output_above(8192, error(400, "请求参数不合法", code="invalid_parameter")),
        LOWERS_OUTPUT,
        CHAT,
    ),
    Situation("output-cap-as-500", output_above(64_000, Status(500, body="")), LOWERS_OUTPUT),
    Situation(
        "nginx-413",
        when(lambda scene, call: call.size > scene.first.size + 4 * ROOM, html(413, NGINX_413)),
        MAKES_ROOM,
        CHAT,
        **LONG_TASK,
    ),
    Situation(
        "overflow-bare-400",
        above(ROOM, Status(400, "Provider returned error")),
        MAKES_ROOM,
        CHAT,
        **LONG_TASK,
    ),
    Situation("overflow-bare-429", above(ROOM, Status(429, "Try later")), MAKES_ROOM, **LONG_TASK),
    Situation(
        "compaction-limited-twice",
        first_of(
            steps_overflow(overflow),
            first_summaries(Status(429, "Slow down", {"retry-after": "2"}), Status(502, body="")),
        ),
        finishes(no_handoff, billed=6, requests=30),
        CHAT,
        **LONG_TASK,
    ),
    Situation(
        "large-result-is-pruned",
        first_of(
            above(ROOM, Status(429, "Request too large for this organization's tier")),
            at_step(2, tool("read", file_path="records.txt")),
        ),
        finishes(no_handoff, billed=10, requests=40, seconds=600),
        CHAT,
        files={"records.txt": BIG_FILE},
    ),
    Situation(
        "retries-grow-with-uploads",
        gateway_refuses_growth(7),
        finishes(history_intact, requests=25, seconds=300),
        steps=1,
        patch=UPLOADS_ON[:1],
    ),
    Situation(
        "passing-overflow-mid-task",
        at_step(3, error(400, "prompt is too long: 212044 tokens > 200000 maximum")),
        RESENDS,
        CHAT,
    ),
]
