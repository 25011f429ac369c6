import asyncio

import pytest

from dsh_hooks import Action, Failure, Outcome, Request, Session
from dsh_hooks.signals import CooldownBegan, Waiting
from dsh_hooks.testing import SizeLimit, Status, file_task
from support import ALL

REFUSED = Outcome(Failure("RATE_LIMIT"))


def start(rig, **settings):
    return rig.start("coordinator", settings={"coordinator": {"pacing": False, **settings}})


def finish(rig, *sessions, outcome=REFUSED, provider="p"):
    for session in sessions:
        request = Request("r", Session(session), provider, "m")
        rig.wait(rig.host.admit_request(request))
        rig.host.request_finished(request, outcome)


def ask(rig, kind="migrate", session="a", provider="p", urgent=False, fails=False):
    async def act():
        async with rig.host.permit(Action(kind, Session(session), provider, urgent)) as objection:
            if fails and objection is None:
                raise OSError
            return objection

    return rig.wait(act())


def cooldowns(rig):
    return rig.signals(CooldownBegan)


@pytest.mark.parametrize(
    ("sessions", "settings", "begins"),
    [
        ("aba", {}, True),
        ("ab", {}, False),
        ("aaaaa", {}, False),
        ("abab", {"providerBurstSessions": 3}, False),
        ("ababc", {"providerBurstSessions": 3}, True),
        ("ab", {"providerBurstCount": 2}, True),
    ],
)
def test_enough_failures_of_enough_sessions_begin_a_cooldown(rig, sessions, settings, begins):
    finish(start(rig, **settings), *sessions)
    assert [each.until - rig.clock.now() for each in cooldowns(rig)] == [60] * begins
    assert rig.host.status()["globalCooldown"]["active"] is begins


def test_only_rate_limits_within_the_window_count(rig):
    finish(start(rig), "a", "b")
    rig.advance(31)
    finish(rig, "a", "a", "a")
    finish(rig, "b", outcome=Outcome(Failure("SERVER")))
    finish(rig, "b", outcome=Outcome(Failure("RATE_LIMIT", oversized=True)))
    assert not cooldowns(rig)


def test_failures_in_a_cooldown_do_not_renew_it(rig):
    finish(start(rig), *"aba")
    rig.advance(59)
    finish(rig, *"ababab")
    rig.advance(1)
    assert len(cooldowns(rig)) == 1
    assert ask(rig, "continue") is None


def test_a_session_that_failed_throughout_is_considered_before_the_next_cooldown(rig):
    finish(start(rig), *"abab")
    rig.advance(70)
    finish(rig, *"cdcdcd", "b")
    assert len(cooldowns(rig)) == 1
    assert ask(rig, session="b") is None


def test_a_session_in_a_backoff_of_any_length_is_considered_before_the_next_cooldown(rig):
    finish(start(rig), *"aba")
    assert ask(rig, session="slow")
    rig.host.emit(Waiting("slow", "retry", "some plugin", "", rig.clock.now() + 600))
    rig.advance(500)
    finish(rig, *"cdc")
    assert len(cooldowns(rig)) == 1


def test_a_session_that_never_returns_does_not_prevent_cooldowns(rig):
    finish(start(rig), *"aba")
    assert ask(rig, session="gone")
    rig.advance(140)
    finish(rig, *"cdc")
    assert len(cooldowns(rig)) == 2


@pytest.mark.parametrize("kind", ["continue", "migrate"])
def test_a_cooldown_puts_off_automatic_actions_until_its_end(rig, kind):
    finish(start(rig), *"aba")
    rig.advance(20)
    assert ask(rig, kind).delay == pytest.approx(40)
    rig.advance(40.001)
    assert ask(rig, kind) is None


def test_sessions_whose_continues_were_put_off_all_finish(rig):
    rig.start("coordinator", "migrate-on-429", settings={"coordinator": {"pacing": False}})
    ends = rig.clock.now() + 30
    rig.provider.rule = lambda call: Status(429) if call.at < ends else None
    sessions = [rig.send("Say ok.") for _ in range(3)]
    assert all(rig.finish(session).finished for session in sessions)
    served = [call.at for call in rig.provider.calls if call.answer]
    assert min(served) >= cooldowns(rig)[0].until


@pytest.mark.parametrize("urgent", [False, True])
def test_every_migration_obeys_the_mutex(rig, urgent):
    start(rig)

    async def rivals():
        async with rig.host.permit(Action("migrate", Session("a"), "p")) as first:
            for _ in range(2):
                async with rig.host.permit(Action("migrate", Session("b"), "q", urgent)) as second:
                    assert second.delay < 1
            return first, rig.host.status()["globalCooldown"]["inflight"]

    assert rig.wait(rivals()) == (None, True)
    assert ask(rig, session="b", provider="q", urgent=urgent) is None


def test_a_cancelled_migration_frees_the_mutex(rig):
    start(rig)

    async def hang():
        async with asyncio.timeout(5), rig.host.permit(Action("migrate", Session("a"), "p")):
            await rig.clock.sleep(10)

    with pytest.raises(TimeoutError):
        rig.wait(hang())
    assert ask(rig, session="b") is None


def test_a_successful_migration_begins_a_cooldown_and_a_failed_one_does_not(rig):
    with pytest.raises(OSError):
        ask(start(rig, globalCooldownMs=9000), fails=True)
    assert ask(rig) is None
    now = round(rig.clock.now() * 1000)
    assert ask(rig, session="b").delay == pytest.approx(9)
    assert rig.host.status()["globalCooldown"] == {
        "active": True,
        "until": now + 9000,
        "cooldownMs": 9000,
        "inflight": False,
        "lastMigrationAt": now,
        "providers": {"p": now + 9000},
    }


def test_sessions_that_still_fail_are_migrated_in_turn(rig):
    rig.start(*ALL)
    rig.provider.limit = SizeLimit(20_000, explain=False)
    sessions = [rig.send(file_task(name, 5, 4000)) for name in "abc"]
    results = [rig.finish(session) for session in sessions]
    assert all(result.finished and result.session_id not in sessions for result in results)
    ends = [each.until for each in cooldowns(rig) if "migrated" in each.reason]
    assert len(ends) == len(set(ends)) == 3


def test_an_urgent_migration_ignores_the_cooldown(rig):
    finish(start(rig), *"aba")
    assert ask(rig, urgent=True) is None


def test_bursts_and_cooldowns_are_per_provider(rig):
    finish(start(rig), *"aba")
    finish(rig, "c", provider="q")
    assert [each.provider for each in cooldowns(rig)] == ["p"]
    assert ask(rig, provider="q") is None
