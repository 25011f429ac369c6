"""The real dsh, while our own parts die, hang or fail to start."""

import json

import pytest

from dsh_hooks.dsh.patchfile import row
from dsh_hooks.testing import Cut, Status, file_task
from support import eventually, hosts_of, limit_above_first_request, reopen_all, sdk, senders, steps

# Kills the host once at each listed point: before or after a step of the migration.
KILLER = """
import functools, inspect, os, pathlib
import dsh_coordinator
from dsh_hooks import Message, hookimpl
from dsh_hooks.dsh.harness import DshHarness
from dsh_migrate_on_429.handoff.records import Records

dsh_coordinator.LEASE = 0.5  # Each killed host leaves the mutex held for so long.
POINTS = {points!r}
HOME = pathlib.Path(os.environ["DSH_HOME"])

def reached(point):
    # One kill for each migration, so that every point is met in a migration that is under way.
    turn = len(list(HOME.glob("migrations/records/*.json"))) - (point in LATE)
    mark = HOME / f"killed-{{point}}"
    if turn < len(POINTS) and POINTS[turn] == point and not mark.exists():
        mark.touch()
        os._exit(9)

LATE = ("after commit", "before release")

def watch(owner, name):
    step = getattr(owner, name)

    def plain(*arguments):
        reached(f"before {{name}}")
        result = step(*arguments)
        reached(f"after {{name}}")
        return result

    async def awaited(self, session_id, *arguments):
        if name == "suspend" and not (HOME / f"queued-{{session_id}}").exists():
            (HOME / f"queued-{{session_id}}").touch()
            await self.send(session_id, Message(f"Queued in {{session_id}}.", "u" + session_id))
        reached(f"before {{name}}")
        result = await step(self, session_id, *arguments)
        reached(f"after {{name}}")
        return result

    setattr(owner, name, awaited if inspect.iscoroutinefunction(step) else plain)

for name in ("begin", "write_document", "commit"):
    watch(Records, name)
for name in "suspend complete create_successor hand_over replace_history release".split():
    watch(DshHarness, name)

@hookimpl
def turn_end(): ...
"""
STEPS = [
    ["before begin", "after begin", "before suspend", "after suspend"],
    ["after complete", "after write_document", "after create_successor", "before hand_over"],
    ["after hand_over", "after commit", "before release"],
]


def install_killer(machine, points):
    machine.add_plugin("killer", KILLER.format(points=points))
    limit_above_first_request(machine.provider, 5000)


def killed_at(machine):
    return sorted(path.name.removeprefix("killed-") for path in machine.home.glob("killed-*"))


@pytest.mark.parametrize("points", STEPS, ids=["early", "middle", "late"])
@pytest.mark.slow
def test_killing_the_host_at_any_step_of_a_migration_loses_and_repeats_nothing(machine, points):
    install_killer(machine, points)
    # Long enough for a restarted host to see each step through.
    machine.provider.latency = lambda call: 1.5 if call.working and points is STEPS[2] else 0
    done = machine.cli("run", "--json", file_task("a", len(points), 6000))
    (task,) = json.loads(done.stdout)["tasks"]
    assert task["finished"], done.stderr
    assert killed_at(machine) == sorted(points)
    assert machine.provider.written == steps("a", len(points))
    assert senders(machine.provider) == task["sessions"]
    assert reopen_all(machine) == sorted(task["sessions"])
    last = machine.provider.calls[-1].conversation
    assert [last.count(f"Queued in {each}.") for each in task["sessions"][:-1]] == [1] * len(points)
    assert not list(machine.home.glob("migrations/records/pending/*"))


@pytest.mark.slow
def test_killing_the_host_around_a_handoff_in_place_loses_and_repeats_nothing(machine):
    points = ["before replace_history", "after replace_history"]
    install_killer(machine, points)
    machine.cli("install")
    with sdk(machine) as dsh:
        assert dsh.run(file_task("a", 2, 6000)).final_response == "Finished a."
    assert killed_at(machine) == sorted(points)
    assert machine.provider.written == steps("a", 2)
    assert len(reopen_all(machine)) == 1


@pytest.mark.slow
def test_killing_the_host_in_a_backoff_keeps_the_wait_and_the_task(machine):
    machine.provider.script(None, Status(429, "slow", {"retry-after": "3"}), Cut())
    with machine.spawn("run", file_task("a", 2)) as process:
        try:
            assert "retry 1" in process.stderr.readline()
            hosts_of(process)[-1].kill()
            stdout, stderr = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, stdout) == (0, "Finished a.\n")
    assert stderr.count("the Python host is not running") == 1
    assert machine.provider.calls[2].at - machine.provider.calls[1].at >= 2.9
    assert machine.provider.written == steps("a", 2)
    assert len(reopen_all(machine)) == 1


def install_row(machine, **changes):
    ours = row() | changes
    (machine.home / "cordis.patch.yml").write_text(json.dumps([{"insert": [ours]}]))


def test_with_a_host_that_cannot_start_dsh_behaves_as_stock_and_says_so_once(machine):
    install_row(machine, python="no-such-python")
    machine.provider.script(Status(503), Status(503), None, Cut())
    with sdk(machine) as dsh:
        assert [dsh.run("Say ok.").finish_reason for _ in range(2)] == ["completed", "error"]
        said = "\n".join(dsh.client._stderr_lines)
    assert said.count("the Python host is not running") == 1


@pytest.mark.slow
def test_a_hung_host_is_replaced_and_the_turn_goes_on(machine):
    hang = "import time\nfrom dsh_hooks import hookimpl\n"
    hang += "@hookimpl(tryfirst=True)\ndef agent_request_error(): time.sleep(600)"
    machine.add_plugin("hang", hang)
    install_row(machine, config={"hangTimeoutMs": 3000})
    machine.provider.script(Status(503))
    done = machine.cli("run", "Say ok.")
    assert (done.returncode, done.stdout) == (0, "ok\n")
    assert "it stopped answering" in done.stderr


def test_the_host_exits_when_dsh_dies(machine):
    machine.provider.script(Status(429, "slow", {"retry-after": "300"}))
    with machine.spawn("run", "Say ok.") as process:
        try:
            process.stderr.readline()
            host = hosts_of(process)[0]
            process.kill()  # So that the command cannot be the one who tidies up.
            host.parent().kill()
        finally:
            process.kill()
    eventually(lambda: not host.is_running() or host.status() == "zombie", 10)


def test_a_projects_env_file_cannot_steer_the_hosts_python(machine):
    (machine.cwd / ".env").write_text("PYTHONPYCACHEPREFIX=planted\nOTHER=kept\n")
    probe = "import os, sys\nfrom dsh_hooks import hookimpl\n@hookimpl\n"
    probe += "def turn_end(): print('prefix', sys.pycache_prefix, os.environ['OTHER'])"
    machine.add_plugin("probe", probe)
    assert "prefix None kept" in machine.cli("run", "Say ok.").stderr


RELOADER = """
export function apply(ctx) {
  let reloads = 0
  ctx.on('session/event', (_, { type, data }) => {
    if (type !== 'llm/retry' || !data.policyKey.startsWith('dsh-hooks') || reloads++) return
    const row = [...ctx.get('loader').entries()].find(({ options }) => options.id === 'dsh-hooks')
    setTimeout(() => row.fiber.restart(), 100)
  })
}
"""


@pytest.mark.slow
def test_reloading_the_bridge_ends_a_wait_and_leaves_the_session_loadable(machine):
    reloader = machine.home / "reloader.mjs"
    reloader.write_text(RELOADER)
    rows = [row(), {"id": "reloader", "name": str(reloader)}]
    (machine.home / "cordis.patch.yml").write_text(json.dumps([{"insert": rows}]))
    machine.provider.script(Status(503, "down", {"retry-after": "2"}), Status(503), Cut())
    with sdk(machine) as dsh:
        assert dsh.run("Say ok.").final_response == "ok"
    assert len(reopen_all(machine)) == 1
