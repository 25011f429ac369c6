import subprocess
import sys
from pathlib import Path
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.fleet import Work, run
from dsh_hooks import LocalSession, RequestConfig, Session, chinese
from dsh_hooks.signals import Migrated, Waiting
from dsh_hooks.testing import (
    ConcurrencyLimit,
    FixedWindow,
    Limit,
    SizeLimit,
    SlidingWindow,
    Status,
    TokenBucket,
    file_task,
)
from support import ALL

ROUTE = "deepseek-official"
TESTS = Path(__file__).parents[1]


def holds(rig):
    return [
        wait for wait in rig.signals(Waiting) if (wait.kind, wait.by) == ("hold", "coordinator")
    ]


def crowd(rig, sessions, steps, tokens=20):
    rig.provider.latency = lambda call: 2
    return [rig.send(file_task(f"s{number}", steps, tokens)) for number in range(sessions)]


def finished(rig, sessions):
    return all(rig.finish(session).finished for session in sessions)


@pytest.mark.parametrize(
    ("limit", "known"),
    [
        (SlidingWindow(20, unit="requests"), {"route": "provider", "requestsPerMinute": 20}),
        (FixedWindow(200_000), {"route": "Provider/Model", "tokensPerMinute": "200000"}),
        (ConcurrencyLimit(2), {"route": "provider", "concurrent": 2}),
    ],
)
def test_a_limit_from_settings_is_never_exceeded(limit, known):
    result = run("dsh-hooks", Work(8, 10), limit, seed=1, settings={"knownLimits": [known]})
    assert (result.finished, result.refusals) == (8, 0)


@settings(max_examples=12)
@given(
    kind=st.sampled_from([TokenBucket, FixedWindow, SlidingWindow]),
    requests=st.integers(2, 15),
    seconds=st.floats(1, 90),
    sessions=st.integers(1, 12),
    latency=st.floats(0, 20),
    announce=st.booleans(),
)
def test_every_session_finishes_under_any_limit(
    kind, requests, seconds, sessions, latency, announce
):
    limit = kind(requests, seconds, unit="requests", announce=announce)
    result = run("dsh-hooks", Work(sessions, 4, latency=latency), limit, seed=1)
    assert result.finished == sessions


def test_nothing_is_held_on_a_route_that_has_shown_no_limit(rig):
    rig.start(*ALL).provider.script(None, Status(429), None, None, Status(500), None, Status(400))
    assert finished(rig, crowd(rig, 10, 5))
    assert not holds(rig)


def test_a_few_stray_refusals_slow_a_route_only_briefly(rig):
    rig.start(*ALL).provider.script(*[None] * 12, *[Status(429)] * 4)
    began = rig.clock.now()
    assert finished(rig, crowd(rig, 8, 30))
    sent = [call.at - began for call in rig.provider.calls if call.session_id == "session-1"]
    assert sent[-1] < 30 * 2 + 25
    assert sent[-1] - sent[-11] == pytest.approx(10 * 2, abs=1)


def test_a_limit_on_one_model_holds_nobody_on_another(rig):
    rig.start(*ALL).provider.rule = lambda call: Status(429) if call.model != "free" else None
    crowd(rig, 4, 3)
    rig.advance(10)
    rig.harness.open(LocalSession(Session("other"), RequestConfig("deepseek-official", "free")))
    assert rig.finish(rig.send(file_task("x", 3), "other")).finished
    assert holds(rig)
    assert "other" not in {wait.session_id for wait in holds(rig)}


def test_a_held_request_is_visible_and_can_be_cancelled(rig):
    rig.start(*ALL).provider.limit = TokenBucket(30_000)
    sessions = crowd(rig, 8, 3)
    rig.advance(30)
    held = next(each for each in rig.host.status()["waitingSessions"] if each["kind"] == "hold")
    assert "limit of deepseek-official/deepseek-v4-flash" in held["cause"]
    rig.wait(rig.harness.cancel(held["session"]))
    sent = len(rig.provider.calls)
    assert [s for s in sessions if not rig.finish(s).finished] == [held["session"]]
    assert held["session"] not in {call.session_id for call in rig.provider.calls[sent:]}


@pytest.mark.parametrize(
    "change", [("coordinator", "pacing", False), ("dsh-hooks", "disabled", "coordinator")]
)
def test_turning_pacing_off_releases_held_requests(rig, change):
    rig.start(*ALL).provider.limit = SlidingWindow(30_000)
    sessions = crowd(rig, 8, 1)
    rig.advance(30)
    rig.provider.limit = Limit()
    rig.host.settings.save(change[0], {change[1]: change[2]})
    rig.advance(0.2)
    rig.send("Any hook makes the host look at its settings.")
    began = rig.clock.now()
    assert finished(rig, sessions)
    assert rig.clock.now() - began < 10


def test_a_person_who_has_just_typed_goes_first(rig):
    rig.start(*ALL).provider.limit = TokenBucket(60_000)
    crowd(rig, 16, 10)
    rig.advance(200)
    config = rig.harness.get("session-1").config
    rig.harness.open(LocalSession(Session("person", interactive=True), config))
    sent = len(rig.provider.calls)
    assert rig.finish(rig.send("Say ok.", "person")).finished
    assert rig.provider.calls[sent].session_id == "person"


@pytest.mark.parametrize("kind", [TokenBucket, FixedWindow, SlidingWindow])
def test_a_saturated_provider_causes_no_migrations_and_serves_large_requests(rig, kind):
    rig.start(*ALL).provider.limit = kind(60_000, charge=0.25)
    sessions = [*crowd(rig, 8, 10), rig.send(file_task("large", 3, 12_000))]
    assert finished(rig, sessions)
    assert max(call.tokens for call in rig.provider.calls if call.answer) > 40_000
    assert not rig.signals(Migrated)


@pytest.mark.slow
def test_a_provider_that_refuses_everything_for_an_hour_causes_no_migrations(rig):
    began = rig.start(*ALL).clock.now()
    rig.provider.rule = lambda call: Status(429) if 5 < call.at - began < 3600 else None
    assert finished(rig, crowd(rig, 6, 6, tokens=2000))
    assert rig.clock.now() - began < 3750
    assert not rig.signals(Migrated)


@pytest.mark.parametrize("explain", [False, True])
def test_an_oversized_session_migrates_and_delays_no_healthy_one(rig, explain):
    rig.start(*ALL).provider.limit = SizeLimit(20_000, explain)
    sessions = [*crowd(rig, 4, 50), rig.send(file_task("large", 5, 4000))]
    assert finished(rig, sessions)
    assert [each.session_id for each in rig.signals(Migrated)] == sessions[-1:]
    assert {wait.session_id for wait in holds(rig)} <= set(sessions[-1:])


@pytest.mark.parametrize("charge", [0, 0.25])
def test_an_oversized_session_on_a_saturated_route_starves_nobody(rig, charge):
    rig.start(*ALL).provider.limit = TokenBucket(60_000, charge=charge)
    sessions = crowd(rig, 6, 25)
    rig.send(file_task("large", 2, 60_000))
    assert finished(rig, sessions)
    calls = rig.provider.calls
    assert not {each.session_id for each in rig.signals(Migrated)} & set(sessions)
    served = [call for call in calls if call.answer and call.session_id in sessions]
    assert fmean(call.tokens for call in served) * len(served) / (served[-1].at - calls[0].at) > 600


def test_an_oversized_session_on_a_saturated_route_migrates(rig):
    rig.start(*ALL).provider.limit = TokenBucket(60_000)
    crowd(rig, 6, 25)
    large = rig.send(file_task("large", 2, 60_000))
    rig.patience = 3600
    rig.until(lambda: rig.signals(Migrated), step=1)
    assert rig.signals(Migrated)[0].session_id == large


def test_a_hold_for_a_limit_on_tokens_says_so(rig):
    rig.start(*ALL).provider.limit = TokenBucket(60_000)
    assert finished(rig, crowd(rig, 6, 5, tokens=500))
    assert "TOKEN_LIMIT" in {wait.code for wait in holds(rig)}
    assert all(chinese(wait.cause) != wait.cause for wait in holds(rig))


def test_a_clock_that_is_set_back_strands_nobody(rig, mocker):
    rig.start(*ALL).provider.limit = ConcurrencyLimit(2)
    rig.host.settings.save(
        "coordinator", {"knownLimits": [{"route": ROUTE, "requestsPerMinute": 20}]}
    )
    sessions = crowd(rig, 6, 9)
    rig.advance(30)
    now = rig.clock.now
    mocker.patch.object(rig.clock, "now", lambda: now() - 3600)
    began = now()
    assert finished(rig, sessions)
    assert 90 < now() - began < 200
    assert not rig.host.status()["globalCooldown"]["active"]


@pytest.mark.harness("dsh")
def test_sessions_of_the_real_dsh_take_turns(rig):
    rig.provider.limit = TokenBucket(12, unit="requests", burst=4, charge=0.25)
    # Closed at first: on a busy machine dsh is too slow to reach the limit by itself.
    rig.provider.rule = lambda call: Status(429)
    sessions = crowd(rig.start(*ALL), 5, 2)
    rig.until(lambda: holds(rig))
    rig.provider.rule, opened = None, len(rig.provider.calls)
    assert finished(rig, sessions)
    assert len(set(rig.provider.written)) == len(rig.provider.written) == 10
    assert sum(call.fault is not None for call in rig.provider.calls[opened:]) <= 20


@pytest.mark.slow
def test_refusals_that_size_alone_explains_teach_no_rate(rig):
    """With the numbers in the refusals, this takes 214 s."""
    began = rig.start(*ALL).clock.now()
    rig.provider.limit = SizeLimit(9000, explain=False)
    assert finished(rig, crowd(rig, 30, 12, tokens=1000))
    assert rig.clock.now() - began < 1.5 * 214


def test_sessions_in_step_are_paced_although_each_refused_request_is_the_largest_yet(rig):
    rig.start(*ALL).provider.limit = SlidingWindow(20, unit="requests")
    assert finished(rig, crowd(rig, 10, 3))
    assert sum(call.fault is not None for call in rig.provider.calls) < 35


def test_a_route_that_refuses_nothing_does_not_load_numpy():
    program = """
import sys
from benchmarks.fleet import Work, run
from dsh_hooks.testing import Limit
assert run("dsh-hooks", Work(3, 3), Limit(), seed=1).finished == 3
assert "numpy" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], cwd=TESTS, check=True, timeout=60)
