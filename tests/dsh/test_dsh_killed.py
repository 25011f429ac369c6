"""dsh itself is killed in a migration, and started again."""

import json

import pytest

from dsh_hooks.testing import Status, file_task
from support import ALL, steps

pytestmark = pytest.mark.harness("dsh")

TASK = file_task("a", 2)
# A handoff quotes the first message, and the second is passed on as it is.
QUEUED = ("Queued words.", "Queued report.")
KILLER = """
export const inject = ['agents', 'sessions']
export function apply(ctx, { moment }) {
  const queued = (text, kind) =>
    ({ id: text, role: 'user', content: [{ type: 'text', text }], source: { kind } })
  const kill = () => process.kill(process.pid, 'SIGKILL')
  // dsh may store a log at any time.
  const store = () => Promise.all(ctx.agents.list().map((each) => ctx.sessions.flush(each.session)))
  let old
  ctx.on('agent/request', async ({ agent }, next) => {
    if (old === undefined) {
      old = agent
      old.followup(queued('Queued words.', 'user'))
      old.followup(queued('Queued report.', 'schedule'))
    }
    return next()
  })
  ctx.on('system-prompt/assemble', async (_, __, next) => {
    if (ctx.agents.list().length > 1 && moment === 'claimed') await store().then(kill)
    return next()
  })
  // The old log is stored with its queue, and the successor's with the copy.
  ctx.on('session/event', (session, { type }) => {
    if (moment !== 'copied' || type !== 'request/header' || session === old?.session) return
    old.inbox.clear = () => {}
    store().then(kill)
  })
  ctx.on('agent/inbox/discarded', ({ agent }) => agent === old && moment === 'emptied' && kill())
}
"""


def too_large_after_a_step(call):
    if "a-1.txt" in call.conversation and "Handoff" not in call.conversation:
        return Status(429, f"Limit {call.tokens - 1}, Requested {call.tokens}")
    return None


def kill_dsh_in_a_migration(machine, moment):
    """Gives the ids of the old session and of its successor."""
    killer, patch = machine.home / "killer.mjs", machine.home / "cordis.patch.yml"
    killer.write_text(KILLER)
    row = {"id": "killer", "name": str(killer), "config": {"moment": moment}}
    patch.write_text(json.dumps([{"insert": [row]}]))
    (machine.home / "migrate-on-429.json").write_text('{"llmSummary": false}')
    machine.provider.rule = too_large_after_a_step
    done = machine.cli("run", "--restarts", "0", "--json", TASK)
    (task,) = json.loads(done.stdout)["tasks"]
    assert done.returncode == 1
    assert task["cause"].startswith("dsh exited before the task was finished")
    patch.unlink()
    (pending,) = machine.home.glob("migrations/records/pending/*.json")
    return task["sessions"][0], json.loads(pending.read_bytes())["successorId"]


def restart(rig):
    rig.start(*ALL).until(lambda: not any(rig.home.glob("migrations/records/pending/*")))
    return list(rig.home.glob("migrations/records/*.json"))


def reopen(rig, session_id):
    """dsh refuses a log that the kill has spoiled."""
    rig.wait(rig.dsh.peer.call("session/resume", {"sessionId": session_id}))


def go_on(rig, session_id):
    reopen(rig, session_id)
    result = rig.finish(rig.send("Go on.", session_id))
    seen = rig.provider.calls[-1].conversation
    assert [seen.count(text) for text in (TASK, *QUEUED, "Go on.")] == [1, 1, 1, 1]
    assert result.finished
    return result.session_id


@pytest.mark.parametrize("log", ["stored", "not yet stored"])
@pytest.mark.slow
def test_before_the_successor_has_logged_the_handoff_it_is_rolled_back(rig, machine, log):
    old, successor = kill_dsh_in_a_migration(machine, "claimed")
    if log == "not yet stored":  # dsh makes a session's folder and lock before its log.
        next(machine.home.glob(f"sessions/*/{successor}/*.jsonl*")).unlink()
    assert restart(rig) == []
    assert [each.text for each in rig.wait(rig.harness.inspect(old)).queued] == list(QUEUED)
    assert log != "stored" or rig.wait(rig.harness.inspect(successor)).queued == ()
    rig.provider.rule = too_large_after_a_step
    assert go_on(rig, old) == successor
    assert machine.provider.written + rig.provider.written == steps("a", 2)


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["copied", "emptied"])
def test_once_the_successor_has_the_handoff_it_alone_has_the_queue(rig, machine, moment):
    machine.provider.latency = lambda call: 30 * ("Handoff" in call.conversation)
    old, successor = kill_dsh_in_a_migration(machine, moment)
    assert len(restart(rig)) == 1
    assert rig.wait(rig.harness.inspect(old)).queued == ()
    reopen(rig, old)
    assert go_on(rig, successor) == successor
    assert machine.provider.written + rig.provider.written == steps("a", 2)
