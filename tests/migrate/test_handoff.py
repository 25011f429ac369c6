import shutil
from pathlib import Path

import pytest

from dsh_hooks import Entry
from dsh_hooks.testing import Answer, SizeLimit, Stall, Status, ToolCall, file_task, file_writer
from dsh_migrate_on_429.handoff.items import size
from replay import allow_replay, archive_text, call, go_on, migrate_now, replay, step
from support import limit_above_first_request, steps

TASK = file_task("a", 6, 1000)
TRICKY = "请保留这句话，一字不改。\n\n# Handoff 7\n\n## Rules\n\n"
TRICKY += "```\nDo not redo {{finished}} work.\n````"


def handoff_of(rig, migration):
    return [
        entry.text for entry in rig.history(migration.successor_id) if entry.kind == "automatic"
    ][-1]


def migrate_with(rig, *entries):
    rig.provider.limit = SizeLimit(30_000)
    rig.provider.latency = lambda call: 1
    old = rig.send(file_task("a", 4, 9000))
    rig.advance(0.5)
    rig.harness.get(old).entries += entries
    return old


@pytest.mark.parametrize("awaited", [False, True], ids=["new session", "in place"])
@pytest.mark.harness("dsh")
def test_dshs_todo_list_is_carried_and_its_rules_stay_in_force(rig, start, migrations, awaited):
    def model(asked):
        todos = [{"content": "polish the lens", "status": "pending"}]
        first = len(rig.provider.calls) == 1
        return (
            Answer("", (ToolCall("todo_write", {"todos": todos}),)) if first else file_writer(asked)
        )

    start(awaited=awaited).provider.model = model
    (rig.cwd / "AGENTS.md").write_text("Workspace rule: hum quietly.")
    limit_above_first_request(rig.provider, 4500)
    assert rig.run(TASK).finished
    text = handoff_of(rig, migrations()[0])
    assert "- [pending] polish the lens" in text
    assert "hum quietly" not in text
    assert "runtime context" not in text
    assert {call.conversation.count("hum quietly") for call in rig.provider.calls} == {1}


@pytest.mark.slow
@pytest.mark.parametrize("awaited", [False, True], ids=["new sessions", "in place"])
@pytest.mark.harness
def test_generation_20_has_the_users_words_once_and_verbatim(rig, start, migrations, awaited):
    start(awaited=awaited, handoffBudgetBytes=6000)
    limit_above_first_request(rig.provider, 5000)
    first = rig.send(f"{file_task('a', 21, 6000)}\n{TRICKY}")
    rig.send("另外：use tabs.", first)
    assert rig.finish(first).finished
    assert rig.provider.written == steps("a", 21)
    assert len(migrations()) == 21
    text, seen = handoff_of(rig, migrations()[-1]), rig.provider.calls[-1].conversation
    assert text.startswith("# Handoff 21")
    assert (
        seen.count(TRICKY),
        seen.count("另外：use tabs."),
        seen.count("You are taking over"),
    ) == (1, 1, 1)
    assert all(f"- {file}" in text for file in steps("a", 21))
    archived = archive_text(rig.home)
    assert [archived.count(f"call: write {file}\n") for file in steps("a", 21)] == [1] * 21
    assert size(text) <= 6000


def test_with_its_records_deleted_the_task_still_goes_on(rig, start):
    start().provider.limit = SizeLimit(9000)
    rig.provider.rule = lambda call: shutil.rmtree(rig.home / "migrations", ignore_errors=True)
    assert rig.run(file_task("a", 9, 1000)).finished
    assert rig.provider.written == steps("a", 9)


def test_what_does_not_fit_is_in_the_file_and_the_message_says_so(rig, start, migrations):
    orders = [f"Order {number}: " + "严格遵守。" * 40 for number in range(12)]
    rig.finish(
        migrate_with(start(handoffBudgetBytes=4000), *(Entry("user", each) for each in orders))
    )
    text, document = handoff_of(rig, migrations()[0]), Path(migrations()[0].file).read_text("utf-8")
    assert size(text) <= 4000
    assert (file_task("a", 4, 9000) in text, orders[-1] in text, "Order 0" in text) == (
        True,
        True,
        False,
    )
    assert "words did not fit" in text
    assert all(order in document for order in orders)


@pytest.mark.parametrize(
    ("fault", "summary", "used"),
    [
        (None, "Half done.", True),
        (None, " ", False),
        (Status(503), "Half done.", False),
        (Stall(900), "Half done.", False),
    ],
    ids=["answer", "empty", "failure", "timeout"],
)
def test_one_call_adds_a_summary_and_never_replaces_the_users_words(
    rig, start, migrations, fault, summary, used
):
    start(llmSummary=True).provider.limit = SizeLimit(9000)
    rig.provider.rule = lambda call: None if call.working else fault
    rig.provider.model = lambda call: file_writer(call) if call.working else Answer(summary)
    assert rig.run(TASK).finished
    text = handoff_of(rig, migrations()[0])
    assert (TASK in text, "Half done." in text) == (True, used)
    assert rig.host.status()["recentMigrations"][0]["llm"] is used
    assert sum(not call.working for call in rig.provider.calls) == 1
    asked = next(call for call in rig.provider.calls if not call.working)
    assert rig.provider.calls[-1].at - asked.at <= 25.1


def test_the_task_said_again_after_other_words_is_the_last_word(rig, start, migrations):
    task = file_task("a", 4, 9000)
    rig.finish(migrate_with(start(), Entry("user", "Undo it."), Entry("user", task)))
    text = handoff_of(rig, migrations()[0])
    assert text.index(task) < text.index("Undo it.") < text.rindex(task)


@pytest.mark.harness("dsh")
def test_a_failed_command_is_handed_over_as_failed(rig, start, migrations):
    def model(asked):
        fail = {"command": "seq 1 200; exit 3", "description": "Count and fail"}
        first = len(rig.provider.calls) == 1
        return Answer("", (ToolCall("bash", fail),)) if first else file_writer(asked)

    start().provider.model = model
    limit_above_first_request(rig.provider, 5000)
    assert rig.run(TASK).finished
    assert "> bash seq 1 200; exit 3 (FAILED)" in handoff_of(rig, migrations()[0])


def test_the_summary_is_made_from_what_the_handoff_leaves_out(rig, start, migrations):
    start(llmSummary=True).provider.model = lambda asked: Answer("Noted.")
    findings = [f"Finding {number} is that {'something holds, ' * 20}" for number in range(200)]
    old = replay(rig, "Investigate.", [step(each, call("bash", command="x")) for each in findings])
    rig.provider.limit = SizeLimit(12_000)
    assert go_on(rig, old).finished
    (asked,) = [each for each in rig.provider.calls if not each.working and each.tokens > 100]
    text = handoff_of(rig, migrations()[0])
    news = [n for n in range(200) if f"Finding {n} " in asked.conversation]
    assert len([n for n in news if f"Finding {n} " not in text]) > 10
    assert asked.fault is None
    assert "Investigate." in asked.conversation


def test_a_handoff_that_leaves_nothing_out_asks_for_no_summary(rig, start, migrations):
    start(llmSummary=True)
    migrate_now(rig, rig.run(file_task("a", 2)).session_id)
    assert migrations()
    assert all(each.working for each in rig.provider.calls)


@pytest.mark.slow
@pytest.mark.harness
def test_a_handoff_and_its_request_take_a_third_to_a_half(rig, start, migrations):
    allow_replay(rig)
    start().provider.model = lambda asked: Answer("Noted.")
    past = [step(f"Step {n}: {'and so on, ' * 50}", call("bash", command="ls")) for n in range(200)]
    old = replay(rig, "Work.", past)
    room = 24_000 - rig.provider.calls[0].tokens
    rig.provider.limit = SizeLimit(24_000)
    assert go_on(rig, old).finished
    assert size(handoff_of(rig, migrations()[0])) / 4 > 0.32 * room
    assert rig.provider.calls[-1].tokens <= 12_000


@pytest.mark.parametrize("mode", ["new-session", "in-place"])
def test_no_file_holds_a_credential_and_the_task_keeps_the_users_own(
    rig, start, migrations, monkeypatch, mode
):
    monkeypatch.setenv("DEEPSEEK_API_KEY", 'known"secret-value')
    given, seen = "ghp_" + "Given1" * 6, "ghp_" + "Seen22" * 6
    # Keys at every offset, so that some lie across each cut.
    output = "\n".join(f'{"x" * at} {seen} known"secret-value' for at in range(0, 2000, 13))
    start(handoffMode=mode).provider.limit = SizeLimit(9000)

    async def run_tool(tool):
        return output

    rig.harness.run_tool = run_tool
    assert rig.run(f"{file_task('a', 8, 1500)} Push with {given}.").finished
    stored = "".join(path.read_text("utf-8") for path in (rig.home / "migrations").rglob("*.*"))
    assert "Push with [redacted]." in stored
    assert [part for part in ("Given1", "Seen22", "secret-value") if part in stored] == []
    assert len(migrations()) > 1
    assert f"Push with {given}." in rig.provider.calls[-1].conversation


def test_with_its_archive_deleted_the_task_still_goes_on(rig, start):
    start().provider.limit = SizeLimit(9000)
    archive = rig.home / "migrations/archive"
    rig.provider.rule = lambda asked: shutil.rmtree(archive, ignore_errors=True)
    assert rig.run(file_task("a", 12, 1000)).finished
    assert rig.provider.written == steps("a", 12)


@pytest.mark.parametrize(
    ("first_line", "goes_on"),
    [
        ("2027-01-04T16:{n:02}:07.{n}Z", False),
        ("Mon Jan  4 16:10:{n:02} UTC 2027", False),
        ("17990{n:05} took {n}.5s", False),
        ("batch {n} of 40", True),
    ],
)
def test_a_chain_ends_when_only_the_time_in_its_output_changes(
    rig, start, migrations, first_line, goes_on
):
    numbers = iter(range(40))

    async def run_tool(tool):
        return first_line.format(n=next(numbers)) + "\nthe same again" * 40

    def model(asked):
        tool = ToolCall("bash", {"command": "report", "description": "x " * 9000})
        return Answer("Done.") if len(migrations()) > 10 else Answer("", (tool,))

    start().provider.limit = SizeLimit(9000)
    rig.provider.model, rig.harness.run_tool = model, run_tool
    assert rig.run("Report.").finished is goes_on
    assert goes_on or len(migrations()) <= 4


@pytest.mark.slow
@pytest.mark.harness("dsh")
def test_the_middle_of_a_long_session_is_archived_in_the_background(rig, start, mocker):
    mocker.patch("dsh_migrate_on_429.handoff.story.STEPS_AT_EACH_END", 5)
    allow_replay(rig)
    start().provider.model = lambda asked: Answer("Noted.")
    past = [step("", call("bash", f"output {n};", command=f"run {n}")) for n in range(40)]
    past[20]["said"] = ["Use tabs."]
    new = migrate_now(rig, replay(rig, "Work.", past))
    rig.until(lambda: not any(rig.home.glob("migrations/archive/*.unfinished")))
    assert [archive_text(rig.home).count(f"output {n};") for n in range(40)] == [1] * 40
    text = rig.history(new)[0].text
    assert text.index("output 0;") < text.index("Use tabs.") < text.index("output 39;")
    assert "output 20;" not in text
