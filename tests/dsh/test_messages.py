"""What the bridge and the adapter do to keep a step cheap loses no news, and no order."""

import asyncio
import json

import pytest

from dsh_hooks import Hold, Host, Stop, hookimpl
from dsh_hooks.dsh.adapter import Adapter
from dsh_hooks.testing import Answer, ToolCall, file_task

ADMIT = {
    "id": "r",
    "session": {"id": "s", "hasPage": False, "followed": True},
    "provider": "p",
    "model": "m",
    "purpose": "agent",
    "turn": 1,
    "step": 1,
    "tokens": 9,
    "historyTokens": 1,
}


class Listener:
    def __init__(self):
        self.heard = []

    @hookimpl
    def admit_request(self):
        self.heard.append("admit")

    @hookimpl
    def request_finished(self, outcome):
        self.heard.append("cancelled" if outcome.cancelled else "finished")

    @hookimpl
    def tool_finished(self):
        self.heard.append("tool")


@pytest.mark.harness("dsh")
def test_plugins_hear_of_a_step_before_the_next_is_admitted(rig):
    listener = Listener()
    rig.start(listener).run(file_task("a", 2))
    assert listener.heard == ["admit", "finished", "tool"] * 2 + ["admit", "finished"]


@pytest.mark.harness("dsh")
def test_the_end_of_a_request_is_told_while_its_tool_still_runs(rig):
    listener, command = Listener(), "for i in $(seq 600); do [ -e go ] && break; sleep 0.05; done"
    rig.environment["DSH_PERMISSION_MODE"] = "danger-full-access"
    wait = ToolCall("bash", {"command": command, "description": "wait"})
    rig.start(listener).provider.script(Answer("", (wait,)))
    session_id = rig.send("Say ok.")
    rig.until(lambda: "finished" in listener.heard)
    assert listener.heard == ["admit", "finished"]
    (rig.cwd / "go").touch()
    assert rig.finish(session_id).finished


@pytest.mark.harness("dsh")
def test_a_later_step_is_neither_sent_while_held_nor_when_refused(rig):
    sent_by_then = []

    async def wait():
        await rig.clock.sleep(10)
        sent_by_then.append(len(rig.provider.calls))

    class Gatekeeper:
        @hookimpl
        def admit_request(self, request):
            return {3: Hold(wait, "a moment"), 4: Stop("enough")}.get(request.step)

    listener = Listener()
    result = rig.start(Gatekeeper, listener).run(file_task("a", 5))
    assert (sent_by_then, len(rig.provider.calls)) == ([2], 3)
    assert result.end.failure.message == "enough"
    assert listener.heard[-2:] == ["admit", "cancelled"]


@pytest.mark.parametrize("hold_began", [False, True])
def test_a_held_request_that_is_cancelled_ends_once(tmp_path, hold_began):
    listener = Listener()

    async def wait():
        try:
            await asyncio.Event().wait()
        finally:
            listener.heard.append("unwound")

    class Holder:
        @hookimpl
        def reserve_request(self):
            return Hold(wait, "for ever")

    async def talk():
        plugins = {"listener": listener, "holder": Holder}
        adapter = Adapter(lambda _: None, lambda harness, _: Host(harness, plugins, home=tmp_path))

        async def send(method, params, turns, **more):
            message = json.dumps({"method": method, "params": params, **more})
            adapter.peer.data_received(f"{message}\n".encode())
            for _ in range(turns):
                await asyncio.sleep(0)

        await send("hello", {"config": {}}, 0, id=1)
        await send("admit", ADMIT, 5 * hold_began, id=2)
        await send("$cancel", {"id": 2}, 0)
        await send("finished", {"id": "r", "outcome": {"cancelled": True}, "headers": {}}, 5)
        adapter.peer.connection_lost(None)
        await adapter.serve()

    asyncio.run(talk())
    assert listener.heard == ["admit", *["unwound"] * hold_began, "cancelled"]
