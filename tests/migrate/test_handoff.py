import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsh_hooks import Entry, Session, SessionState
from dsh_hooks.testing import Answer, SizeLimit, Stall, Status, ToolCall, file_task, file_writer
from dsh_migrate_on_429.handoff.digest import Digest
from dsh_migrate_on_429.handoff.message import Budget, Handoff, size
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


def test_everything_that_the_successor_needs_is_there_with_no_model_call(rig, start, migrations):
    old = migrate_with(
        start(),
        Entry("user", "Use tabs."),
        Entry("todos", "- [pending] stale"),
        Entry("todos", "- [pending] polish"),
        Entry("summary", "Earlier, the schema was settled."),
        Entry("call", "bash", "lost", {"command": "make deploy"}),
    )
    rig.harness.get(old).cwd = "/project"
    rig.send("And then rest.", old)
    assert rig.finish(old).finished
    text = handoff_of(rig, migrations()[0])
    expected = [
        file_task("a", 4, 9000),
        "Use tabs.",
        "And then rest.",
        "Writing file 3 of 4.",
        "- a-1.txt",
    ]
    expected += [
        "/project",
        "deepseek-v4-flash",
        "the limit is 30000",
        "polish",
        "schema was settled",
    ]
    expected += [
        "unknown\n\n- bash(command=make deploy)",
        "Do not redo finished work",
        migrations()[0].file,
    ]
    assert [each for each in expected if each not in text] == []
    assert "stale" not in text
    assert all(call.working for call in rig.provider.calls)


def test_reminders_continues_and_repeats_are_left_out_and_long_items_clipped(
    rig, start, migrations
):
    old = migrate_with(
        start(),
        Entry("user", "<system-reminder>\nInjected.\n</system-reminder>"),
        Entry("automatic", "our continue", "dsh-hooks-1"),
        *[Entry("user", text) for text in ("Use tabs.", "Use spaces.", "Use tabs.")],
        Entry("assistant", "Start " + "x" * 20_000 + " end."),
    )
    rig.finish(old)
    text = handoff_of(rig, migrations()[0])
    assert ("Injected" in text, "our continue" in text, text.count("Use tabs.")) == (
        False,
        False,
        1,
    )
    assert text.index("Use spaces.") < text.index("Use tabs.")
    assert " end." in text
    assert text.count("x") < 4000


@pytest.mark.parametrize("awaited", [False, True], ids=["new session", "in place"])
@pytest.mark.harness("dsh")
def test_dshs_todo_list_is_carried_and_its_rules_stay_in_force(rig, start, migrations, awaited):
    def model(call):
        todos = [{"content": "polish the lens", "status": "pending"}]
        first = len(rig.provider.calls) == 1
        return (
            Answer("", (ToolCall("todo_write", {"todos": todos}),)) if first else file_writer(call)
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


TEXTS = st.lists(
    st.tuples(st.text("a中`#\n ", min_size=1, max_size=9), st.integers(1, 600)), max_size=6
).map(lambda parts: [f"<{number}>{text * times}" for number, (text, times) in enumerate(parts)])


@given(words=TEXTS, others=TEXTS, budget=st.integers(3000, 20_000))
def test_any_message_is_within_its_budget_and_honest_about_the_words(words, others, budget):
    digest = Digest(words, files=others, outputs=others, calls=others, summary="".join(others))
    handoff = Handoff(digest, SessionState(Session("s")), "why", refinement="".join(others))
    text, whole = handoff.message(Budget(budget, budget), "handoff.md")
    assert size(text) <= budget
    assert all(each in text for each in words) or not whole
    assert whole == ("words did not fit" not in text)
    assert all(each in handoff.document() for each in words)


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
    began = rig.clock.now()
    assert rig.run(TASK).finished
    text = handoff_of(rig, migrations()[0])
    assert (TASK in text, "Half done." in text) == (True, used)
    assert rig.host.status()["recentMigrations"][0]["llm"] is used
    assert sum(not call.working for call in rig.provider.calls) == 1
    assert rig.clock.now() - began <= 25.1


def test_the_task_said_again_after_other_words_is_the_last_word(rig, start, migrations):
    task = file_task("a", 4, 9000)
    rig.finish(migrate_with(start(), Entry("user", "Undo it."), Entry("user", task)))
    text = handoff_of(rig, migrations()[0])
    assert text.index(task) < text.index("Undo it.") < text.rindex(task)


def test_every_call_and_report_is_whole_in_the_file(rig, start, migrations):
    calls = [Entry("call", "bash", f"c{at}", {"command": f"send {at};"}) for at in range(900)]
    results = [Entry("result", "sent", call.id) for call in calls]
    report = " ".join(f"finding {at}." for at in range(2000))
    rig.finish(migrate_with(start(), *calls, *results, Entry("report", report)))
    text = handoff_of(rig, migrations()[0])
    document = Path(migrations()[0].file).read_text("utf-8")
    assert report in document
    assert all(call.arguments["command"] in document for call in calls)
    shown = [at for at in range(900) if f"send {at};" in text]
    assert shown == list(range(shown[0], 900))
    assert len(shown) > 100
    assert "details did not fit" in text


def test_a_task_that_does_not_fit_keeps_both_ends_and_room_for_progress():
    digest = Digest(["Read this. " + "日志" * 9000 + " Then fix it."], calls=["bash(make)"])
    handoff = Handoff(digest, SessionState(Session("s")), "why")
    text, whole = handoff.message(Budget(5000, 5000), "handoff.md")
    assert not whole
    assert all(each in text for each in ("Read this.", "Then fix it.", "bash(make)"))


@pytest.mark.harness("dsh")
def test_a_failed_command_is_handed_over_as_failed(rig, start, migrations):
    def model(call):
        fail = {"command": "seq 1 200; exit 3", "description": "Count and fail"}
        first = len(rig.provider.calls) == 1
        return Answer("", (ToolCall("bash", fail),)) if first else file_writer(call)

    start().provider.model = model
    limit_above_first_request(rig.provider, 5000)
    assert rig.run(TASK).finished
    assert "Count and fail) FAILED" in handoff_of(rig, migrations()[0])


def test_credentials_reach_no_file(rig, start, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_KEY", 'known"secret-value')
    leak = 'known"secret-value and sk-0123456789abcdefghij'
    call = [Entry("call", "bash", "env", {"command": f"echo {leak}"}), Entry("result", leak, "env")]
    rig.finish(
        migrate_with(
            start(), Entry("assistant", leak), Entry("user", 'Use known"secret-value'), *call
        )
    )
    stored = "".join(path.read_text("utf-8") for path in (rig.home / "migrations").rglob("*.*"))
    assert "Use [redacted]" in stored
    assert "secret-value" not in stored
    assert "0123456789" not in stored
