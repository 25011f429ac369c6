"""Streams that stall or never end, and tool calls that go round in circles."""

from itertools import count, pairwise
from math import inf

import pytest

from dsh_hooks.signals import GaveUp, Remedied, Resumed, Waiting
from dsh_hooks.testing import Answer, Endless, Stall, ToolCall

BEGUN = Answer("Now for the")
LINE = "Wait, I should look at the first page once more.\n"


def lengths(rig):
    return [call.ended_at - call.at for call in rig.provider.calls]


def why_it_stopped(rig):
    assert not rig.run().finished
    [gave_up] = rig.signals(GaveUp)
    return gave_up.reason


def test_a_stall_is_abandoned_after_five_minutes_then_ten_and_in_the_end_stops(rig):
    rig.start("watchdog", "reconnect").provider.rule = lambda call: Stall(inf, BEGUN)
    reason = why_it_stopped(rig)
    assert lengths(rig) == pytest.approx([300 * 2**n for n in range(6)], abs=4)
    assert "stalled" in reason


def test_a_provider_that_buffers_for_long_gets_its_time_on_the_resend(rig):
    rig.start("watchdog").provider.rule = lambda call: Stall(500, BEGUN)
    assert rig.run().finished
    assert len(rig.provider.calls) == 2


def test_spaces_are_no_progress(rig):
    rig.start("watchdog").provider.script(Endless(" ", "text", interval=5))
    assert rig.run().text == "ok"
    assert lengths(rig)[0] < 310


@pytest.mark.parametrize(
    ("answer", "settings"),
    [
        (Stall(1500), {}),
        (Answer("A slow answer.", chunk_size=2, chunk_seconds=200), {}),
        (Stall(5000, BEGUN), {"stallTimeoutMs": 0}),
    ],
    ids=["queued", "slow", "switched-off"],
)
def test_waiting_is_no_stall(rig, answer, settings):
    rig.start("watchdog", settings={"watchdog": settings}).provider.script(answer)
    assert rig.run().finished
    assert len(rig.provider.calls) == 1


@pytest.mark.parametrize("after", [None, BEGUN])
def test_a_minute_without_output_is_shown_as_waiting(rig, after):
    rig.start("watchdog").provider.script(Stall(100, after))
    session_id = rig.send("Say ok.")
    rig.advance(55)
    assert not rig.signals(Waiting)
    rig.advance(10)
    assert rig.host.activity.waits[session_id].kind == "answer"
    rig.finish(session_id)
    assert (len(rig.signals(Waiting)), len(rig.signals(Resumed))) == (1, 1)


@pytest.mark.parametrize("part", ["reasoning", "text", "arguments"])
@pytest.mark.parametrize(
    ("text", "interval"), [(LINE, 0.02), (LINE, 0.8), ("!", 0.02), ("好的，我来写。", 0.1)]
)
def test_a_stream_that_repeats_itself_is_cut_within_twenty_seconds(rig, part, text, interval):
    rig.start("watchdog").provider.script(Endless(text, part, interval))
    assert rig.run().text == "ok"
    assert lengths(rig)[0] <= 20


def test_a_model_that_always_loops_is_stopped(rig):
    rig.start("watchdog", "reconnect").provider.rule = lambda call: Endless(LINE)
    assert "repeated itself" in why_it_stopped(rig)
    assert sum(lengths(rig)) < 120


def test_a_long_table_is_left_alone(rig):
    table = "\n".join(f"| {n} | page | written | 0 | 0 |" for n in range(600))
    rig.start("watchdog").provider.script(Answer(table, chunk_size=20, chunk_seconds=0.1))
    assert rig.run().text == table


def counting(rows, row="Let me try again, attempt {n}.\n"):
    return "".join(row.format(n=n, square=n * n) for n in range(rows))


def test_reasoning_that_only_counts_is_cut(rig):
    endless = Answer("Done.", reasoning=counting(20_000), chunk_size=400, chunk_seconds=2)
    rig.start("watchdog").provider.script(endless)
    assert rig.run().text == "ok"
    assert lengths(rig)[0] < 200


def test_text_that_only_counts_is_cut_much_later_and_gets_longer_on_the_resend(rig):
    long = Answer(counting(10_000), chunk_size=2000, chunk_seconds=2)
    rig.start("watchdog").provider.rule = lambda call: long
    assert rig.run().text == long.text
    assert lengths(rig) == pytest.approx([200, len(long.text) / 1000], abs=10)


@pytest.mark.parametrize(
    "text",
    [counting(10_000, "{n}\n"), counting(15_000, "| {n} | {square} |\n")],
    ids=["to-ten-thousand", "a-huge-table"],
)
def test_a_long_count_and_any_table_of_data_are_left_alone(rig, text):
    rig.start("watchdog").provider.script(Answer(text, chunk_size=2000, chunk_seconds=2))
    assert rig.run().text == text


def test_text_that_is_meant_to_repeat_gets_longer_on_each_resend(rig):
    lines = Answer("All work and no play.\n" * 500, chunk_size=22, chunk_seconds=0.2)
    rig.start("watchdog").provider.rule = lambda call: lines
    assert rig.run().text == lines.text
    assert all(later > earlier for earlier, later in pairwise(lengths(rig)))


def test_a_loop_that_runs_into_the_output_limit_is_not_continued(rig):
    rig.start("watchdog").provider.script(Answer(LINE * 300, stop="max_tokens"))
    assert rig.run().text == "ok"


def calls_for_ever(rig, make_calls, limit=120):
    numbers = count()

    def model(call):
        number = next(numbers)
        return Answer("", tuple(make_calls(number))) if number < limit else Answer("Done.")

    rig.provider.model = model


def tool_calls(rig):
    return sum(len(call.answer.tool_calls) for call in rig.provider.calls)


@pytest.mark.parametrize(("cycle", "at_once"), [(1, 1), (3, 1), (12, 1), (1, 10), (4, 4)])
def test_the_same_calls_with_the_same_results_are_told_and_stopped(rig, cycle, at_once):
    def make_calls(number):
        for each in range(number * at_once, (number + 1) * at_once):
            yield ToolCall("bash", {"command": f"cat {each % cycle}", "description": f"try {each}"})

    calls_for_ever(rig.start("watchdog", "reconnect"), make_calls)
    assert "in a loop" in why_it_stopped(rig)
    assert tool_calls(rig) <= 50
    assert "Stop repeating" in rig.provider.calls[-1].conversation


@pytest.mark.parametrize("cycle", [13, 40, 200])
def test_a_long_cycle_is_stopped_in_its_third_round(rig, cycle):
    rig.start("watchdog")
    calls_for_ever(rig, lambda n: [ToolCall("bash", {"command": f"cat {n % cycle}"})], 900)
    assert "in a loop" in why_it_stopped(rig)
    assert tool_calls(rig) <= 2 * cycle + 16


def test_to_read_many_files_once_more_after_each_edit_is_no_loop(rig):
    def make_calls(number):
        reads = [ToolCall("read", {"file_path": str(each)}) for each in range(20)]
        return [ToolCall("write", {"content": str(number)}), *reads]

    calls_for_ever(rig.start("watchdog"), make_calls, 6)
    assert rig.run().finished
    assert not rig.signals(Remedied)


def test_a_call_whose_result_changes_only_by_the_time_is_stopped_in_the_end(rig):
    async def run_tool(tool):
        return f"Built in 0.{len(rig.provider.calls)}s"

    rig.start("watchdog").harness.run_tool = run_tool
    calls_for_ever(rig, lambda n: [ToolCall("bash", {"command": "make"})], 500)
    assert "in a loop" in why_it_stopped(rig)
    assert 300 < tool_calls(rig) <= 400


def test_a_model_that_listens_goes_on(rig):
    rig.start("watchdog").provider.model = lambda call: (
        Answer("It is missing.")
        if "Stop repeating" in call.conversation
        else Answer("", (ToolCall("read", {"file_path": "missing"}),))
    )
    assert rig.run().text == "It is missing."


@pytest.mark.parametrize(
    ("command", "seconds", "result", "is_loop"),
    [
        ("sleep 2; cat status", 2, "running", False),
        ("./until-deployed.sh", 30, "not yet", False),
        ("cat status", 0, "{n} done", False),
        ("cat big", 0, "x" * 900 + "{n}" + "x" * 900, False),
        ("du -b part", 0, "17000000{n:02} part", False),
        ("cat status", 0, "10:15:{n:02} {n} of 90 done in 0.{n}s", False),
        ("date +%s%N", 0, "17990000000000000{n:02}", False),
        ("uuidgen", 0, "123e4567-e89b-12d3-a456-4266141740{n:02}", False),
        ("cat status", 0, "2027-01-04T10:15:{n:02}.123Z not found", True),
        ("pytest", 1, "x" * 900 + "\n1 failed in 0.{n:02}s", True),
        ("curl api", 0, "denied, request 123e4567-e89b-12d3-a456-4266141740{n:02}", True),
        ("sleep 2; cat status", 0, "the sandbox refuses", True),
        ("make", 30, "no rule\n[exit code: 2]", True),
    ],
    ids=[
        "sleeps",
        "slow",
        "changes",
        "changes-in-the-middle",
        "grows",
        "changes-with-the-time",
        "asks-the-time",
        "makes-ids",
        "only-the-time",
        "only-the-duration",
        "only-an-id",
        "never-waits",
        "slow-and-failing",
    ],
)
def test_polling_that_waits_or_changes_is_no_loop(rig, command, seconds, result, is_loop):
    async def run_tool(tool):
        await rig.clock.sleep(seconds)
        return result.format(n=len(rig.provider.calls))

    calls_for_ever(rig.start("watchdog"), lambda _: [ToolCall("bash", {"command": command})], 60)
    rig.harness.run_tool = run_tool
    assert rig.run().finished != is_loop
    assert bool(rig.signals(Remedied)) == is_loop


def test_the_same_test_run_between_new_edits_is_no_loop(rig):
    def make_calls(number):
        return [ToolCall("write", {"content": str(number)}), ToolCall("bash", {"command": "test"})]

    calls_for_ever(rig.start("watchdog"), make_calls, 60)
    assert rig.run().finished
    assert not rig.signals(Remedied)


def test_a_new_turn_starts_afresh(rig):
    calls_for_ever(rig.start("watchdog"), lambda _: [ToolCall("read", {})], 45)
    stopped = rig.run()
    assert not stopped.finished
    assert rig.finish(rig.send("Try again.", stopped.session_id)).finished
