"""Resend, wait or stop: what is believed, and what it may cost."""

import json
import socket

import pytest

from dsh_hooks import RetryPolicy, chinese
from dsh_hooks.signals import GaveUp, Waiting
from dsh_hooks.testing import Cut, Status, file_task

TASK = file_task("a", 3)
HOUR = 3600


def after_first_step(rig, fault, until=float("inf")):
    began = rig.clock.now()
    rig.provider.rule = lambda call: (
        fault if len(rig.provider.calls) > 1 and call.at - began < until else None
    )


def plan_window(seconds):
    spent = {"error": {"type": "usage_limit_reached", "resets_in_seconds": seconds}}
    return Status(429, body=json.dumps(spent))


def reason(rig):
    return rig.signals(GaveUp)[-1].reason


def elapsed(rig):
    return rig.provider.calls[-1].at - rig.provider.calls[0].at


@pytest.mark.parametrize(
    "fault",
    [
        Status(400),
        Status(401),
        Status(403),
        Status(402, "Insufficient Balance"),
        Status(400, "prompt is too long"),
        Status(429, "tokens per min: Limit 10, Requested 9000"),
        plan_window(9 * 86_400),
    ],
)
def test_three_resends_come_before_any_stop_in_every_step(rig, fault):
    rig.start("reconnect").provider.script(None, *[fault, fault, fault, None] * 3)
    assert rig.run(TASK).finished
    assert elapsed(rig) < 30


def test_a_stated_wait_of_milliseconds_does_not_turn_the_backoff_off(rig):
    after_first_step(rig.start("reconnect"), Status(429, "try again in 20ms"), until=30)
    assert rig.run(TASK).finished
    assert len(rig.provider.calls) < 15


def test_a_plan_window_within_a_day_is_waited_out_in_view(rig):
    after_first_step(rig.start("reconnect"), plan_window(5 * HOUR), until=5 * HOUR)
    assert rig.run(TASK).finished
    assert 5 * HOUR <= elapsed(rig) < 5 * HOUR + 200
    assert max(wait.until for wait in rig.signals(Waiting)) >= rig.provider.calls[0].at + 5 * HOUR
    assert sum(call.working for call in rig.provider.calls) <= 10


def test_a_long_wait_that_has_gone_stale_ends_within_minutes(rig):
    after_first_step(rig.start("reconnect"), plan_window(5 * HOUR), until=100)
    assert rig.run(TASK).finished
    assert elapsed(rig) < 300


@pytest.mark.parametrize("retry_quota", [False, True])
def test_a_later_reset_stops_the_task_unless_the_user_wants_to_wait(rig, retry_quota):
    rig.start("reconnect", settings={"reconnect": {"retryQuota": retry_quota}})
    after_first_step(rig, plan_window(3 * 86_400), until=HOUR)
    assert rig.run(TASK).finished is retry_quota
    assert retry_quota or ("retryQuota" in reason(rig) and "3 days" in reason(rig))


@pytest.mark.parametrize(("most", "billed"), [(20, 20), (5, 6)])
def test_billed_failures_are_bounded_while_probes_pass(rig, most, billed):
    rig.start("reconnect", settings={"reconnect": {"maxBilledFailures": most + (most < 20)}})
    rig.provider.rule = lambda call: Cut() if call.working else None
    assert not rig.run().finished
    assert sum(call.working for call in rig.provider.calls) == billed
    assert "maxBilledFailures" in reason(rig)


def test_only_probes_are_sent_while_they_fail_too(rig):
    after_first_step(rig.start("reconnect"), Cut(), until=6 * HOUR)
    assert rig.run(TASK).finished
    assert sum(bool(call.working and call.fault) for call in rig.provider.calls) <= 5


@pytest.mark.parametrize(
    ("header", "status", "finishes"), [("true", 400, True), ("false", 500, False)]
)
def test_x_should_retry_overrules_the_status(rig, header, status, finishes):
    fault = Status(status, headers={"x-should-retry": header})
    rig.start("reconnect").provider.script(None, *[fault] * 12)
    assert rig.run(TASK).finished is finishes


def test_a_key_that_has_never_worked_stops_at_once(rig):
    rig.start("reconnect").provider.rule = lambda call: Status(401, "wrong key")
    assert not rig.run().finished
    assert len(rig.provider.calls) == 1
    assert "wrong key" in reason(rig)
    assert "密钥" in chinese(reason(rig))


def test_a_key_that_is_revoked_stops_within_a_minute(rig):
    after_first_step(rig.start("reconnect"), Status(401))
    assert not rig.run(TASK).finished
    assert elapsed(rig) < 60


def test_a_pool_with_a_dead_key_in_it_finishes_a_long_task(rig):
    rig.start("reconnect").provider.script(None, Status(401), None, *[Status(401)] * 12)
    assert rig.run(TASK).finished


@pytest.mark.parametrize(
    "fault",
    [
        Status(404, body="<html>Not Found</html>"),
        Status(405, body=""),
        Status(308, body="", headers={"location": "/elsewhere"}),
        Status(200, body="<!DOCTYPE html><html>Welcome</html>"),
    ],
)
def test_a_wrong_address_stops_soon_but_one_that_has_worked_is_waited_for(rig, fault):
    rig.start("reconnect").provider.rule = lambda call: fault
    assert not rig.run().finished
    assert elapsed(rig) < 30
    assert "address" in reason(rig)
    rig.provider.rule = None
    rig.provider.script(None, *[fault] * 40)
    assert rig.run(TASK).finished


def test_an_unknown_model_stops_an_unattended_run_after_a_minute(rig):
    rig.start("reconnect").provider.rule = lambda call: Status(404, "model x not found")
    assert not rig.run().finished
    assert 60 <= elapsed(rig) < 70


def test_a_shorter_longest_wait_caps_the_policy_and_reaches_a_wait_under_way(rig):
    slow = RetryPolicy(max_retries=9, initial_delay_ms=500_000, max_delay_ms=500_000)
    rig.start("reconnect", policy=slow).provider.script(Status(503), Status(503))
    session = rig.send("Say ok.")
    rig.advance(1)
    rig.host.settings.save("reconnect", {"maxDelayMs": 2000})
    assert rig.finish(session).finished
    assert elapsed(rig) <= 4.001


@pytest.mark.harness("dsh")
def test_a_refused_connection_is_named_with_its_address(rig):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        rig.environment["DEEPSEEK_BASE_URL"] = f"http://{address}"
        rig.start("reconnect").send("Say ok.")
        rig.until(lambda: rig.signals(Waiting))
    cause = rig.signals(Waiting)[0].cause
    assert address in cause
    assert "refused" in cause


@pytest.mark.harness("dsh")
def test_a_model_that_dsh_does_not_know_is_waited_for(rig):
    from attrs import evolve

    from dsh_hooks import hookimpl

    class BrieflyUnknown:
        @hookimpl
        def agent_request(self, config):
            return evolve(config, model="gone") if len(rig.signals(Waiting)) < 2 else None

    rig.relay = True
    assert rig.start(BrieflyUnknown, "reconnect").run().finished
    assert [wait.code for wait in rig.signals(Waiting)] == ["UNKNOWN_MODEL"] * 2
