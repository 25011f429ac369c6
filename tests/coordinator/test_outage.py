from itertools import pairwise

import pytest

from benchmarks.fleet import Work, run
from dsh_hooks.signals import Waiting
from dsh_hooks.testing import Answer, Cut, Limit, Reset, Status, file_task
from support import ALL


def down_for(rig, seconds, fault):
    ends = rig.clock.now() + seconds
    rig.provider.rule = lambda call: fault if call.at < ends else None
    return ends


@pytest.mark.parametrize("processes", [1, 3])
@pytest.mark.parametrize("fault", [Status(503), Reset()], ids=repr)
def test_one_request_probes_an_outage_and_its_success_wakes_everyone(fault, processes):
    def rule(seconds):
        return fault if 5 < seconds < 65 else None

    result = run("dsh-hooks", Work(16, 6), Limit(), seed=1, rule=rule, processes=processes)
    assert result.finished == 16
    assert result.refusals <= 45
    assert max(result.lags(65)) < 4


def test_a_probe_that_fails_slowly_seldom_wakes_everyone():
    def rule(seconds):
        return Status(503) if 5 < seconds < 305 else None

    result = run("dsh-hooks", Work(16, 6, failure_time=0.3), Limit(), seed=1, rule=rule)
    assert result.finished == 16
    assert result.refusals <= 350  # dsh's `always` meets 530, and lags by 4.5 s on average.
    assert max(result.lags(305)) < 3


def test_two_sessions_deep_in_backoff_still_resume_promptly(rig):
    ends = down_for(rig.start(*ALL), 500, Status(503))
    sessions = [rig.send("Say ok.") for _ in range(2)]
    assert all(rig.finish(session).finished for session in sessions)
    assert rig.clock.now() - ends < 4


@pytest.mark.parametrize("fault", [Status(503), Reset()], ids=repr)
def test_a_lone_session_that_has_been_served_resumes_promptly(rig, fault):
    assert rig.start(*ALL).run().finished
    ends = down_for(rig, 200, fault)
    assert rig.run().finished
    assert rig.clock.now() - ends < 4


def test_the_probes_first_output_wakes_everyone(rig):
    """Failures take seconds here, so a probe's mere lasting shows nothing."""
    ends = down_for(rig.start(*ALL), 60, Status(502))
    rig.provider.header_latency = lambda call: 2.5 * (call.at < ends)
    rig.provider.model = lambda call: Answer("word " * 50, chunk_size=5, chunk_seconds=1)
    sessions = [rig.send("Say ok.") for _ in range(4)]
    assert all(rig.finish(session).finished for session in sessions)
    served = [call.at for call in rig.provider.calls if call.answer and call.working]
    assert max(served) - min(served) < 1.5


def test_billed_failures_are_not_tried_again_sooner(rig):
    assert rig.start(*ALL).run().finished
    down_for(rig, 200, Cut())
    sessions = [rig.send("Say ok.") for _ in range(3)]
    assert all(rig.finish(session).finished for session in sessions)
    assert not any(wait.by == "coordinator" for wait in rig.signals(Waiting))


@pytest.mark.parametrize("status", [503, 429])
def test_a_lone_session_that_was_never_served_keeps_reconnects_schedule(rig, status):
    down_for(rig.start("coordinator", "reconnect"), 150, Status(status))
    assert rig.run().finished
    gaps = [round(b.at - a.at) for a, b in pairwise(rig.provider.calls)]
    assert gaps[5:] == [1, 2, 4, 8, 16, 32, 60, 60]


@pytest.mark.parametrize("status", [503, 429])
def test_a_stated_wait_is_never_cut_short(rig, status):
    down_for(rig.start(*ALL), 10, Status(status, headers={"retry-after": "45"}))
    began = rig.clock.now()
    sessions = [rig.send("Say ok.") for _ in range(3)]
    rig.advance(15)
    rig.send("Say ok.")
    assert all(rig.finish(session).finished for session in sessions)
    refused = {call.session_id for call in rig.provider.calls if call.fault}
    again = [call.at for call in rig.provider.calls if call.answer and call.session_id in refused]
    assert min(again) - began >= 45


def test_a_long_stated_wait_is_not_polled(rig):
    assert rig.start(*ALL).run().finished
    down_for(rig, 3000, Status(429, headers={"retry-after": "3000"}))
    assert rig.run().finished
    assert sum(call.working for call in rig.provider.calls) < 15


def test_sessions_that_fail_for_reasons_of_their_own_do_not_hold_up_the_rest(rig):
    rig.start(*ALL).provider.rule = lambda call: Status(500) if "bad" in call.conversation else None
    rig.provider.latency = lambda call: 5
    for _ in range(3):
        rig.send("bad")
    began = rig.clock.now()
    assert rig.run(file_task("good", 59)).finished
    assert rig.clock.now() - began < 300 + 15
    assert sum(call.fault is not None for call in rig.provider.calls) < 60


def test_cancelling_the_probe_strands_nobody(rig):
    down_for(rig.start(*ALL), 30, Status(503))
    sessions = [rig.send("Say ok.") for _ in range(4)]
    rig.advance(10)
    for call in rig.provider.calls[-2:]:
        rig.wait(rig.harness.cancel(call.session_id))
    assert sum(rig.finish(session).finished for session in sessions) == 2


@pytest.mark.harness("dsh")
@pytest.mark.slow
def test_sessions_of_the_real_dsh_share_one_probe(rig):
    rig.start(*ALL).provider.rule = lambda call: Status(503)
    sessions = [rig.send("Say ok.") for _ in range(6)]

    def lone_probes():
        """A busy machine can delay a failure so long that it wakes everyone, so any row will do."""
        gaps = [b.at - a.at for a, b in pairwise(rig.provider.calls[-5:])]
        return len(gaps) == 4 and all(2 < gap < 10 for gap in gaps)

    rig.until(lone_probes)
    rig.provider.rule = None
    assert all(rig.finish(session).finished for session in sessions)
    assert any("one request at a time" in wait.cause for wait in rig.signals(Waiting))
