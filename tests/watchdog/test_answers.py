"""Answers that come as a 200 and are broken, cut or refused."""

import pytest
from attrs import evolve
from hypothesis import given, settings
from hypothesis import strategies as st

from dsh_hooks import OVERFLOW, Message, RequestFailed, Retry, chinese, hookimpl
from dsh_hooks.signals import GaveUp, Remedied
from dsh_hooks.testing import Answer, Cut, Status, ToolCall, Usage, file_task
from dsh_hooks.testing.model import file_writer
from dsh_hooks.testing.rig import MemoryRig
from support import ALL, steps

THOUGHT = Answer(reasoning="The second page comes next.")
LEAK = Answer('<tool_call>\n{"name": "write", "arguments": {"file_path": "x"}}\n</tool_call>')
ERROR = Answer("[Proxy Error] upstream returned 401")
CUT_CALL = Answer("", (ToolCall("write", raw_arguments='{"file_path": "pa'),), stop="max_tokens")
BROKEN = {
    "NO_ANSWER": THOUGHT,
    "LEAKED_TOOL_CALL": LEAK,
    "ERROR_AS_TEXT": ERROR,
    "NO_USAGE": Answer("Next comes page", usage=Usage()),
    "CUT_SHORT": Answer("Next I will write the"),
    "OUTPUT_LIMIT": CUT_CALL,
    "MALFORMED_TOOL_CALL": Answer("The second page comes next.", stop="tool_use"),
}
TASK = file_task("page", 2)


def from_second_step(fault):
    return lambda call: fault if call.working and "page-1.txt" in call.conversation else None


def told(rig, session_id):
    return [entry.text for entry in rig.history(session_id) if entry.kind == "automatic"]


def failures(rig):
    answers = (each.answer for each in rig.trace if each.hook == "check_answer")
    return [answer.code for answer in answers if hasattr(answer, "code")]


@pytest.mark.parametrize("code", BROKEN)
def test_a_broken_answer_is_resent_and_stays_out_of_the_history(rig, code):
    rig.start("watchdog").provider.script(None, BROKEN[code])
    result = rig.run(TASK)
    assert (result.text, rig.provider.written) == ("Finished page.", steps("page", 2))
    assert failures(rig) == [code]
    assert sum(entry.kind == "assistant" for entry in rig.history(result.session_id)) == 3


@pytest.mark.parametrize(
    "text",
    [
        "\n\n",
        "\u200b",
        "<think>Page two.</think>\n",
        "<think>Page",
        "...",
        "(no content)",
        "<|im_end|>\n",
    ],
)
def test_white_space_placeholders_and_reasoning_between_tags_are_no_answer(rig, text):
    rig.start("watchdog").provider.script(Answer(text))
    assert rig.run().text == "ok"


@pytest.mark.parametrize("code", BROKEN)
def test_one_that_stays_broken_is_explained_to_the_model_and_then_stops_the_turn(rig, code):
    rig.start("watchdog", "reconnect").provider.rule = from_second_step(BROKEN[code])
    result = rig.run(TASK)
    assert (result.end.kind, result.end.failure.code) == ("error", code)
    assert len(rig.provider.calls) == 1 + 6
    assert told(rig, result.session_id)[0].startswith("[dsh-hooks] ")
    [gave_up] = rig.signals(GaveUp)
    assert "tried 6 times, and the model was told" in gave_up.reason
    assert "已尝试 6 次" in chinese(gave_up.reason)


def test_a_word_to_the_model_mends_what_resends_do_not(rig):
    rig.start("watchdog").provider.rule = lambda call: (
        None if "real tool call" in call.conversation else LEAK
    )
    assert rig.run(TASK).finished
    assert failures(rig) == ["LEAKED_TOOL_CALL"] * 3
    assert [each.kind for each in rig.signals(Remedied)] == ["tell"]


@pytest.mark.parametrize(
    ("reason", "code"), [("refusal", "REFUSAL"), ("content_filter", "CONTENT_FILTER")]
)
def test_a_refusal_stops_after_three_resends_and_is_never_reworded(rig, reason, code):
    rig.start("watchdog", "reconnect").provider.rule = lambda call: Answer("I", stop=reason)
    result = rig.run()
    assert result.end.failure.code == code
    assert [call.conversation for call in rig.provider.calls] == ["Say ok."] * 4


@pytest.mark.parametrize(
    "answer",
    [
        Answer("The", stop="max_tokens"),
        Answer("The page", stop="model_context_window_exceeded"),
        Answer("[Proxy Error] Your input exceeds the context window of this model."),
        Answer("Error: Prompt exceeds max length"),
    ],
)
def test_an_overflow_in_disguise_is_left_to_the_other_plugins_as_an_overflow(rig, answer):
    rig.start("watchdog").provider.script(answer)
    failure = rig.run().end.failure
    assert (failure.code, failure.billed) == (OVERFLOW, True)
    assert len(rig.provider.calls) == 1


@pytest.mark.parametrize("code", ["ERROR_AS_TEXT", "LEAKED_TOOL_CALL"])
def test_a_summary_that_is_only_an_error_or_a_call_is_a_failure(rig, code):
    session_id = rig.start("watchdog").run().session_id
    rig.provider.rule = lambda call: BROKEN[code]
    with pytest.raises(RequestFailed, match=code):
        rig.wait(rig.harness.complete(session_id, "Sum up.", 2000, "compaction"))


def test_a_rate_limit_passed_off_as_text_is_waited_out_for_a_minute(rig):
    began = rig.start("watchdog").clock.now()
    limited = Answer("API Error: 429 Too Many Requests")
    rig.provider.rule = lambda call: limited if call.at < began + 60 else None
    assert rig.run().text == "ok"


@pytest.mark.parametrize(
    "error",
    [
        "API Error: 429 Too Many Requests",
        "[Proxy Error] upstream returned 503",
        "Error: You've hit your usage limit. Try again in 3 hours",
    ],
)
def test_trouble_passed_off_as_text_is_waited_out_with_probes_alone(rig, error):
    began = rig.start(*ALL).clock.now()
    rig.provider.script(None)
    rig.provider.rule = lambda call: Answer(error) if call.at < began + 2 * 3600 else None
    result = rig.run(TASK)
    assert (result.text, rig.provider.written) == ("Finished page.", steps("page", 2))
    assert sum(call.working and call.fault is not None for call in rig.provider.calls) <= 4
    assert len(rig.provider.calls) <= 140
    assert not told(rig, result.session_id)


@pytest.mark.parametrize(
    "rule",
    [
        lambda call: ERROR,
        lambda call: Answer("API Error: 429 Too Many Requests") if call.working else None,
    ],
    ids=["a-refused-key", "probes-pass"],
)
def test_an_error_as_text_that_no_wait_mends_still_stops(rig, rule):
    rig.start(*ALL).provider.rule = rule
    assert rig.run().end.failure.code == "ERROR_AS_TEXT"
    assert sum(call.working for call in rig.provider.calls) <= 8


def test_a_relay_that_ends_every_answer_for_a_tool_call_can_be_overruled(rig):
    rig.start("watchdog").provider.rule = lambda call: Answer(
        "No tool is needed. " * ("No tool is needed." in call.conversation) + "ok", stop="tool_use"
    )
    assert rig.run().finished


def test_a_placeholder_that_was_asked_for_is_an_answer(rig):
    rig.start("watchdog").provider.script(Answer("(empty)"))
    assert rig.run("List the folder, or say (empty).").text == "(empty)"


def test_an_error_that_the_model_was_asked_to_repeat_is_an_answer(rig):
    rig.start("watchdog").provider.script(ERROR)
    assert rig.run(f"Give the last line of this, and no more:\nok\n{ERROR.text}").text == ERROR.text


def test_a_key_in_an_error_as_text_is_masked(rig):
    key = "sk-" + "a1B2c3D4" * 5
    rig.start("watchdog").provider.rule = lambda call: Answer(f"[Proxy Error] bad key {key}")
    result = rig.run()
    assert "bad key" in rig.signals(GaveUp)[0].reason
    assert key not in repr([result.end, rig.events])


@pytest.mark.parametrize("reports", [lambda n: False, lambda n: n % 2], ids=["never", "sometimes"])
def test_a_route_that_does_not_always_report_usage_is_left_alone(rig, reports):
    def model(call):
        usage = "counted" if reports(len(rig.provider.calls)) else None
        return evolve(file_writer(call), usage=usage)

    rig.start("watchdog").provider.model = model
    assert rig.run(file_task("page", 5)).finished
    assert not failures(rig)


def test_a_route_that_stops_reporting_usage_is_believed_once_the_model_has_replied(rig):
    def rule(call):
        text = "It is all done." if "[dsh-hooks]" in call.conversation else "Both are written."
        return Answer(text, usage=None) if "page-2.txt" in call.conversation else None

    rig.start("watchdog").provider.rule = rule
    assert rig.run(TASK).text == "It is all done."


@pytest.mark.parametrize(
    "answer", [Answer("Tell me what it refers to"), Answer("Both pages", usage=Usage(600, 3))]
)
def test_a_weak_sign_of_a_cut_costs_one_resend_and_no_more(rig, answer):
    rig.start("watchdog").provider.rule = from_second_step(answer)
    result = rig.run(TASK)
    assert (result.finished, result.text, len(rig.provider.calls)) == (True, answer.text, 3)


def test_the_caller_gets_the_whole_of_an_answer_that_was_continued(rig):
    parts = ["The first part of it, ", "the second part of it, ", "and the end."]
    rig.start("watchdog", awaited=True).provider.script(
        Answer(parts[0], stop="max_tokens"),
        Status(503),
        Answer(parts[1], stop="pause_turn"),
        THOUGHT,
        Answer(parts[2]),
    )
    result = rig.run()
    assert (result.finished, result.text, result.end.turn) == (True, "".join(parts), 1)
    assert parts[0] in rig.provider.calls[-1].conversation
    assert not told(rig, result.session_id)


def test_an_answer_that_never_ends_keeps_its_text_and_is_no_success(rig):
    rig.start("watchdog", settings={"watchdog": {"maxContinuations": 2}})
    rig.provider.rule = lambda call: Answer("More of the story. ", stop="max_tokens")
    result = rig.run()
    assert (result.end.kind, result.text) == ("max-tokens", "More of the story. " * 3)
    assert "maxContinuations" in rig.signals(GaveUp)[0].reason


def test_sixteen_tokens_at_a_time_are_an_overflow(rig):
    rig.start("watchdog").provider.rule = lambda call: Answer("word " * 12, stop="max_tokens")
    assert rig.run().end.failure.code == OVERFLOW


@pytest.mark.parametrize("cut", [CUT_CALL, Cut(Answer("A long page. " * 50))])
def test_what_is_cut_every_time_is_asked_for_in_smaller_pieces(rig, cut):
    rig.start("watchdog", "reconnect").provider.rule = lambda call: (
        None if "smaller pieces" in call.conversation else cut
    )
    assert rig.run(TASK).finished
    assert sum(call.fault is cut for call in rig.provider.calls) <= 3


def test_a_few_short_cuts_are_only_resent(rig):
    rig.start("watchdog", "reconnect").provider.script(*[Cut()] * 5)
    assert not told(rig, rig.run().session_id)


def test_no_answer_to_a_long_history_is_shown_to_the_later_plugins(rig):
    class MakesRoom:
        @hookimpl
        def agent_request_error(self):
            rig.provider.rule = None
            return Retry()

    rig.start("watchdog", MakesRoom).provider.rule = lambda call: THOUGHT
    assert rig.run("Say ok. " + "x " * 5000).finished


def test_with_checks_off_a_broken_answer_stands(rig):
    rig.start("watchdog", settings={"watchdog": {"checkAnswers": False}}).provider.script(LEAK)
    assert rig.run().text == LEAK.text


def test_a_message_told_to_an_idle_session_starts_no_turn_and_waits_for_the_next(rig):
    session_id = rig.start().run().session_id
    rig.wait(rig.harness.tell(session_id, Message("By the way.")))
    rig.finish(rig.send("Again.", session_id))
    assert ["By the way." in call.conversation for call in rig.provider.calls] == [False, True]


@settings(max_examples=25)
@given(st.lists(st.sampled_from([*BROKEN.values(), Answer("I", stop="refusal")]), max_size=16))
def test_no_run_of_broken_answers_is_a_false_success_or_costs_more_than_twelve(
    tmp_path_factory, script
):
    rig = MemoryRig(tmp_path_factory.mktemp("home"))
    try:
        rig.start("watchdog", "reconnect").provider.script(None, *script)
        result = rig.run(TASK)
    finally:
        rig.close()
    assert result.finished == (result.text == "Finished page.")
    assert result.finished or (len(script) > 3 and rig.signals(GaveUp))
    assert sum(call.fault is not None for call in rig.provider.calls) <= 12
