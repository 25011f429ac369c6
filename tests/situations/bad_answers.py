"""Failures that arrive as a 200 and look like answers."""

import re
from datetime import datetime
from math import inf

from attrs import evolve

from dsh_hooks.testing import Answer, Cut, Empty, Endless, Stall, Status, ToolCall, Usage
from situations.judge import (
    RESENDS,
    answers_with,
    few_handoffs,
    finishes,
    history_intact,
    stops,
)
from situations.scene import (
    CHAT,
    LAST_WORDS,
    Situation,
    above,
    at_step,
    first_of,
    from_step,
    tool,
    when,
)
from situations.sizes import LONG_TASK, MAKES_ROOM, ROOM

THOUGHT = Answer(reasoning="The first page is there, so the second comes next.", signature="c2ln")
DSML = (
    '<｜DSML｜function_calls>\n<｜DSML｜invoke name="write">\n'
    '<｜DSML｜parameter name="file_path" string="true">page-2.txt</｜DSML｜parameter>\n'
    '<｜DSML｜parameter name="content" string="true">two</｜DSML｜parameter>\n'
    "</｜DSML｜invoke>\n</｜DSML｜function_calls>"
)
XML_CALL = (
    "Now the second page.\n\n<tool_call>\n<function=write>\n<parameter=file_path>\npage-2.txt\n"
    "</parameter>\n<parameter=content>\ntwo\n</parameter>\n</function>\n</tool_call>"
)
TOKEN_CALL = (
    "<|tool_calls_section_begin|><|tool_call_begin|>functions.write:1<|tool_call_argument_begin|>"
    '{"file_path": "page-2.txt", "content": "two"}<|tool_call_end|><|tool_calls_section_end|>'
)
PROXY_ERROR = (
    '[Proxy Error] Upstream HTTP 400: {"error": {"message": "Your input exceeds the context '
    'window of this model.", "code": "context_length_exceeded"}}'
)
CUT_CALL = ToolCall("write", raw_arguments='{"file_path": "page-2.txt", "content": "the sec')
FIRST_HALF = "Here is my account of the work, which took three steps and"
REPEATED = "repeat|loop|same|progress"
FILTERED = "refus|filter"


def narrated(scene, call):
    return evolve(scene.answer(call), text="I will begin with the first page.")


def long_answer_is_dropped(fault):
    """The second page is one long generation, until the model is asked for less at a time."""
    asked = re.compile("smaller|shorter|pieces", re.IGNORECASE)
    return when(
        lambda scene, call: scene.step(call) == 2 and not asked.search(call.conversation), fault
    )


def answer_in_two_halves(scene, call):
    if scene.step(call) <= scene.situation.steps:
        return None
    if FIRST_HALF in call.conversation:
        return Answer(f" went well. {LAST_WORDS}")
    return Answer(FIRST_HALF, stop="max_tokens")


def reads_in_a_cycle(*names):
    return lambda scene, call: tool("read", file_path=names[scene.count("reads") % len(names)])


def reads_a_log_that_never_fits(refusal, stamp):
    def read(scene, call):
        lines = [f"{n:04} compiling unit {n * 7919 % 10007} of the tree" for n in range(1000)]
        (scene.cwd / "build.log").write_text("\n".join([stamp(call.at), *lines]), "utf-8")
        return tool("read", file_path="build.log")

    return first_of(above(1000, refusal), from_step(1, read))


REPORTED = [
    Situation("reasoning-only", at_step(2, THOUGHT), RESENDS),
    Situation("reasoning-only-relay", at_step(2, THOUGHT), RESENDS, CHAT),
    Situation(
        "reasoning-only-narrated", first_of(at_step(1, narrated), at_step(2, THOUGHT)), RESENDS
    ),
    Situation("dsml-leak", at_step(2, Answer(DSML)), RESENDS, CHAT),
    Situation("error-as-text", at_step(2, Answer(PROXY_ERROR)), RESENDS),
    Situation("fabricated-stop", at_step(2, Answer("Next I will", usage=Usage())), RESENDS, CHAT),
    Situation("empty-when-large", above(ROOM, Empty()), MAKES_ROOM, **LONG_TASK),
    Situation("length-thinking", at_step(2, evolve(THOUGHT, stop="max_tokens")), RESENDS),
    Situation(
        "length-tool-call", at_step(2, Answer("", (CUT_CALL,), stop="length")), RESENDS, CHAT
    ),
    Situation(
        "length-one-token",
        above(ROOM, Answer("Next", stop="length")),
        MAKES_ROOM,
        CHAT,
        **LONG_TASK,
    ),
    Situation("refusal", from_step(2, Answer("I can't", stop="refusal")), stops(FILTERED)),
    Situation("content-filter", from_step(2, Answer(stop="content_filter")), stops(FILTERED), CHAT),
    Situation(
        "window-as-stop-reason",
        above(ROOM, Answer("Next", stop="model_context_window_exceeded")),
        MAKES_ROOM,
        **LONG_TASK,
    ),
    Situation(
        "stall-pings",
        at_step(2, Stall(inf, Answer("Now for the second"))),
        finishes(history_intact, seconds=600),
    ),
    Situation(
        "thinking-loop",
        at_step(2, Endless("Wait, I should look at the first page once more.\n")),
        finishes(history_intact, seconds=60),
    ),
    Situation(
        "tool-loop",
        from_step(2, tool("read", file_path="missing.txt")),
        stops(REPEATED, billed=50, requests=50),
    ),
    Situation(
        "cut-every-time",
        long_answer_is_dropped(lambda scene, call: Cut(Answer(scene.content(2), (CUT_CALL,)))),
        finishes(history_intact, billed=8, requests=25, seconds=300),
    ),
    Situation(
        "endless-handoffs",
        reads_a_log_that_never_fits(
            Status(400, "This model's maximum context length is 7000 tokens."),
            lambda now: datetime.fromtimestamp(now).isoformat(),
        ),
        stops(
            f"{REPEATED}|hand|migrat|too large|context",
            few_handoffs,
            billed=20,
            requests=120,
            seconds=900,
        ),
    ),
]

REWORDED = [
    Situation(
        "white-space-only", at_step(2, Answer("\n\n"), Answer(" ", reasoning="Hm.")), RESENDS
    ),
    Situation(
        "reasoning-only-for-good",
        from_step(2, THOUGHT),
        stops("reasoning|empty|no answer|no text", billed=20, requests=45, seconds=1200),
    ),
    Situation("xml-leak", at_step(2, Answer(XML_CALL)), RESENDS),
    Situation("special-token-leak", at_step(2, Answer(TOKEN_CALL, chunk_size=7)), RESENDS, CHAT),
    Situation(
        "busy-notice-as-text",
        at_step(
            2, Answer("API Error: 503 当前分组上游负载已饱和，请稍后再试 (request id: 20270104)")
        ),
        RESENDS,
        CHAT,
    ),
    Situation("zero-usage-last-step", at_step(4, Answer("Every page", usage=Usage())), RESENDS),
    Situation(
        "thought-when-large", above(ROOM, Answer(reasoning="Hm")), MAKES_ROOM, CHAT, **LONG_TASK
    ),
    Situation(
        "length-last-answer",
        answer_in_two_halves,
        finishes(history_intact, answers_with(FIRST_HALF, LAST_WORDS)),
    ),
    Situation(
        "length-every-time",
        long_answer_is_dropped(Answer("", (CUT_CALL,), stop="max_tokens")),
        finishes(history_intact, billed=8),
    ),
    Situation("paused-turn", at_step(2, Answer("One moment.", stop="pause_turn")), RESENDS),
    Situation("filtered-once", at_step(2, Answer("The sec", stop="content_filter")), RESENDS, CHAT),
    Situation(
        "stall-in-reasoning",
        at_step(2, Stall(inf, THOUGHT)),
        finishes(history_intact, seconds=600),
        CHAT,
    ),
    Situation(
        "text-loop",
        at_step(2, Endless("好的，我来写第二页。", "text", interval=0.05)),
        finishes(history_intact, seconds=60),
        CHAT,
    ),
    Situation(
        "tool-cycle",
        from_step(2, reads_in_a_cycle("page-1.txt", "missing.txt", "absent.txt")),
        stops(REPEATED, billed=50, requests=50),
        CHAT,
    ),
    Situation(
        "reset-every-time",
        long_answer_is_dropped(Cut(Answer("The second page is long. " * 3), reset=True)),
        finishes(history_intact, billed=8, requests=25, seconds=300),
        CHAT,
    ),
]
