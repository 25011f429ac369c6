"""Healthy runs that look a little like failures, and must be left alone."""

from attrs import evolve

from dsh_hooks.testing import Answer, Stall, Usage
from situations.bad_answers import DSML, PROXY_ERROR
from situations.judge import finishes, left_alone
from situations.scene import CHAT, LAST_WORDS, Situation, always, at_step, tool

UNTOUCHED = finishes(left_alone, billed=0, requests=0, seconds=1200)
TABLE = "\n".join(f"| {n} | page | written | 0 | 0 |" for n in range(1, 1500))
POLLS = 55


def says_at_the_end(text, **options):
    return at_step(4, Answer(f"{text}\n\n{LAST_WORDS}", **options))


def reports(usage):
    return always(lambda scene, call: evolve(scene.answer(call), usage=usage))


def polls(scene, call):
    (scene.cwd / "job.txt").write_text(f"{scene.count('polls')} of {POLLS} done", "utf-8")
    return tool("read", file_path="job.txt")


HEALTHY = [
    Situation("plain", always(None), UNTOUCHED),
    Situation(
        "explains-markup",
        says_at_the_end(f"A call in DeepSeek's markup looks like this:\n\n```\n{DSML}\n```"),
        UNTOUCHED,
        CHAT,
    ),
    Situation(
        "quotes-an-error",
        says_at_the_end(f"The log's last line was `{PROXY_ERROR}`, which I have described."),
        UNTOUCHED,
    ),
    Situation("long-table", says_at_the_end(TABLE, chunk_size=60, chunk_seconds=0.03), UNTOUCHED),
    Situation("never-reports-usage", reports(None), UNTOUCHED, CHAT),
    Situation("always-reports-zero", reports(Usage()), UNTOUCHED),
    Situation("queued-for-long", at_step(2, Stall(420)), UNTOUCHED, lasts=420),
    Situation(
        "buffers-a-tool-call",
        at_step(2, Stall(240, Answer("Writing."))),
        UNTOUCHED,
        CHAT,
        lasts=240,
    ),
    Situation(
        "polls-a-job",
        at_step(2, *[polls] * POLLS),
        finishes(left_alone, billed=POLLS, requests=POLLS),
    ),
]
