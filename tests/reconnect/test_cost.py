"""`maxBilledFailures` bounds a step's billed attempts, whichever plugin resends them."""

import pytest

from dsh_hooks.signals import GaveUp
from dsh_hooks.testing import Answer, Empty
from support import ALL


@pytest.mark.parametrize(
    "fault", [Answer(reasoning="Hm."), Empty()], ids=["by-the-watchdog", "by-the-provider-policy"]
)
@pytest.mark.harness("memory", "dsh")
def test_no_plugin_resends_beyond_the_bound(rig, fault):
    rig.start(*ALL, settings={"reconnect": {"maxBilledFailures": 2}})
    rig.provider.rule = lambda call: fault
    assert not rig.run().finished
    assert len(rig.provider.calls) == 2
    assert "maxBilledFailures" in rig.signals(GaveUp)[0].reason
