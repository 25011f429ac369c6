import itertools
import logging

import pytest

from dsh_hooks import Failure, RetryPolicy, hookimpl
from dsh_hooks.signals import Waiting
from dsh_hooks.testing import Answer, Cut, Status, ToolCall, file_task

# With no retries of its own, the provider's policy passes everything to reconnect.
PASSING = RetryPolicy(max_retries=0)


class CodeFromMessage:
    @hookimpl
    def classify_failure(self, failure):
        code, _, text = failure.message.partition(" ")
        return Failure(code, text) if code.isupper() else None


def start(rig, *codes, **settings):
    rig.start(CodeFromMessage, "reconnect", policy=PASSING, settings={"reconnect": settings})
    rig.provider.script(*(code and Status(500, code) for code in codes))
    return rig


def delays(rig):
    return [later.at - earlier.at for earlier, later in itertools.pairwise(rig.provider.calls)]


@pytest.mark.parametrize(
    "code",
    [
        *["EMPTY_RESPONSE", "RATE_LIMIT", "SERVER", "STREAM_CLOSED", "TIMEOUT", "TRANSPORT"],
        *["MODEL_NOT_FOUND", "MODEL_NOT_CONFIGURED", "UNKNOWN_MODEL"],
        "PI_AI_ERROR The model `x` does not exist",
    ],
)
def test_these_are_retried_without_limit_even_when_unknown_errors_are_capped(rig, code):
    assert start(rig, None, *[code] * 30, retryUnknown=False).run(file_task("a", 1)).finished


@pytest.mark.parametrize(
    "code",
    [
        *["ABORTED", "ABORTED_BEFORE_DISPATCH", "MISSING_CREDENTIAL", "INVALID_CREDENTIAL"],
        *["INVALID_ARGS", "INVALID_REPLAY_STATE"],
        *["NO_ADAPTER", "UNSUPPORTED_CONTENT", "TOOL_TIMEOUT", "UNKNOWN_TOOL"],
        "IMAGE_OFFLOAD_REQUIRED",
    ],
)
def test_these_get_no_answer(rig, code):
    assert start(rig, code).run().end.failure.code == code
    assert (rig.asked()[-1], len(rig.provider.calls)) == ("reconnect", 1)


def test_unknown_codes_and_on_request_quota_are_retried_without_limit(rig):
    assert start(rig, *["ODD", "QUOTA"] * 20, retryQuota=True).run().finished


@pytest.mark.harness("dsh")
def test_a_failed_tool_is_not_retried(rig):
    answers = iter([Answer("", (ToolCall("read", {"file_path": "missing"}),)), Answer("Gone.")])
    start(rig).provider.model = lambda call: next(answers)
    result = rig.run()
    assert result.text == "Gone."
    assert [each.failed for each in rig.history(result.session_id) if each.kind == "result"] == [
        True
    ]
    assert rig.asked() == []


def test_backoff_doubles_to_the_cap_and_restarts_each_step(rig):
    assert (
        start(rig, *["SERVER"] * 6, None, "SERVER", maxDelayMs=10_000)
        .run(file_task("a", 1))
        .finished
    )
    assert delays(rig) == pytest.approx([1, 2, 4, 8, 10, 10, 0, 1])


def test_counts_apart_from_the_providers_policy(rig):
    rig.start("reconnect").provider.script(*[Status(503)] * 7)
    assert rig.run().finished
    assert delays(rig)[5:] == pytest.approx([1, 2])


@pytest.mark.parametrize("invalid", [999, -1, "soon"])
def test_an_invalid_cap_falls_back_to_a_minute(rig, invalid):
    assert start(rig, *["SERVER"] * 1030, maxDelayMs=invalid).run().finished
    assert max(delays(rig)) == pytest.approx(60)


def test_a_stated_wait_is_obeyed_beyond_the_cap(rig):
    start(rig, maxDelayMs=1000).provider.script(Status(429, "slow", {"retry-after": "45"}))
    assert rig.run().finished
    assert delays(rig) == pytest.approx([45])


@pytest.mark.parametrize(
    ("codes", "finishes"),
    [
        (["ODD", "WEIRD", "ODD"], True),
        (["ODD", "WEIRD", "ODD", "STRANGE"], False),
        (["ODD", "ODD", "ODD", "SERVER", "ODD", "ODD", "ODD"], True),
        (["ODD", "ODD", "ODD", None, "ODD", "ODD", "ODD"], True),
    ],
)
def test_a_run_spans_unknown_codes_until_a_known_one_or_the_next_step(rig, codes, finishes):
    assert start(rig, *codes, retryUnknown=False).run(file_task("a", 1)).finished is finishes


@pytest.mark.harness("dsh")
def test_each_retry_is_in_dshs_log_and_ours(rig, caplog):
    caplog.set_level(logging.INFO)
    rig.start("reconnect").provider.script(Cut(), Status(503), Cut())
    assert rig.run().finished
    events = [each["event"] for each in rig.session_events if "retry" in each["event"]["type"]]
    assert [each["type"] for each in events] == ["llm/retry", "llm/retry-started"] * 3
    scheduled = [each["data"] for each in events[::2]]
    assert [(each["retry"], each["mode"]) for each in scheduled] == [
        (1, "always"),
        (1, "normal"),
        (2, "always"),
    ]
    assert (scheduled[2]["delayMs"], scheduled[2]["failure"]["code"]) == (2000, "STREAM_CLOSED")
    lines = [line for line in caplog.messages if "retry" in line]
    assert "STREAM_CLOSED on deepseek-official, turn 1 step 1; retry 1 by reconnect" in lines[0]
    assert len(lines) == 2, "one line for each cause, not for each retry"


@pytest.mark.parametrize("how", ["stop the turn", "disable the plugin", "close the host"])
def test_a_wait_ends_at_once(rig, how):
    async def refresh():
        rig.host.refresh()

    start(rig).provider.script(Status(429, "slow", {"retry-after": "9000"}))
    session, began = rig.send("Say ok."), rig.clock.now()
    rig.until(lambda: rig.signals(Waiting))
    if how == "stop the turn":
        rig.wait(rig.harness.cancel(session))
    elif how == "disable the plugin":
        rig.host.settings.save("dsh-hooks", {"disabled": ["reconnect"]})
        rig.wait(refresh())
    else:
        rig.wait(rig.host.__aexit__())
        assert not rig.host.activity.waits
    assert not rig.finish(session).finished
    assert rig.clock.now() - began < 1
    assert len(rig.provider.calls) == 1


def test_a_long_wait_shows_its_cause_and_end(rig):
    start(rig).provider.rule = lambda call: Status(
        429, "come back tomorrow", {"retry-after": "86400"}
    )
    session = rig.send("Say ok.")
    rig.advance(3600)
    wait = rig.host.activity.waits[session]
    assert (wait.code, wait.cause) == ("RATE_LIMIT", "come back tomorrow")
    assert wait.until == pytest.approx(rig.provider.calls[3].at + 86_400, abs=0.01)
