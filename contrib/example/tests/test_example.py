import pytest

from dsh_hooks.testing import Status

ROTATING = Status(401, "key rotation in progress")


@pytest.mark.harness
def test_a_key_rotation_is_waited_out_and_an_outage_is_left_to_others(rig):
    rig.start("example", "reconnect")
    rig.provider.script(ROTATING, Status(503))
    assert rig.run().finished
    assert rig.asked() == ["example", "example", "provider-policy"]
    assert rig.retries() == ["example", "provider-policy"]


def test_without_the_plugin_a_key_rotation_ends_the_task(rig):
    rig.start("reconnect").provider.script(ROTATING)
    assert not rig.run().finished


@pytest.mark.parametrize(("fault", "requests"), [(ROTATING, 4), (Status(401, "wrong key"), 1)])
def test_a_key_that_stays_bad_ends_the_task(rig, fault, requests):
    rig.start("example").provider.rule = lambda call: fault
    assert rig.run().end.failure.code == "AUTH"
    assert len(rig.provider.calls) == requests
