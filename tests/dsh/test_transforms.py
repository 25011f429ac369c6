"""Which steps of the real dsh are spared the round trips of the transforming hooks."""

import pytest

from dsh_hooks import hookimpl
from dsh_hooks.testing import Status, file_task

pytestmark = pytest.mark.harness("dsh")


class Counts:
    def __init__(self):
        self.prompts = self.requests = 0

    @hookimpl(wrapper=True)
    def system_prompt_assemble(self):
        self.prompts += 1
        return (yield)

    @hookimpl(wrapper=True)
    def agent_request(self):
        self.requests += 1
        return (yield)


class Declines(Counts):
    @hookimpl
    def may_transform(self):
        return False


def test_only_first_steps_and_retries_reach_a_plugin_that_declines(rig):
    plugin = Declines()
    rig.start(plugin).provider.script(None, None, Status(503))
    session_id = rig.run(file_task("a", 3)).session_id
    assert (plugin.prompts, plugin.requests) == (1, 2)
    assert rig.finish(rig.send("Say ok.", session_id)).finished
    assert (plugin.prompts, plugin.requests) == (2, 3)


def test_one_plugin_that_declines_takes_no_step_from_another(rig):
    plugin = Counts()
    assert rig.start(Declines, plugin).run(file_task("a", 3)).finished
    assert (plugin.prompts, plugin.requests) == (4, 4)
