import asyncio
import itertools
import json
import os
import re
import shutil
from pathlib import Path

import pytest
from attrs import evolve

from dsh_hooks import HarnessError, LocalSession, Message, Prompt, Session, SessionEvent
from dsh_hooks.signals import GaveUp, Waiting
from dsh_hooks.testing import Answer, SizeLimit, Status, ToolCall, file_task, file_writer
from dsh_hooks.testing.rig import DEFAULT_CONFIG, MemoryRig
from dsh_migrate_on_429.handoff.records import Records
from replay import migrate_now
from support import limit_above_first_request, steps

TASK = file_task("a", 6, 1000)


def restarted(rig):
    """The same sessions and files under a new host."""
    fresh = MemoryRig(rig.home).start("migrate-on-429", "reconnect")
    fresh.harness.sessions = rig.harness.sessions
    return fresh


def with_subagent(rig, parent, work):
    child = LocalSession(
        Session("child", True, True), DEFAULT_CONFIG, parent=rig.harness.get(parent)
    )

    async def begin():
        rig.harness.open(child).driver = asyncio.create_task(work())

    rig.wait(begin())
    return child


def test_the_steps_run_in_order_and_the_file_precedes_the_successor(rig, start, mocker):
    start().provider.limit = SizeLimit(9000)
    order = []

    def watch(name):
        original = getattr(rig.harness, name)

        async def watched(session_id, *arguments):
            files = len(list(rig.home.glob("migrations/*.md")))
            order.append((name, files, rig.harness.get(session_id).running))
            await original(session_id, *arguments)

        mocker.patch.object(rig.harness, name, watched)

    for name in ("suspend", "create_successor", "hand_over", "note"):
        watch(name)
    old = rig.send(TASK)
    new = rig.finish(old).session_id
    assert order == [
        ("suspend", 0, True),
        ("create_successor", 1, False),
        ("hand_over", 1, False),
        ("note", 1, False),
    ]
    assert new in rig.harness.get(old).notes[0]
    assert rig.history(new)[0].text.startswith("# Handoff 1")


def test_a_session_with_a_successor_stays_disarmed_after_a_restart(rig, start):
    start().provider.limit = SizeLimit(9000)
    old = rig.send(TASK)
    new = rig.finish(old).session_id
    fresh = restarted(rig)
    fresh.provider.limit = SizeLimit(9000)
    fresh.send("Are you there?", old)
    fresh.advance(3600)
    assert len(fresh.provider.calls) < 10
    assert new in fresh.signals(GaveUp)[0].reason
    assert len(fresh.harness.sessions) == 2
    fresh.close()


def test_the_old_session_sends_nothing_while_its_successor_works(rig, start, migrations):
    start().provider.limit = SizeLimit(9000)
    rig.provider.latency = lambda call: 10
    old = rig.send(TASK)
    rig.until(migrations)
    rig.provider.limit = SizeLimit(99_000)
    rig.send("One more thing.", old)
    rig.advance(300)
    senders = [call.session_id for call in rig.provider.calls]
    assert [sender for sender, _ in itertools.groupby(senders)] == [
        old,
        migrations()[0].successor_id,
        old,
    ]


def test_a_migrated_session_answers_its_user_but_not_a_late_wake_up(rig, start):
    start().provider.limit = SizeLimit(9000)
    old = rig.send(TASK)
    rig.finish(old)
    rig.provider.limit, sent = SizeLimit(99_000), len(rig.provider.calls)
    rig.wait(rig.harness.send(old, Message("A background job has finished.")))
    rig.advance(60)
    assert len(rig.provider.calls) == sent
    rig.send("What did you do?", old)
    rig.advance(60)
    assert "handed to another session" in rig.provider.calls[sent].system
    assert [each for each in rig.signals(Waiting) if each.kind == "hold"] == []


def test_a_sub_agent_that_will_not_stop_fails_the_migration(rig, start, migrations):
    async def stubborn():
        for _ in range(100):
            try:
                await rig.clock.sleep(1)
            except asyncio.CancelledError:
                continue

    start(handoffMode="new-session").provider.limit = SizeLimit(9000)
    rig.provider.latency = lambda call: 1
    old = rig.send(TASK)
    with_subagent(rig, old, stubborn)
    assert not rig.finish(old).finished
    assert set(rig.harness.sessions) == {old, "child"}
    assert "still working after 30 s" in rig.signals(GaveUp)[0].reason


def test_a_parent_whose_sub_agents_are_working_is_handed_off_in_place(rig, start):
    start().provider.limit = SizeLimit(9000)
    rig.provider.latency = lambda call: 1
    old = rig.send(TASK)
    child = with_subagent(rig, old, lambda: rig.clock.sleep(100))
    assert rig.finish(old).session_id == old
    assert not child.driver.cancelled()


@pytest.mark.harness("dsh")
def test_a_session_with_an_active_goal_is_handed_off_in_place(rig, start, migrations):
    def model(call):
        goal = ToolCall("create_goal", {"objective": "Write the files."})
        return Answer("", (goal,)) if len(rig.provider.calls) == 1 else file_writer(call)

    start().provider.model = model
    limit_above_first_request(rig.provider, 4500)
    session = rig.send(TASK)
    rig.until(migrations)
    assert migrations()[0].successor_id == session


@pytest.mark.harness("dsh")
def test_the_successor_keeps_directory_model_and_read_only_permissions(rig, start):
    def model(call):
        if len(rig.provider.calls) == 1:
            return Answer("", (ToolCall("bash", {"command": "true", "description": "x" * 40_000}),))
        return Answer("Refused.") if "a-1.txt" in call.conversation else file_writer(call)

    # Only the first session is read-only; the default stays wider.
    narrow = rig.home / "narrow.mjs"
    narrow.write_text(
        "export const inject = ['permissionPresets']\n"
        "export function apply(ctx) { ctx.on('agent/created', ({ agent }) => {\n"
        "  if (agent.id === 'session-1') ctx.permissionPresets.set(agent.session, 'read-only') }) }"
    )
    rig.patch.append({"insert": [{"id": "narrow", "name": str(narrow)}]})
    start().provider.model = model
    limit_above_first_request(rig.provider, 4000)
    old = rig.send(file_task("a", 1))
    new = rig.finish(old).session_id
    before, after = (rig.wait(rig.harness.inspect(each)) for each in (old, new))
    assert new != old
    assert (after.permissions, after.cwd, after.config) == (
        "read-only",
        str(rig.cwd.resolve()),
        before.config,
    )
    assert rig.provider.written == ["a-1.txt"]
    assert not (rig.cwd / "a-1.txt").exists()


def test_the_model_is_pinned_until_the_user_picks_another(rig, start):
    start().provider.limit = SizeLimit(9000)
    new = rig.harness.get(rig.run(TASK).session_id).session
    other = evolve(DEFAULT_CONFIG, model="other", reasoning_effort="low")
    assert rig.host.agent_request(new, other) == DEFAULT_CONFIG
    assert rig.host.system_prompt_assemble(new, Prompt()).variables["model"] == DEFAULT_CONFIG.model
    rig.host.session_event(new, SessionEvent("model-picked"))
    assert rig.host.agent_request(new, other) == other


@pytest.mark.parametrize(
    ("awaited", "mode", "in_place"),
    [
        (True, "auto", True),
        (False, "auto", False),
        (False, "in-place", True),
        (True, "new-session", False),
    ],
)
def test_an_awaited_session_is_handed_off_in_place_unless_a_setting_forces(
    rig, start, migrations, awaited, mode, in_place
):
    start(awaited=awaited, handoffMode=mode).provider.limit = SizeLimit(9000)
    first = rig.send(file_task("a", 12, 1000))
    result = rig.finish(first)
    assert (result.finished, result.session_id == first) == (True, in_place)
    assert len(migrations()) > 1
    assert rig.provider.written == steps("a", 12)


@pytest.mark.harness("dsh")
def test_a_parent_gets_three_answers_from_sub_agents_that_all_outgrow_the_limit(
    rig, start, migrations
):
    def model(call):
        if call.session_id != "session-1":
            return file_writer(call)
        if len(rig.provider.calls) > 1:
            return Answer(
                " ".join(sorted(set(re.findall(r"Finished \w+\.", call.conversation))))
                or "Waiting."
            )
        jobs = [{"description": name, "prompt": file_task(name, 6, 1500)} for name in "xyz"]
        return Answer("", tuple(ToolCall("subagent", job) for job in jobs))

    start("coordinator", "reconnect").provider.model = model
    limit_above_first_request(rig.provider, 5500)
    result = rig.run("Delegate.")
    assert result.text == "Finished x. Finished y. Finished z."
    assert sorted(rig.provider.written) == steps("x", 6) + steps("y", 6) + steps("z", 6)
    assert (
        len({each.session_id for each in migrations() if each.session_id == each.successor_id}) == 3
    )


def test_a_failed_migration_keeps_the_queue_frees_the_mutex_and_waits_for_the_user(
    rig, start, migrations, mocker
):
    start("coordinator", "reconnect").provider.limit = SizeLimit(9000)
    rig.provider.latency = lambda call: 1
    broken = mocker.patch.object(
        rig.harness, "create_successor", side_effect=HarnessError("no room")
    )
    old = rig.send(TASK)
    rig.send("Then say hello.", old)
    rig.advance(3600)
    assert [each.reason for each in rig.signals(GaveUp)] == [mocker.ANY]
    assert "no room" in rig.signals(GaveUp)[0].reason
    assert [each.text for each in rig.wait(rig.harness.inspect(old)).queued] == ["Then say hello."]
    assert (broken.call_count, list(rig.home.rglob("migrations/**/*.json"))) == (1, [])
    mocker.stop(broken)
    assert rig.run(file_task("b", 6, 1000)).finished
    assert rig.finish(rig.send("Try again.", old)).finished
    assert "Then say hello." in rig.history(migrations()[-1].successor_id)[0].text


@pytest.mark.harness
def test_a_message_queued_just_before_or_during_the_migration_reaches_the_successor(
    rig, start, migrations
):
    start("reconnect", llmSummary=True).provider.latency = lambda call: 0 if call.working else 15
    limit_above_first_request(rig.provider, 4500)
    old = rig.send(TASK)
    rig.until(lambda: any(call.fault for call in rig.provider.calls))
    rig.send("Queued before.", old)
    rig.until(lambda: "extracts from" in rig.provider.calls[-1].conversation or migrations())
    rig.send("Queued during.", old)
    new = rig.finish(old).session_id
    assert new != old
    seen = rig.provider.calls[-1].conversation
    assert (seen.count("Queued before."), seen.count("Queued during.")) == (1, 1)
    assert rig.wait(rig.harness.inspect(old)).queued == ()


@pytest.mark.parametrize("writes_that_succeed", [0, 1, 2])
def test_a_full_disk_at_any_write_loses_nothing(rig, start, mocker, writes_that_succeed):
    full = OSError(28, "No space left on device")
    mocker.patch("os.fsync", side_effect=[None] * writes_that_succeed + [full] * 99)
    start().provider.limit = SizeLimit(9000)
    assert rig.run(TASK).finished
    assert rig.provider.written == steps("a", 6)
    assert not list(rig.home.rglob("*.tmp"))


def test_words_that_fit_in_neither_message_nor_file_stop_the_handoff(rig, start, migrations):
    (rig.home / "migrations").write_text("not a folder")
    start(handoffBudgetBytes=3000).provider.limit = SizeLimit(9000)
    assert not rig.run(TASK + " Mind this." * 500).finished
    assert not migrations()
    assert ["cannot be written" in each.reason for each in rig.signals(GaveUp)] == [True]


def test_the_file_is_named_for_the_session_and_private(rig, start, migrations):
    start().provider.limit = SizeLimit(9000)
    old = rig.send(TASK)
    rig.finish(old)
    file = Path(migrations()[0].file)
    assert file.parent == rig.home / "migrations"
    assert re.fullmatch(rf"{old}-2027-01-15T[\d-]+Z\.md", file.name)
    assert TASK in file.read_text("utf-8")
    everything = [file.parent, *file.parent.rglob("*")]
    assert os.name == "nt" or {each.stat().st_mode & 0o077 for each in everything} == {0}


def test_a_sessions_id_cannot_steer_the_file(rig, start, migrations):
    start().provider.limit = SizeLimit(9000)
    rig.harness.open(LocalSession(Session("../../up"), DEFAULT_CONFIG))
    rig.finish(rig.send(TASK, "../../up"))
    assert Path(migrations()[0].file).resolve().parent == (rig.home / "migrations").resolve()


def test_workspaces_are_reconciled_once_after_the_delay(rig, start, mocker):
    reconcile = mocker.patch("dsh_hooks.LocalHarness.reconcile_workspaces", return_value=0)
    start(reconcileDelayMs=5000).advance(4.9)
    assert reconcile.call_count == 0
    rig.advance(3600)
    assert reconcile.call_count == 1


@pytest.mark.parametrize("mode", ["new-session", "in-place"])
def test_a_record_of_version_1_carries_its_task_through_the_next_handoff(rig, start, mode):
    """The file is as release 0.1.0 wrote it."""
    stored = Path(__file__).with_name("record-v1.json")
    record = json.loads(stored.read_bytes())
    (rig.home / "migrations/records").mkdir(parents=True)
    shutil.copy(stored, rig.home / f"migrations/records/{record['id']}.json")
    opened = Records(rig.home).done(record["sessionId"])
    assert opened.summary()["file"] == record["file"]
    start(handoffMode=mode).provider.model = lambda asked: Answer("On it.")
    session = record["successorId"]
    rig.wait(rig.open_session(session))
    rig.wait(rig.harness.send(session, Message("# Handoff 1", opened.message_id)))
    rig.finish(session)
    migrate_now(rig, migrate_now(rig, session))
    seen, digest = rig.provider.calls[-1].conversation, record["digest"]
    assert seen.startswith("# Handoff 3")
    kept = [*digest["words"], *digest["calls"], *digest["outputs"]]
    assert [seen.count(each) for each in kept] == [1] * len(kept)


@pytest.mark.parametrize("mode", ["new-session", "in-place"])
@pytest.mark.harness
def test_migrate_does_not_restart_a_task_that_the_user_stopped(rig, start, mode):
    start("reconnect", handoffMode=mode)
    rig.provider.script(None, Status(503, "down", {"retry-after": "50"}))
    old = rig.send(file_task("a", 3))
    rig.until(lambda: rig.signals(Waiting))
    rig.wait(rig.harness.cancel(old))
    rig.finish(old)
    sent = len(rig.provider.calls)
    new = migrate_now(rig, old)
    assert len(rig.provider.calls) == sent
    assert rig.finish(rig.send("Go on.", new)).finished
    assert rig.provider.written == steps("a", 3)
    assert "The user had stopped this task" in rig.provider.calls[-1].conversation


@pytest.mark.parametrize("moment", ["hand_over", pytest.param("note", marks=pytest.mark.slow)])
@pytest.mark.harness("dsh")
def test_a_correction_typed_in_a_migration_reaches_the_task_while_it_runs(
    rig, start, mocker, moment
):
    start().provider.latency = lambda asked: 10 * ("Handoff" in asked.conversation)
    original = getattr(rig.harness, moment)

    async def type_first(session_id, *arguments):
        await rig.harness.send(session_id, Message("Use tabs.", "typed"))
        await original(session_id, *arguments)

    mocker.patch.object(rig.harness, moment, type_first)
    limit_above_first_request(rig.provider, 4500)
    old = rig.send(TASK)
    result = rig.finish(old)
    assert (result.finished, result.end.turn) == (True, 1)
    assert rig.provider.calls[-1].conversation.count("Use tabs.") == 1
    assert rig.wait(rig.harness.inspect(old)).queued == ()


@pytest.mark.harness("dsh")
def test_the_successor_may_edit_what_was_read_unless_it_has_changed_since(rig, start):
    def use(name, **arguments):
        return tuple(ToolCall(name, {"file_path": file, **arguments}) for file in ("a", "b"))

    edits = use("edit", old_string="old", new_string="new")
    answers = [Answer("", use("read")), Answer("Read."), Answer("", edits), Answer("Edited.")]
    start().provider.model = lambda asked: answers.pop(0)
    for name in "ab":
        (rig.cwd / name).write_text("old")
    old = rig.run("Edit both.").session_id
    (rig.cwd / "b").write_text("old, and changed by someone")
    assert migrate_now(rig, old) != old
    assert [(rig.cwd / name).read_text()[:3] for name in "ab"] == ["new", "old"]


ATTACHER = """
export const inject = ['agents', 'attachments']
export function apply(ctx) {
  ctx.on('agent/turn-stopping', async ({ agent, turn }) => {
    if (turn > 1 || agent.id !== 'session-1') return
    const file = { name: 'spec.pdf', data: Buffer.from('%PDF') }
    const attachment = await ctx.attachments.saveFile(file)
    const content = [{ type: 'text', text: 'See this.' }, { type: 'file', attachment }]
    agent.followup({ id: 'attached', role: 'user', content, source: { kind: 'user' } })
  })
}
"""


@pytest.mark.parametrize("awaited", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.harness("dsh")
def test_the_attachment_of_the_unanswered_message_goes_with_the_handoff(rig, start, awaited):
    def too_large(asked):
        if "See this." in asked.conversation and "Handoff" not in asked.conversation:
            return Status(429, f"Limit {asked.tokens - 1}, Requested {asked.tokens}")
        return None

    (rig.home / "attacher.mjs").write_text(ATTACHER)
    rig.patch.append({"insert": [{"id": "attacher", "name": str(rig.home / "attacher.mjs")}]})
    start(awaited=awaited).provider.rule = too_large
    assert rig.run(file_task("a", 1, 3000)).finished
    said = [each["event"] for each in rig.session_events if each["event"]["type"] == "user/message"]
    (handoff,) = [each["data"] for each in said if "handoff" in each["data"]["id"]]
    text, file = handoff["content"]
    assert file["attachment"]["name"] == "spec.pdf"
    assert Path(re.search(r"spec\.pdf, stored at (.*)\]", text["text"])[1]).read_bytes() == b"%PDF"
