from dsh_hooks.builtin.token_budget import VARIABLE
from dsh_hooks.signals import GaveUp, Migrated
from dsh_hooks.testing import file_task
from support import ALL, limit_above_first_request


def budget(tokens):
    return {"token-budget": {"tokenBudget": tokens}}


def spent(rig):
    return sum(call.tokens for call in rig.provider.calls if call.answer)


def test_a_task_stops_within_its_budget_and_the_next_has_its_own(rig):
    rig.start(*ALL, settings=budget(20_000)).run(file_task("a", 50, 500))
    assert "token budget of 20,000 is spent" in rig.signals(GaveUp)[0].reason
    assert 12_000 < spent(rig) <= 20_000
    assert rig.run(file_task("b", 2)).finished


def test_the_budget_holds_across_handoffs(rig):
    handoffs = {"migrate-on-429": {"handoffMode": "new-session"}}
    rig.start(*ALL, settings=budget(100_000) | handoffs)
    limit_above_first_request(rig.provider, 7000)
    rig.run(file_task("a", 200, 2000))
    assert len(rig.signals(Migrated)) >= 2
    assert "token budget" in rig.signals(GaveUp)[0].reason
    assert spent(rig) <= 102_000


def test_the_command_line_outranks_the_setting(rig, monkeypatch):
    monkeypatch.setenv(VARIABLE, "0")
    assert rig.start(settings=budget(1)).run().finished
