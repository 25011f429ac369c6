"""A request counts against a limit only once every other plugin has let it go."""

import pytest

from dsh_hooks import Hold, hookimpl
from dsh_hooks.signals import Migrated
from dsh_hooks.testing import file_task
from support import ALL, limit_above_first_request

both_harnesses = pytest.mark.harness("memory", "dsh")


def known(**limit):
    return {"coordinator": {"knownLimits": [{"route": "deepseek-official", **limit}]}}


@both_harnesses
def test_a_pause_does_not_let_a_burst_past_a_known_limit(rig):
    class Pause:
        def __init__(self, context):
            self.clock, self.ends = context.clock, context.clock.now() + 130

        @hookimpl
        def admit_request(self):
            left = self.ends - self.clock.now()
            return Hold(lambda: self.clock.sleep(left), "paused") if left > 0 else None

    rig.start("coordinator", Pause, settings=known(requestsPerMinute=3))
    sessions = [rig.send("Say ok.") for _ in range(5)]
    assert all(rig.finish(session).finished for session in sessions)
    sent = [call.at for call in rig.provider.calls]
    assert all(later - earlier > 55 for earlier, later in zip(sent, sent[3:], strict=False))


@both_harnesses
def test_a_message_to_a_migrated_session_does_not_deadlock_it_with_its_successor(rig):
    rig.start(*ALL, settings=known(concurrent=1))
    limit_above_first_request(rig.provider, 6000)
    rig.provider.latency = lambda call: 1
    session = rig.send(file_task("a", 6, 2000))
    rig.until(lambda: rig.signals(Migrated))
    rig.send("How is it going?", session)
    assert rig.finish(rig.signals(Migrated)[0].successor_id).finished
    rig.finish(session)
    assert "a-6.txt" in rig.provider.written
