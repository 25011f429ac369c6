"""The refined failure as the plugins see it, users' rules, and the first-data deadline."""

import json
import subprocess
import sys

import pytest

from dsh_hooks import Failure, Response, SettingsError, signals
from dsh_hooks.testing import Stall, Status


def code_of(rig, status, body, provider="relay"):
    return rig.host.classify_failure(Failure("SERVER"), Response(status, {}, body), provider).code


def test_a_spent_balance_sent_as_429_stops_when_stock_dsh_would(rig):
    rig.provider.rule = lambda call: Status(429, "您的账户已欠费")
    end = rig.start("reconnect").run().end
    assert (end.failure.code, len(rig.provider.calls)) == ("QUOTA", 6)


def test_the_first_of_the_users_rules_whose_conditions_all_hold_wins(rig):
    rules = [
        {"status": "400", "Text": "Channel  BUSY", "read_as": "rate limit"},
        {"code": "E42", "provider": "Relay", "readAs": "QUOTA"},
        {"code": 7001, "readAs": "TIMEOUT"},
        {"text": "insufficient balance", "readAs": "SERVER"},
    ]
    rig.start().host.settings.save("classifier", {"rules": rules})
    assert code_of(rig, 400, '{"code": "e42", "msg": "the channel busy"}') == "RATE_LIMIT"
    assert code_of(rig, 422, "the channel busy") == "INVALID_REQUEST"
    assert code_of(rig, 500, '{"code": "e42"}') == "QUOTA"
    assert code_of(rig, 500, '{"code": "e42"}', "another") == "SERVER"
    assert code_of(rig, 200, '{"code": 7001}') == "TIMEOUT"
    assert code_of(rig, 402, "Insufficient Balance") == "SERVER"


def test_a_saved_rule_applies_at_once_and_keeps_the_stated_wait(rig):
    rig.start("reconnect")
    rig.home.mkdir(exist_ok=True)
    rule = {"status": 403, "readAs": "RATE_LIMIT"}
    (rig.home / "classifier.json").write_text(json.dumps({"rules": [rule]}), "utf-8-sig")
    rig.advance(1)
    rig.provider.script(Status(403, "no", {"Retry-After": "45"}))
    assert rig.run().finished
    assert rig.provider.calls[1].at - rig.provider.calls[0].at == pytest.approx(45)


@pytest.mark.parametrize(
    ("rule", "problem"),
    [
        ({"readAs": "QUOTA"}, "needs a status, a code or a text"),
        ({"status": 400}, "row 1: .*readAs.* is missing"),
        ({"status": 400, "readAs": "QOUTA"}, "one of RATE_LIMIT, QUOTA"),
        ({"status": 4000, "readAs": "QUOTA"}, "from 100 to 599"),
        ({"txet": "busy", "readAs": "QUOTA"}, "txet is not one of the keys"),
    ],
)
def test_a_bad_rule_is_refused_with_its_cause(rig, rule, problem):
    with pytest.raises(SettingsError, match=problem):
        rig.start().host.settings.save("classifier", {"rules": [rule]})


def test_a_stall_is_abandoned_as_a_timeout_and_then_given_twice_as_long(rig):
    rig.provider.script(Stall(10_000), Stall(10_000), Stall(7000))
    assert rig.start("reconnect").run().finished
    first, second, third = (call.at for call in rig.provider.calls)
    assert (second - first, third - second) == pytest.approx((1800, 3600), abs=2)
    assert [wait.code for wait in rig.signals(signals.Waiting)] == ["TIMEOUT"] * 2


@pytest.mark.parametrize(("settings", "seconds"), [({}, 1700), ({"firstDataTimeoutMs": 0}, 80_000)])
def test_a_slow_start_within_the_deadline_is_left_alone(rig, settings, seconds):
    rig.provider.script(Stall(seconds))
    assert rig.start("reconnect", settings={"dsh-hooks": settings}).run().finished
    assert len(rig.provider.calls) == 1


def test_loading_the_classifier_compiles_no_rule():
    program = "import sys, {0}; sys.exit('{0}.rules' in sys.modules)"
    program = program.format("dsh_hooks.builtin.classifier")
    assert subprocess.run([sys.executable, "-c", program], timeout=60).returncode == 0
