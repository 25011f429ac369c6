"""The real dsh, with a part of its API taken away as another build might lack it."""

import json

import pytest

from dsh_hooks import Unsupported
from dsh_hooks.testing import file_task
from support import limit_above_first_request

pytestmark = pytest.mark.slow


def without(folder, code):
    """A patch entry for a plugin that runs this code on each new `agent`."""
    plugin = folder / "without.mjs"
    plugin.write_text(
        f"export const apply = (ctx) => ctx.on('agent/created', ({{ agent }}) => {{ {code} }})"
    )
    return {"insert": [{"id": "without", "name": str(plugin)}]}


@pytest.mark.harness("dsh")
def test_what_dsh_cannot_do_is_refused_at_once_and_said_once(rig, tmp_path, caplog):
    rig.patch.append(
        without(tmp_path, "agent.runMaintenance = agent.session.requestHeader = undefined")
    )
    rig.start()

    async def ask_twice():
        await rig.open_session("a")
        for _ in range(2):
            with pytest.raises(Unsupported, match=r"agent\.runMaintenance") as refusal:
                await rig.harness.suspend("a")
        assert "不可用" in refusal.value.args[0].zh
        with pytest.raises(Unsupported, match="requestHeader"):  # No table names this one.
            await rig.harness.complete("a", "Say ok.", 1, "probe")

    rig.wait(ask_twice())
    assert caplog.text.count("agent.runMaintenance") == 1


def test_a_hopeless_request_stops_with_the_cause_where_no_handoff_is_possible(machine):
    entry = without(machine.home, "agent.runMaintenance = undefined")
    (machine.home / "cordis.patch.yml").write_text(json.dumps([entry]))
    limit_above_first_request(machine.provider, 3000)
    done = machine.cli("run", file_task("a", 4, 2500))
    assert done.returncode == 1
    assert "this dsh has no agent.runMaintenance" in done.stderr.splitlines()[-2]
    assert len(machine.provider.calls) < 20
