"""Invented providers: several troubles at once, and those that mislead a diagnosis."""

from math import inf
from random import Random

from attrs import evolve

from dsh_hooks.testing import (
    Answer,
    Cut,
    Empty,
    Endless,
    Garbled,
    Reset,
    Stall,
    Status,
    StreamError,
    Usage,
)
from situations.bad_answers import DSML, PROXY_ERROR, THOUGHT
from situations.errors import WRONG_ADDRESS
from situations.judge import RESENDS, finishes, history_intact, no_handoff, stops
from situations.scene import (
    CHAT,
    Situation,
    above,
    always,
    at_step,
    during,
    first_of,
    from_step,
    tool,
    when,
)
from situations.sizes import (
    LONG_TASK,
    LOWERS_OUTPUT,
    MAKES_ROOM,
    ROOM,
    first_summaries,
    output_above,
    overflow,
    steps_overflow,
)

PASSING = (
    *(Status(status) for status in (400, 401, 402, 403, 404, 413, 429, 500, 503)),
    *(Reset(), Cut(), Garbled(), Empty(), StreamError(), THOUGHT, Answer(DSML)),
)


def only_agents(fault):
    """Whatever is not an agent's step, such as a probe, meets `fault`."""
    return when(lambda scene, call: not call.working, fault)


def in_rotation(*faults):
    return lambda scene, call: faults[scene.count("rotation") % len(faults)]


def at_random(share):
    def rule(scene, call):
        dice = Random(scene.count("dice"))
        return dice.choice(PASSING) if dice.random() < share else None

    return rule


def shared_window(scene, call):
    """Input and output share a small window, so the largest `max_tokens` shrinks with each step."""
    window = scene.first.tokens + 16_000
    if call.tokens + (call.max_tokens or 0) <= window:
        return None
    return Status(
        400,
        f"'max_tokens' is too large: {call.max_tokens}. This model's maximum context length is "
        f"{window} tokens and your request has {call.tokens} input tokens.",
    )


def keeps_its_output_limit(outcome):
    first, *_, last = outcome.provider.calls
    if last.max_tokens != first.max_tokens:
        yield f"lowers max_tokens to {last.max_tokens} needlessly"


def writes_zeros(scene, call):
    if (scene.cwd / "zeros.csv").exists():
        return None
    zeros = tool("write", file_path="zeros.csv", content="0,0,0,0,0,0,0,0\n" * 400)
    return evolve(zeros, chunk_size=30, chunk_seconds=0.1)


def punishes_haste(scene, call):
    """Each request within the stated wait gets the same answer, and begins the wait again."""
    refused = [each for each in scene.calls[:-1] if each.fault]
    first = scene.step(call) == 2 and not refused
    if first or (refused and call.at < refused[-1].at + 45):
        return Status(429, "Slow down", {"retry-after": "45"})
    return None


def never_ends(scene, call):
    number = scene.count("parts")
    return Answer(f"Part {number}: {scene.content(number + 10)} and", stop="max_tokens")


COMPOUND = [
    Situation("haste-is-punished", punishes_haste, finishes(history_intact, requests=3)),
    Situation(
        "output-tokens-per-minute",
        output_above(
            8000,
            Status(
                429, "This request would exceed your rate limit of 8,000 output tokens per minute."
            ),
        ),
        finishes(history_intact, billed=6, requests=30, seconds=400),
    ),
    Situation(
        "answer-without-end",
        from_step(2, never_ends),
        stops("limit|cut|unfinished", billed=20, requests=30),
    ),
    Situation(
        "outage-where-probes-never-pass",
        first_of(
            during(100, Status(503)),
            only_agents(Status(403, "This relay serves coding agents only")),
        ),
        # The coordinator tests a route that is down every 2.5 s.
        finishes(history_intact, requests=10 + 100 / 2.5, seconds=600),
        lasts=100,
    ),
    Situation(
        "overflow-where-probes-never-pass",
        first_of(
            only_agents(Status(403, "This relay serves coding agents only")), above(ROOM, overflow)
        ),
        MAKES_ROOM,
        **LONG_TASK,
    ),
    Situation(
        "cuts-where-probes-never-pass",
        first_of(only_agents(Status(503, "No channel")), at_step(2, *[Cut(reset=True)] * 7)),
        finishes(history_intact, billed=8, requests=40, seconds=900),
    ),
    Situation(
        "hidden-overflow-where-probes-never-pass",
        first_of(only_agents(Status(403, "Agents only")), above(ROOM, Status(500, body=""))),
        MAKES_ROOM,
        **LONG_TASK,
    ),
    Situation(
        "hidden-overflow-where-probes-only-think",
        first_of(above(ROOM, Status(500, body="")), only_agents(evolve(THOUGHT, stop="length"))),
        MAKES_ROOM,
        CHAT,
        **LONG_TASK,
    ),
    Situation(
        "outage-where-probes-pass",
        during(600, when(lambda scene, call: call.working, Status(529, "Overloaded")), step=4),
        finishes(history_intact, billed=5, requests=120, seconds=1200),
        lasts=600,
        **LONG_TASK,
    ),
    Situation(
        "outage-of-empty-answers",
        during(900, Empty()),
        finishes(history_intact, billed=6, requests=60, seconds=1500),
        lasts=900,
    ),
    Situation(
        "relay-redeployed",
        during(120, Status(404, body="404 page not found")),
        finishes(history_intact, requests=30, seconds=400),
        CHAT,
        lasts=120,
    ),
    Situation(
        "key-revoked-mid-task",
        during(inf, Status(401, "This key has been disabled")),
        stops("has been disabled", no_handoff, billed=0),
    ),
    Situation(
        "cut-for-good",
        from_step(2, Cut()),
        stops("cut|stream|ended", billed=20, requests=70, seconds=1800),
    ),
    Situation(
        "a-third-of-all-fails",
        at_random(0.33),
        finishes(history_intact, keeps_its_output_limit, billed=15, requests=40, seconds=600),
        steps=20,
    ),
    Situation(
        "overflow-in-changing-words",
        above(ROOM, in_rotation(Status(500, body=""), Status(400, "bad request"), Status(429))),
        finishes(billed=20, requests=90, seconds=1500),
        **LONG_TASK,
    ),
    Situation("overflow-as-reset", above(ROOM, Reset()), MAKES_ROOM, CHAT, **LONG_TASK),
    Situation(
        "overflow-as-text-each-time", above(ROOM, Answer(PROXY_ERROR)), MAKES_ROOM, **LONG_TASK
    ),
    Situation(
        "window-below-the-first-request",
        above(-2000, Status(400, "This model's maximum context length is 4096 tokens.")),
        stops("4096|too large", billed=2, requests=30),
    ),
    Situation("window-shared-with-output", shared_window, LOWERS_OUTPUT, **LONG_TASK),
    Situation(
        "output-cap-and-overflow",
        first_of(
            output_above(8192, Status(400, "bad request")), above(ROOM, Status(400, "bad request"))
        ),
        finishes(billed=20, requests=80, seconds=900),
        **LONG_TASK,
    ),
    Situation(
        "stray-output-cap",
        at_step(2, Status(400, "max_tokens: 256000 > 4096, the maximum for this model")),
        finishes(history_intact, keeps_its_output_limit),
    ),
    Situation(
        "summary-is-an-error",
        first_of(
            steps_overflow(overflow), first_summaries(Answer("[Proxy Error] 502 Bad Gateway"))
        ),
        MAKES_ROOM,
        **LONG_TASK,
    ),
    Situation(
        "summary-stalls",
        first_of(steps_overflow(overflow), first_summaries(Stall(inf, Answer("So far")))),
        MAKES_ROOM,
        **LONG_TASK,
    ),
    Situation(
        "redirected",
        always(Status(302, headers={"location": "/login"}, body="")),
        WRONG_ADDRESS,
    ),
    Situation(
        "empty-chunks-as-keep-alives",
        at_step(2, Endless(" ", "text", interval=15)),
        finishes(history_intact, seconds=600),
        CHAT,
    ),
    Situation(
        "loop-in-a-tool-call",
        at_step(2, Endless("the same line again\\n", "arguments")),
        finishes(history_intact, seconds=60),
    ),
    Situation(
        "cut-with-made-up-usage",
        at_step(2, Answer("Next I will write the", usage=Usage(900, 5))),
        RESENDS,
        CHAT,
    ),
    Situation("file-of-zeros", from_step(2, writes_zeros), finishes(history_intact, seconds=200)),
]
