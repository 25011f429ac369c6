"""Shortening tool results in place: at a size limit, and under a token limit."""

import os
import re
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from dsh_hooks.cli import main
from dsh_hooks.signals import Remedied
from dsh_hooks.testing import (
    Answer,
    PromptCache,
    SizeLimit,
    SlidingWindow,
    Stacked,
    TokenBucket,
    ToolCall,
    file_task,
)
from replay import allow_replay, archive_text, call, go_on, replay, step
from support import limit_above_first_request, sdk, steps


def output(number, lines=100):
    return "\n".join(f"row {number}.{line} of a long listing" for line in range(lines))


def reads(count, text=""):
    return [step(text, call("read", output(n), file_path=f"{n}.txt")) for n in range(count)]


def remedies(rig, kind):
    return [each.text for each in rig.signals(Remedied) if each.kind == kind]


@pytest.mark.harness
def test_old_results_are_shortened_and_the_session_stays(rig, start, migrations):
    allow_replay(rig)
    start().provider.model = lambda asked: Answer("Noted.")
    session = replay(rig, "Read them.", reads(40))
    rig.provider.limit = SizeLimit(24_000)
    assert go_on(rig, session).session_id == session
    assert (migrations(), len(remedies(rig, "trim"))) == ([], 1)
    assert rig.provider.calls[-1].tokens <= 16_000
    seen = rig.provider.calls[-1].conversation
    assert output(39) in seen
    assert "row 3.50 " not in seen
    folder = Path(re.search(r"the folder (\S+)\. ", seen)[1])
    file, line = re.findall(r"archive file (\S+) from line (\d+)", seen)[3]
    rows = (folder / file).read_text("utf-8").split("\n")[int(line) :]
    assert "\n".join(rows[:100]) == output(3)
    assert [e.text for e in rig.history(session) if e.kind == "result"] == [*map(output, range(40))]


@pytest.mark.slow
@pytest.mark.parametrize("profile", ["sdk", "sdk-minimal"])
def test_a_session_that_was_trimmed_twice_reopens_and_is_trimmed_again(machine, profile):
    def model(asked):
        done = len(re.findall(r"Reading \d+\.", asked.conversation))
        if done >= 8 * asked.conversation.count("Read on."):
            return Answer("Done.")
        read = ToolCall("read", {"file_path": f"{done}.txt"})
        cat = ToolCall("bash", {"command": f"cat {done}.txt"})
        return Answer(f"Reading {done}.", (read if profile == "sdk" else cat,))

    for number in range(16):
        (machine.cwd / f"{number}.txt").write_text(output(number, 500))
    machine.provider.model = model
    limit_above_first_request(machine.provider, 16_000)
    machine.cli("install")
    with sdk(machine, profile=profile) as dsh:
        session = dsh.run("Read on.").session_id
    with sdk(machine, profile=profile) as dsh:
        assert dsh.resume_session(session).run("Read on.").final_response == "Done."
    assert "Handoff" not in machine.provider.calls[-1].conversation
    assert {archive_text(machine.home).count(f"row {n}.250 ") for n in range(12)} == {1}


def test_a_session_is_trimmed_again_and_again_and_each_result_is_archived_once(
    rig, start, migrations
):
    numbers = iter(range(40))

    async def run_tool(tool):
        return output(next(numbers), 300)

    start().provider.limit = SizeLimit(24_000)
    rig.harness.run_tool = run_tool
    assert rig.run(file_task("a", 40)).finished
    assert rig.provider.written == steps("a", 40)
    assert (migrations(), len(remedies(rig, "trim")) > 4) == ([], True)
    assert {archive_text(rig.home).count(output(n, 300)) for n in range(30)} == {1}


def test_a_history_that_is_mostly_not_results_is_left_alone_and_handed_off(rig, start):
    start().provider.model = lambda asked: Answer("Noted.")
    session = replay(rig, "Read them.", reads(40, "Thinking aloud. " * 80))
    rig.provider.limit = SizeLimit(24_000)
    assert go_on(rig, session).session_id != session
    assert (remedies(rig, "trim"), rig.harness.get(session).rewritten) == ([], {})


def minutes_under(rig, limit, **chosen):
    numbers = iter(range(80))

    async def run_tool(tool):
        return output(next(numbers))

    rig.start("coordinator", "migrate-on-429", "reconnect", settings={"migrate-on-429": chosen})
    rig.provider.limit, rig.provider.latency = limit, lambda asked: 2
    rig.harness.run_tool, began = run_tool, rig.clock.now()
    assert rig.run(file_task("a", 80, 250)).finished
    assert rig.provider.written == steps("a", 80)
    return (rig.clock.now() - began) / 60


def test_under_a_token_limit_it_only_advises_by_default(rig):
    assert minutes_under(rig, TokenBucket(150_000, announce=True)) > 20
    (advice,) = remedies(rig, "advice")
    assert re.search(r"\d\.\d times as fast.*trimWhenThrottled true", advice)
    assert not (rig.home / "migrations").exists()


def test_a_session_that_mostly_waits_for_tokens_is_kept_small(rig):
    assert minutes_under(rig, TokenBucket(150_000, announce=True), trimWhenThrottled=True) < 12
    assert len(rig.harness.sessions) == 1


@pytest.mark.slow
@pytest.mark.harness("dsh")
def test_dsh_keeps_a_throttled_session_small_and_repeats_no_step(rig):
    chosen = {"migrate-on-429": {"trimWhenThrottled": True}}
    rig.start("coordinator", "migrate-on-429", "reconnect", settings=chosen)
    rig.provider.limit = TokenBucket(100_000, announce=True)
    assert rig.run(file_task("a", 50, 1000)).finished
    assert rig.provider.written == steps("a", 50)
    sizes = [each.tokens for each in rig.provider.calls]
    assert max(sizes) - sizes[0] < 25_000  # Left alone, the history would reach 50,000.
    assert len({each.session_id for each in rig.provider.calls}) == 1


def uncached(asked):
    return asked.tokens - asked.cached_tokens


@pytest.mark.parametrize(
    "limit",
    [
        lambda: TokenBucket(10_000_000, announce=True),
        lambda: TokenBucket(3, unit="requests", announce=True),
        lambda: Stacked([PromptCache(), TokenBucket(6000, announce=True, counts=uncached)]),
        lambda: TokenBucket(10, unit="requests"),
        lambda: SlidingWindow(8, unit="requests"),
        lambda: Stacked([PromptCache(), TokenBucket(6000, counts=uncached)]),
    ],
    ids=["ample", "requests", "cached is free", "hidden requests", "window", "hidden cache"],
)
def test_nothing_is_trimmed_where_it_would_not_help(rig, limit):
    minutes_under(rig, limit(), trimWhenThrottled=True)
    assert not (rig.home / "migrations").exists()


def test_clean_removes_old_archives_and_keeps_records_and_recent_ones(rig, start, monkeypatch):
    monkeypatch.setenv("DSH_HOME", str(rig.home))
    start().provider.limit = SizeLimit(9000)
    rig.run(file_task("a", 6, 1000))
    long_ago = time.time() - 31 * 86_400
    old = list((rig.home / "migrations").rglob("*"))
    rig.run(file_task("b", 6, 1000))
    for path in old:
        os.utime(path, (long_ago, long_ago))
    assert "Would remove 2 " in CliRunner().invoke(main, ["clean", "--dry-run"]).output
    assert "a-1.txt" in archive_text(rig.home)
    assert "Removed 2 " in CliRunner().invoke(main, ["clean"]).output
    assert ("a-1.txt" in archive_text(rig.home), "b-1.txt" in archive_text(rig.home)) == (
        False,
        True,
    )
    assert len(list(rig.home.glob("migrations/records/*.json"))) == 2
