from random import Random

import pytest

from dsh_hooks import SettingsError
from dsh_hooks.signals import Migrated, Waiting
from dsh_hooks.testing import Reset, SizeLimit, Status, file_task

FIRST_PARTY = ("coordinator", "migrate-on-429", "reconnect")
OWN = "deepseek-v4-flash"


def start(rig, failing, models="relay/b, relay/c", **options):
    """`failing` maps models to their fault, and may be changed during the run."""
    rig.start("fallback", *FIRST_PARTY, settings={"fallback": {"models": models}}, **options)
    rig.provider.rule = lambda call: failing.get(call.model)
    return failing


def steps(rig):
    return [call.model for call in rig.provider.calls if call.working]


def probes(rig, model):
    return [call for call in rig.provider.calls if not call.working and call.model == model]


def test_it_does_nothing_until_configured(rig):
    rig.start("fallback", *FIRST_PARTY).provider.script(*[Status(503)] * 8)
    assert rig.run().finished
    assert {call.model for call in rig.provider.calls} == {OWN}
    assert "fallback" not in rig.retries()


def test_a_brief_failure_switches_nothing(rig):
    start(rig, {})
    rig.provider.script(Status(503), Status(503), None, Status(503), Status(503))
    assert rig.run(file_task("a", 1)).finished
    assert {call.model for call in rig.provider.calls} == {OWN}


@pytest.mark.harness
def test_it_moves_to_another_provider_and_returns_with_no_failed_step(rig):
    failing = start(rig, {OWN: Status(503)}, "relay/typo, nowhere/b, relay/relay-model")
    failing |= {"typo": Status(404, "The model does not exist"), "b": Status(401)}
    rig.provider.latency = lambda call: 15 * call.working
    session_id = rig.send(file_task("a", 8))
    rig.until(lambda: rig.provider.written)
    del failing[OWN]
    assert rig.finish(session_id).finished
    assert rig.provider.written == [f"a-{number}.txt" for number in range(1, 9)]
    assert steps(rig)[:4] == [OWN, OWN, OWN, "relay-model"]
    assert rig.retries() == ["provider-policy", "provider-policy", "fallback"]
    first, _, _, backup, *_, last = [call for call in rig.provider.calls if call.working]
    assert (last.model, last.max_tokens) == (OWN, first.max_tokens)
    assert backup.max_tokens != first.max_tokens


def test_a_long_outage_costs_a_few_probes_and_no_further_failed_step(rig):
    start(rig, {OWN: Status(503)})
    rig.provider.latency = lambda call: 60 * call.working
    result = rig.run(file_task("a", 60))
    assert steps(rig) == [OWN] * 3 + ["b"] * 61
    assert 5 <= len(probes(rig, OWN)) <= 12
    assert not probes(rig, "c")
    assert rig.host.status()["modelsDown"] == [f"deepseek-official/{OWN}"]
    assert rig.harness.get(result.session_id).notes == [
        f"Using relay/b while deepseek-official/{OWN} fails"
    ]


@pytest.mark.parametrize("awaited", [False, True])
@pytest.mark.parametrize(
    "fault", [Status(429, headers={"retry-after": "900"}), Status(402, "Insufficient Balance")]
)
def test_a_long_stated_wait_or_a_spent_quota_switches_at_once(rig, fault, awaited):
    start(rig, {OWN: fault}, awaited=awaited)
    began = rig.clock.now()
    assert rig.run().finished
    assert steps(rig) == [OWN, "b"]
    assert rig.clock.now() - began < 1


def test_a_model_is_left_alone_for_the_wait_that_it_stated(rig):
    start(rig, {})
    rig.provider.script(Status(429, headers={"retry-after": "900"}))
    rig.provider.latency = lambda call: 60 * call.working
    assert rig.run(file_task("a", 20)).finished
    first, second, *_ = [call.at for call in rig.provider.calls if call.model == OWN]
    assert second - first >= 900
    assert steps(rig)[-1] == OWN


def test_failures_on_a_backup_do_not_count_against_the_first(rig):
    failing = start(rig, {OWN: Status(503)})
    assert rig.run().finished
    failing.clear()
    failing["b"] = Status(503)
    assert rig.run().finished
    assert steps(rig)[4:] == ["b", "b", "b", "c"]
    rig.advance(30)
    rig.provider.latency = lambda call: call.working
    assert rig.run(file_task("a", 1)).finished
    assert steps(rig)[8:] == ["c", OWN]
    assert rig.host.status()["modelsDown"] == ["relay/b"]


@pytest.mark.parametrize("fault", [Status(401), Status(400), Status(402), Status(503)])
def test_a_backup_that_breaks_never_ends_a_task_that_waiting_would_finish(rig, fault):
    start(rig, {}, "relay/b")
    over = rig.clock.now() + 1800

    def rule(call):
        if call.model == "b":
            return fault if call.working else None
        return Status(503) if call.at < over else None

    rig.provider.rule = rule
    assert rig.run().finished
    assert rig.clock.now() < over + 90
    assert len(rig.provider.calls) < 100
    assert not rig.signals(Migrated)


def test_with_all_down_it_waits_for_the_model_that_is_back_first(rig):
    start(rig, {}, "relay/b")
    rig.provider.script(*(Status(429, headers={"retry-after": wait}) for wait in ("100", "900")))
    assert rig.run().finished
    assert steps(rig) == [OWN, "b", OWN]
    assert rig.provider.calls[-1].at - rig.provider.calls[0].at == pytest.approx(100, abs=2)


def test_when_no_model_can_work_the_task_ends_with_its_own_models_failure(rig):
    start(rig, {})
    rig.provider.script(Status(401), Status(400), Status(400), Status(401))
    assert rig.run().end.failure.code == "AUTH"
    assert steps(rig) == [OWN, "b", "c", OWN]


def test_a_bad_request_is_not_the_models_fault(rig):
    start(rig, {OWN: Status(400)})
    assert not rig.run().finished
    assert {call.model for call in rig.provider.calls} == {OWN}


def test_a_model_that_passes_probes_and_fails_steps_is_tried_ever_less_often(rig):
    start(rig, {})
    rig.provider.rule = lambda call: Status(503) if call.working and call.model == OWN else None
    rig.provider.latency = lambda call: 10 * call.working
    assert rig.run(file_task("a", 180)).finished
    assert steps(rig).count(OWN) <= 10
    assert set(rig.retries()[2:]) == {"fallback"}


def test_sessions_share_what_is_known_of_a_model(rig):
    start(rig, {OWN: Status(503)})
    rig.provider.latency = lambda call: 1
    sessions = [rig.send(file_task(f"s{number}", 2)) for number in range(8)]
    assert all(rig.finish(each).finished for each in sessions)
    assert len(probes(rig, "b")) == 1
    waits = len(rig.signals(Waiting))
    assert rig.run().finished
    assert len(rig.signals(Waiting)) == waits


@pytest.mark.harness
def test_a_session_that_outgrows_a_backup_migrates_and_still_returns(rig):
    failing = start(rig, {OWN: Status(402, "Insufficient Balance")}, "relay/relay-model")
    assert rig.run().finished
    rig.provider.limit = SizeLimit(rig.provider.calls[-1].tokens + 5000)
    result = rig.run(file_task("a", 4, tokens=1500))
    assert result.finished
    assert rig.signals(Migrated)
    assert rig.provider.written == [f"a-{number}.txt" for number in range(1, 5)]
    failing.clear()
    rig.provider.limit = SizeLimit(10**9)
    rig.host.settings.save("fallback", {"models": []})
    assert rig.finish(rig.send("Say ok.", result.session_id)).finished
    assert steps(rig)[-1] == OWN


def test_a_model_without_its_provider_is_refused(rig):
    start(rig, {})
    with pytest.raises(SettingsError, match="provider/model"):
        rig.host.settings.save("fallback", {"models": "deepseek-v4-pro"})


@pytest.mark.parametrize("seed", range(15))
def test_whatever_the_backups_do_a_task_finishes_once_its_own_model_is_back(rig, seed):
    random = Random(seed)
    passing = [Status(503), Status(429), Status(429, headers={"retry-after": "200"}), Reset()]
    faults = {OWN: passing, "b": [*passing, Status(401), Status(400)], "c": [Status(402), Reset()]}
    odds = {model: random.choice([0.3, 0.9, 1]) for model in faults}
    over = rig.clock.now() + 1500

    def rule(call):
        failing = random.random() < odds[call.model] and (call.model != OWN or call.at < over)
        return random.choice(faults[call.model]) if failing else None

    start(rig, {}, awaited=seed % 2)
    rig.provider.rule, rig.provider.latency = rule, lambda call: 5
    sessions = [rig.send(file_task(f"s{number}", 8)) for number in range(3)]
    assert all(rig.finish(each).finished for each in sessions)
    assert len(rig.provider.written) == len(set(rig.provider.written)) == 24
    assert len(rig.provider.calls) < 500
