"""The bridge's part, on the real dsh."""

import json
from math import inf

import pytest

from dsh_hooks import hookimpl
from dsh_hooks.dsh.patchfile import row
from dsh_hooks.signals import Waiting
from dsh_hooks.testing import Answer, Endless, Stall, Status, ToolCall, file_task
from support import ALL, eventually, reopen_all, sdk

FIRST, SECOND = "The first part 🙂 of it, ", "the second part of it, "
TIMED = "seq 500; date +%T.%N"
THOUGHT = Answer(reasoning="Hm.", signature="c2ln")
DELEGATE = Answer("", (ToolCall("subagent", {"description": "tell", "prompt": "Tell."}),))
LOOK = ToolCall("read", {"file_path": "missing.txt"})


def cut(text):
    return Answer(text, reasoning="Let me think.", signature="c2lnMQ", stop="max_tokens")


@pytest.mark.slow
def test_the_sdk_and_a_parent_get_whole_answers_and_the_sessions_reopen(machine):
    (machine.home / "cordis.patch.yml").write_text(json.dumps([{"insert": [row()]}]))
    child = [cut(FIRST), THOUGHT, THOUGHT, THOUGHT, cut(SECOND), Answer("and the end.")]
    machine.provider.model = lambda call: Answer("Waiting.")

    def rule(call):
        if not call.working:
            return None
        if "Delegate" not in call.conversation:
            return child.pop(0)
        if "Tell." not in call.conversation:
            return DELEGATE
        return None

    machine.provider.rule = rule
    with sdk(machine) as dsh:
        session = dsh.start_session()
        session.run("Delegate it.")
        whole = f"{FIRST}{SECOND}and the end."
        eventually(lambda: any(whole in call.conversation for call in machine.provider.calls))
        session.run("Thanks.")
        machine.provider.script(cut(FIRST), Status(503), Answer("and the end."))
        result = session.run("Now you.")
    assert (result.final_response, result.finish_reason) == (f"{FIRST}and the end.", "completed")
    assert len(reopen_all(machine)) == 2


@pytest.mark.slow
@pytest.mark.parametrize("relay", [False, True])
@pytest.mark.harness("dsh")
def test_text_that_is_continued_by_a_tool_call_keeps_its_place(rig, relay):
    rig.relay = relay
    goes_on = Answer("", (LOOK,), reasoning="Now the call.", signature="c2lnMg")
    rig.start("watchdog").provider.script(cut(FIRST), goes_on)
    assert rig.run().finished
    _, second, third = (call for call in rig.provider.calls if call.working)
    assert FIRST in second.conversation
    assert "Go on from" in second.conversation
    assert "Go on from" not in third.conversation
    [answer] = [each for each in third.messages if each["role"] == "assistant"]
    if relay:
        assert (answer["content"], len(answer["tool_calls"])) == (FIRST, 1)
    else:
        assert [block["type"] for block in answer["content"]] == ["thinking", "text", "tool_use"]
        assert answer["content"][0]["signature"] == "c2lnMg"


@pytest.mark.harness("memory", "dsh")
def test_both_harnesses_give_the_same_samples(rig):
    seen = []

    class Observer:
        @hookimpl
        def check_answer(self, answer):
            seen.append(answer)

        @hookimpl
        def tool_finished(self, use):
            seen.append(use)

    rig.start(Observer).provider.script(None, Answer("a" * 30_000 + "z", reasoning="Hm."))
    rig.run(file_task("page", 1, tokens=5000))
    use, answer = seen
    assert (use.name, use.arguments["file_path"], use.failed) == ("write", "page-1.txt", False)
    assert len(use.arguments["content"]) == 618
    assert (answer.ending, answer.stop_reason, answer.output_tokens) == ("stop", "end_turn", 7501)
    assert (len(answer.text), answer.text[-1], answer.text_length) == (16_000, "z", 30_001)
    assert (len(answer.output.tail), answer.output.length) == (16_000, 30_004)
    assert "write" in answer.tools


@pytest.mark.slow
@pytest.mark.parametrize("relay", [False, True])
@pytest.mark.harness("dsh")
def test_a_stall_and_a_loop_are_abandoned_and_their_connections_closed(rig, relay):
    rig.relay = relay
    rig.start("watchdog", settings={"watchdog": {"stallTimeoutMs": 20_000}})
    rig.provider.script(Stall(inf, Answer("Now for the")), Endless("Once more. ", interval=0.2))
    assert rig.run().text == "ok"
    rig.until(lambda: all(call.ended_at for call in rig.provider.calls))


@pytest.mark.slow
@pytest.mark.harness("dsh")
def test_a_call_with_no_name_is_resent(rig):
    rig.relay = True
    rig.start("watchdog").provider.script(Answer("", (ToolCall("", {"a": 1}, id=""),)))
    assert rig.run().text == "ok"


@pytest.mark.slow
@pytest.mark.harness("dsh")
def test_a_parent_hears_why_its_sub_agent_stopped_and_does_not_take_that_error_for_an_answer(rig):
    error = "[Proxy Error] upstream returned 401"
    rig.start("watchdog").provider.script(DELEGATE)
    rig.provider.rule = lambda call: (
        Answer("Waiting.")
        if "Delegate" in call.conversation and error not in call.conversation
        else Answer(error)
    )
    result = rig.run("Delegate it.")
    assert result.end.failure.code == "ERROR_AS_TEXT"
    assert "was stopped: the provider sent an error" in rig.provider.calls[-1].conversation


@pytest.mark.slow
@pytest.mark.parametrize("relay", [False, True])
@pytest.mark.harness("dsh")
def test_a_lost_tool_call_and_a_runaway_count_are_resent(rig, relay):
    rig.relay = relay
    count = "".join(f"Attempt {n} did not work.\n" for n in range(40_000))
    rig.start("watchdog").provider.script(
        Answer("The page comes next.", stop="tool_use"),
        Answer("Done.", reasoning=count, chunk_size=2000, chunk_seconds=5),
    )
    assert rig.run().text == "ok"
    assert [wait.code for wait in rig.signals(Waiting)] == ["MALFORMED_TOOL_CALL", "REPETITION"]


@pytest.mark.slow
@pytest.mark.parametrize("relay", [False, True])
@pytest.mark.harness("dsh")
def test_an_overload_passed_off_as_text_is_waited_out(rig, relay):
    rig.relay = relay
    over = rig.start(*ALL).clock.now() + 300
    rig.provider.rule = lambda call: Answer("API Error: 529 Overloaded") if call.at < over else None
    assert rig.run().text == "ok"
    assert sum(call.working for call in rig.provider.calls) == 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make_call", "most"),
    [
        (lambda n: ToolCall("bash", {"command": f"{TIMED}; false", "description": "a"}), 45),
        (lambda n: ToolCall("read", {"file_path": f"missing-{n % 20}.txt"}), 60),
        (lambda n: ToolCall("no_such_tool", {"attempt": n}), 45),
    ],
    ids=["only-the-time-differs", "a-long-cycle", "always-the-same-error"],
)
@pytest.mark.harness("dsh")
def test_a_loop_in_disguise_is_told_and_stopped(rig, make_call, most):
    rig.environment["DSH_PERMISSION_MODE"] = "danger-full-access"
    calls = rig.start("watchdog").provider.calls
    rig.provider.model = lambda call: Answer("Hm.", (make_call(len(calls)),) * (len(calls) < 80))
    assert "in a loop" in rig.run().end.failure.message
    assert len(calls) <= most
    assert "Stop repeating" in calls[-1].conversation


@pytest.mark.slow
@pytest.mark.harness("dsh")
def test_a_poll_whose_result_is_the_time_is_left_alone(rig):
    rig.environment["DSH_PERMISSION_MODE"] = "danger-full-access"
    calls = rig.start("watchdog").provider.calls
    poll = ToolCall("bash", {"command": TIMED, "description": "a"})
    rig.provider.model = lambda call: Answer("Done.", (poll,) * (len(calls) < 70))
    assert rig.run().finished
    assert "Stop repeating" not in calls[-1].conversation


@pytest.mark.slow
def test_run_prints_the_whole_answer_and_fails_on_one_that_stays_broken(machine):
    machine.provider.script(
        Endless("Once more. " * 20, interval=0.001), cut(FIRST), Answer("done.")
    )
    run = machine.cli("run", "Tell.")
    assert (run.returncode, run.stdout.strip()) == (0, f"{FIRST}done.")
    machine.provider.rule = lambda call: Answer("I", stop="refusal")
    run = machine.cli("run", "Tell.")
    assert run.returncode == 1
    assert "refusal" in run.stderr
