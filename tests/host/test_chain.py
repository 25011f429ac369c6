import itertools

import pytest

from dsh_hooks import Defer, Host, Retry, RetryPolicy, Stop, hookimpl
from dsh_hooks.host.loading import installed
from dsh_hooks.signals import Waiting
from dsh_hooks.testing import Cut, MemoryHarness, Provider, SizeLimit, Status, file_task
from support import ALL

ALWAYS = RetryPolicy("always")


def plugin(name, answer=None, **options):
    return type(name, (), {"agent_request_error": hookimpl(**options)(lambda self: answer)})


def delays(rig):
    return [later.at - earlier.at for earlier, later in itertools.pairwise(rig.provider.calls)]


def test_prepended_plugins_precede_the_policy_which_precedes_reconnect(rig):
    others = [plugin("z", tryfirst=True), plugin("plain"), plugin("a", trylast=True)]
    rig.start(*others, *ALL).provider.script(Cut())
    assert rig.run().finished
    expected = ["watchdog", "migrate-on-429", "z"]
    expected += ["provider-policy", "plain", "a", "reconnect"]
    assert rig.asked() == rig.host.chain("agent_request_error") == expected


def test_every_discovery_order_gives_the_same_chain():
    sources = {name: installed()[name] for name in ALL}
    sources |= {name: plugin(name) for name in ("one", "two")}
    chains = {
        tuple(Host(MemoryHarness(Provider()), dict(order)).chain("agent_request_error"))
        for order in itertools.islice(itertools.permutations(sources.items()), 0, None, 7)
    }
    assert chains == {("watchdog", "migrate-on-429", "provider-policy", "one", "two", "reconnect")}


def test_settings_reorder_and_disable_plugins(rig):
    host = {"order": ["Reconnect", "provider_policy"], "disabled": "coordinator"}
    rig.start(*ALL, settings={"dsh-hooks": host}).provider.script(Status(503))
    assert rig.host.chain("agent_request_error") == [
        "reconnect",
        "provider-policy",
        "watchdog",
        "migrate-on-429",
    ]
    assert rig.run().finished
    assert rig.retries() == ["reconnect"]


@pytest.mark.parametrize("name", ALL)
def test_each_plugin_works_with_the_others_disabled(rig, name):
    rig.start(*ALL, settings={"dsh-hooks": {"disabled": [each for each in ALL if each != name]}})
    rig.provider.script(Cut() if name == "reconnect" else Status(429))
    if name == "migrate-on-429":
        rig.provider.limit = SizeLimit(9000)
    assert rig.run(file_task("a", 6, 1000)).finished
    assert rig.provider.written == [f"a-{step}.txt" for step in range(1, 7)]
    assert set(rig.asked()) == {name, "provider-policy"} - {"coordinator"}


def test_normal_retries_five_times_with_jittered_doubling(rig):
    rig.start().provider.script(*[Status(503)] * 9)
    assert rig.run().end.failure.code == "SERVER"
    assert delays(rig) == pytest.approx([0.5, 1, 2, 4, 8], rel=0.1)
    assert delays(rig) != pytest.approx([0.5, 1, 2, 4, 8], rel=0.001)


def test_takes_its_values_from_the_providers_policy(rig):
    policy = RetryPolicy("normal", 3, frozenset({"STREAM_CLOSED"}), 2000, 5000, 0)
    rig.start(policy=policy).provider.script(*[Cut()] * 9)
    assert not rig.run().finished
    assert delays(rig) == pytest.approx([2, 4, 5])


def test_a_stated_wait_within_the_cap_replaces_the_backoff_and_a_longer_one_is_passed_on(rig):
    waits = [Status(429, headers={"retry-after": seconds}) for seconds in ("7", "12")]
    rig.start("reconnect").provider.script(*waits, Cut())
    assert rig.run().finished
    assert rig.retries() == ["provider-policy", "reconnect", "reconnect"]
    assert delays(rig)[:2] == pytest.approx([7, 12])


@pytest.mark.harness("memory")
def test_passes_when_the_provider_has_no_policy(rig):
    rig.start("reconnect", policy=None).provider.script(Status(503))
    assert rig.run().finished
    assert rig.retries() == ["reconnect"]


def test_a_spent_budget_falls_to_reconnect_and_is_renewed_each_step(rig):
    rig.start("reconnect").provider.script(*[Status(503)] * 7, None, Status(503))
    assert rig.run(file_task("a", 1)).finished
    assert rig.retries() == ["provider-policy"] * 5 + ["reconnect"] * 2 + ["provider-policy"]


@pytest.mark.harness
def test_always_takes_downstreams_retry_and_makes_no_second_loop(rig):
    rig.start("reconnect", policy=ALWAYS).provider.script(Status(503), Status(503), Status(401))
    assert rig.run().finished
    assert rig.retries() == ["reconnect", "reconnect", "provider-policy"]
    assert rig.asked().count("reconnect") == 3
    assert len(rig.provider.calls) == 4


def test_always_has_no_limit_even_past_the_float_range(rig):
    rig.start(policy=ALWAYS).provider.script(*[Status(401)] * 1100)
    assert rig.run().finished
    assert max(delays(rig)) <= 10.001


@pytest.mark.parametrize("policy", [RetryPolicy(), ALWAYS], ids=["normal", "always"])
@pytest.mark.parametrize("options", [{"tryfirst": True}, {}], ids=["before", "after"])
def test_a_stop_is_final_in_both_modes(rig, policy, options):
    rig.start(plugin("stopper", Stop("enough"), **options), "reconnect", policy=policy)
    rig.provider.script(Cut())
    assert not rig.run().finished
    assert len(rig.provider.calls) == 1


@pytest.mark.harness("dsh")
def test_dshs_retry_adds_no_second_round_and_its_compaction_still_runs(rig):
    rig.start().provider.script(*[Status(503)] * 6)
    assert not rig.run().finished
    assert len(rig.provider.calls) == 6
    overflow = Status(400, "This model's maximum context length is 9000 tokens.")
    rig.provider.script(None, None, None, overflow)
    assert rig.run(file_task("a", 4, 2000)).finished
    assert "compaction/summary" in [each["event"]["type"] for each in rig.session_events]
    assert rig.provider.written == [f"a-{step}.txt" for step in range(1, 5)]


def test_deferred_work_that_gives_none_asks_the_rest_once(rig):
    async def look(rest):
        await rig.clock.sleep(100)
        assert await rest() == await rest() == Retry(1)

    rig.start(plugin("slow", Defer(look), tryfirst=True), "reconnect").provider.script(Cut())
    assert rig.run().finished
    assert rig.asked().count("reconnect") == 1
    assert delays(rig) == pytest.approx([101])


def test_waking_a_session_never_cuts_a_stated_wait_short(rig):
    rig.start(plugin("slow", Retry(500), tryfirst=True))
    rig.provider.script(Status(429, headers={"retry-after": "30"}))
    session = rig.send("Say ok.")
    rig.until(lambda: rig.signals(Waiting))
    rig.host.wake(session)
    assert rig.finish(session).finished
    assert delays(rig) == pytest.approx([30])
