"""Successors and workspaces on the web profile, and the command that starts it."""

import psutil
import pytest

from dsh_hooks.testing import file_task
from support import eventually
from web.dsh_web import DshWeb

pytestmark = pytest.mark.xdist_group("web")
PRO = {"provider": "deepseek-official", "model": "deepseek-v4-pro", "reasoningEffort": "low"}
FLASH = {"provider": "deepseek-official", "model": "deepseek-flash", "reasoningEffort": "high"}


def pick(dsh, session, model):
    dsh.rpc("session/selectModel", request={"sessionId": session, **model})


def migrate(dsh, session):
    dsh.api("migrate-on-429/migrate-now", {"sessionId": session})
    return dsh.successor_of(session)


def test_the_successor_has_the_same_preset_model_and_permissions(dsh):
    old = dsh.new_session("same", agentPreset="minimal")
    dsh.rpc("commands/execute", agentId=old, line="/permission read-only", submittedAttachments=[])
    pick(dsh, old, PRO)
    dsh.prompt(old, "hello")
    dsh.finished(old)
    dsh.rpc("session/rename", request={"sessionId": old, "title": "Greeting"})
    pick(dsh, dsh.new_session("same"), FLASH)  # The user's default is now another model.

    new = migrate(dsh, old)

    successor = dsh.finished(new)
    assert successor["agentPreset"] == "minimal"
    assert successor["permissions"]["currentValue"] == "read-only"
    assert successor["modelSelection"] == {"lastUsed": PRO, "next": PRO}
    assert successor["title"] == "Greeting (1)"
    assert new in dsh.workspace("same")["sessionIds"]
    tools = dsh.sessions()[old]["contextBreakdown"]["toolsTokens"]
    assert successor["contextBreakdown"]["toolsTokens"] == tools > 0

    pick(dsh, new, FLASH)
    dsh.prompt(new, "again")
    assert dsh.finished(new, turns=2)["modelSelection"]["lastUsed"] == FLASH
    assert dsh.provider.calls[-1].model == FLASH["model"]


@pytest.mark.slow
def test_after_a_restart_strays_join_their_workspace_and_stored_sessions_migrate(dsh):
    # The plugin has just been started, and must not tidy up before dsh is restarted.
    dsh.save("migrate-on-429", reconcileDelayMs=600_000)
    for disabled in (["migrate-on-429"], []):
        dsh.save("dsh-hooks", disabled=disabled)
    stored, path = dsh.new_session("restart"), dsh.workspace("restart")["path"]
    stray = dsh.rpc("session/create", request={"cwd": path})["sessionId"]
    for session in (stored, stray):
        dsh.prompt(session, file_task("before", 1))
        dsh.finished(session)
    assert stray not in dsh.workspace("restart")["sessionIds"]
    dsh.save("migrate-on-429", reconcileDelayMs=0)

    dsh.restart()

    eventually(lambda: stray in dsh.workspace("restart")["sessionIds"], 20)
    assert not dsh.sessions()[stored]["agentAvailable"]
    successor = migrate(dsh, stored)
    assert dsh.finished(successor)["turnOutline"][0]["response"] == "Finished before."
    assert sorted(dsh.workspace("restart")["sessionIds"]) == sorted([stored, stray, successor])


def test_the_web_command_needs_no_install_and_ctrl_c_leaves_no_process(machine):
    with DshWeb(machine) as dsh:
        assert dsh.workspace("mine")["title"] == "mine"
        assert dsh.api("migrate-on-429/state")["enabled"] is True
        started = psutil.Process(dsh.process.pid).children(recursive=True)
        assert len(started) >= 2
        assert dsh.stop() == 130
    assert psutil.wait_procs(started, timeout=5)[1] == []
    assert "Traceback" not in dsh.log.read_text("utf-8")
    assert not (machine.home / "cordis.patch.yml").exists()


def test_the_web_command_passes_on_dshs_refusal_of_a_flag(machine):
    result = machine.cli("web", "--port", "many", "--no-open")
    assert result.returncode == 1
    assert "--port must be a number" in result.stderr
