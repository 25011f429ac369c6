"""A failure that repeats is put down to its true cause, whatever its code."""

import random

import pytest
from attrs import evolve

from dsh_hooks import RetryPolicy, hookimpl
from dsh_hooks.signals import GaveUp, Remedied
from dsh_hooks.testing import (
    Answer,
    Call,
    Empty,
    SizeLimit,
    SlidingWindow,
    Status,
    TokenBucket,
    file_task,
)
from dsh_hooks.testing.model import file_writer
from support import steps

TASK = file_task("a", 6, 1000)
DISGUISES = [
    Status(400, "bad request"),
    Status(500, ""),
    Status(429, "slow down"),
    Status(403, "no"),
    Status(503, ""),
]


@pytest.fixture
def provider(start):
    return start("reconnect", policy=RetryPolicy()).provider


def remedies(rig):
    return [each.kind for each in rig.signals(Remedied)]


@pytest.mark.parametrize("fault", [*DISGUISES, Empty()])
def test_a_hidden_overflow_is_mended_like_any_other(rig, provider, migrations, fault):
    provider.rule = lambda call: fault if call.tokens > 9000 else None
    assert rig.run(TASK).finished
    assert provider.written == steps("a", 6)
    assert migrations()
    assert "withheld" not in remedies(rig)


@pytest.mark.parametrize(
    ("fault", "cap", "expected"),
    [
        *((fault, 20_000, 16_384) for fault in DISGUISES),
        (Status(400, "the output may be 1 to 12,288 long"), 12_288, 12_288),
        (Status(400, "at most 4096"), 4096, 4096),
        (Status(429, "output tokens per minute (OTPM): Limit 6000, Requested 256000"), 6000, 4096),
    ],
)
def test_an_output_cap_is_found_once_for_the_route(rig, provider, migrations, fault, cap, expected):
    provider.rule = lambda call: fault if call.max_tokens > cap else None
    assert rig.run(TASK).finished
    provider.calls.clear()
    assert rig.run(TASK).finished
    assert {(call.max_tokens, call.fault) for call in provider.calls} == {(expected, None)}
    assert (remedies(rig), migrations()) == (["lowered"], [])


@pytest.mark.parametrize("fault", DISGUISES)
@pytest.mark.parametrize("poisoned", [{5}, {1}, {0, 3}])
def test_refused_results_are_withheld_alone_however_old(rig, provider, migrations, fault, poisoned):
    session = rig.run(file_task("a", 6)).session_id
    entries = rig.harness.sessions[session].entries
    results = [at for at, entry in enumerate(entries) if entry.kind == "result"]
    for number in poisoned:
        entries[results[number]] = type(entries[0])("result", "POISON", entries[results[number]].id)
    provider.rule = lambda call: fault if "POISON" in call.conversation else None
    assert rig.finish(rig.send("Go on.", session)).finished
    assert provider.calls[-1].conversation.count("[withheld") == len(poisoned)
    assert (remedies(rig), migrations()) == (["withheld"], [])


def test_the_users_own_words_are_never_withheld(rig, provider, migrations):
    session = rig.run(file_task("a", 2)).session_id
    provider.rule = lambda call: Status(400, "risk") if "forbidden" in call.conversation else None
    assert not rig.finish(rig.send("Something forbidden.", session)).finished
    assert "your own words" in rig.signals(GaveUp)[0].reason
    assert (remedies(rig), migrations()) == ([], [])


@pytest.mark.parametrize("kind", [TokenBucket, SlidingWindow])
@pytest.mark.parametrize("seed", range(6))
def test_other_traffic_that_fills_the_key_does_not_pass_for_size(
    rig, provider, migrations, kind, seed
):
    chance = random.Random(seed)
    provider.limit, provider.latency = kind(100_000), lambda call: 3
    size, gap = chance.choice([500, 2000, 6000]), chance.uniform(0.1, 0.3)

    async def crowd():
        await rig.clock.sleep(5)
        for _ in range(int((180 + 140 * seed) / gap)):
            provider.limit.check(Call("other", size, at=rig.clock.now()))
            await rig.clock.sleep(gap)

    session = rig.send(file_task("a", 20, 500))
    rig.wait(crowd())
    assert rig.finish(session).finished
    assert (remedies(rig), migrations()) == ([], [])


@pytest.mark.parametrize("charge", [0, 0.25])
def test_a_limit_that_the_key_can_never_hold_is_found_in_the_end(rig, provider, migrations, charge):
    provider.limit = TokenBucket(9000, charge=charge)
    assert rig.run(TASK).finished
    assert provider.written == steps("a", 6)
    assert migrations()


@pytest.mark.parametrize("seed", range(6))
def test_a_pool_that_often_calls_good_requests_invalid_costs_nothing(
    rig, provider, migrations, seed
):
    chance = random.Random(seed)
    provider.script(None)
    provider.rule = lambda call: Status(400) if provider.written and chance.random() < 0.4 else None
    assert rig.run(file_task("a", 60)).finished
    assert (remedies(rig), migrations()) == ([], [])


def test_sessions_that_meet_the_same_limit_prove_it_once(rig, provider):
    provider.limit, provider.latency = SizeLimit(9000, explain=False), lambda call: 2
    began = rig.clock.now()
    sessions = [rig.send(file_task(f"t{number}", 12, 1000)) for number in range(30)]
    assert all(rig.finish(session).finished for session in sessions)
    assert rig.clock.now() - began < 150
    assert sum(not call.working for call in provider.calls) < 25


def test_a_cap_that_another_plugin_undoes_ends_in_a_stop_and_no_loop(rig, start):
    class Undoing:
        priority = -999

        @hookimpl(wrapper=True, tryfirst=True)
        def agent_request(self):
            return evolve((yield), max_tokens=256_000)

    start(Undoing, "reconnect").provider.rule = lambda call: (
        Status(400) if call.max_tokens > 70_000 else None
    )
    assert not rig.run().finished
    assert len(rig.provider.calls) < 150


def test_a_crowded_key_that_counts_max_tokens_leaves_no_tiny_cap_behind(rig, provider):
    until = rig.clock.now() + 240
    provider.rule = lambda call: (
        Status(429) if call.at < until and call.tokens + call.max_tokens > 8000 else None
    )
    assert rig.run(TASK).finished
    assert provider.calls[-1].max_tokens == 256_000


def test_a_long_message_is_not_blamed_on_a_fresh_session(rig, provider):
    provider.limit = SizeLimit(9000)
    assert not rig.run("word " * 9000).finished
    assert "Shorten the message" in rig.signals(GaveUp)[0].reason


def test_switching_migration_on_reaches_a_session_that_waits(rig, start, migrations):
    start("reconnect", quickOn=False).provider.script(Status(429, headers={"retry-after": "2"}))
    rig.provider.script(*[Status(503)] * 7)
    rig.provider.model = lambda call: Answer("ok") if call.working else file_writer(call)
    session = rig.send("Say ok.")
    rig.until(lambda: sum(call.working for call in rig.provider.calls) == 8)
    rig.advance(1)
    switched_at = rig.clock.now()
    rig.host.settings.save("migrate-on-429", {"quickOn": True})
    assert rig.finish(session).finished
    assert rig.provider.calls[-1].at - switched_at < 1
