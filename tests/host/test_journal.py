"""What a host records, and what a later host reads of it."""

import gc
import sqlite3
import stat
import subprocess
import sys
import tracemalloc
from contextlib import closing

import pytest

from dsh_hooks import Action, Outcome, Request, Session, SessionEvent, Stop, bilingual, hookimpl
from dsh_hooks.host.journal import Journal, history
from dsh_hooks.host.journal.database import Database
from dsh_hooks.model.clock import Clock
from dsh_hooks.signals import GaveUp, Migrated, Remedied, Resumed, Waiting
from dsh_hooks.testing import Cut, Status, file_task

PAGE = Session("page", interactive=True)
STARTED = SessionEvent("turn-started")


def said(entries):
    return [(each.kind, each.outcome, each.count) for each in entries]


def stored(home):
    """What another process would read."""
    return Journal(home, Clock()).recent()


def waiting_in(home, kind, session=PAGE):
    journal = Journal(home, Clock())
    journal.session_event(session, STARTED)
    journal.observe(Waiting(session.id, kind, "plugin", bilingual("busy", "繁忙"), 99, "SERVER"))
    return journal


def test_a_run_of_retries_is_one_entry_that_outlives_the_host(rig):
    rig.start("reconnect").provider.script(Status(503), Status(503), Status(502))
    assert rig.run().finished
    assert said(rig.host.journal.recent()) == [("retry", "recovered", 3)]
    rig.host.journal.close()
    assert said(stored(rig.home)) == [("retry", "recovered", 3)]


def test_a_retry_that_the_user_stops_was_not_sent(rig):
    rig.start("reconnect").provider.script(Status(429, "slow", {"retry-after": "50"}))
    session = rig.send("Say ok.")
    rig.until(rig.retries)
    assert said(rig.host.journal.recent()) == [("retry", None, 0)]
    rig.wait(rig.harness.cancel(session))
    rig.finish(session)
    assert said(rig.host.journal.recent()) == [("retry", "cancelled", 0)]


def test_retries_that_end_in_a_stop_say_so(rig):
    class Impatient:
        @hookimpl(tryfirst=True)
        def agent_request_error(self, attempts):
            return Stop("enough") if attempts.failed == 3 else None

    rig.start(Impatient).provider.rule = lambda call: Status(503)
    rig.run()
    assert said(rig.host.journal.recent()) == [("stopped", "done", 0), ("retry", "failed", 2)]


@pytest.mark.parametrize(
    ("events", "outcome"),
    [
        (["turn-started"], "sent"),
        ([], "cancelled"),
        (["user-message", "turn-started"], "cancelled"),
    ],
)
def test_a_continue_is_sent_only_if_its_turn_starts(tmp_path, events, outcome):
    journal = waiting_in(tmp_path, "continue")
    journal.observe(Resumed(PAGE.id))
    for kind in events:
        journal.session_event(PAGE, SessionEvent(kind))
    journal.close()
    assert said(stored(tmp_path)) == [("continue", outcome, 0)]
    assert Journal(tmp_path, Clock()).lost_continues() == {}


@pytest.mark.parametrize("kind", ["retry", "hold", "continue"])
def test_a_wait_is_cut_off_until_a_later_host_sees_the_session(tmp_path, kind):
    waiting_in(tmp_path, kind).close()
    waiting_in(tmp_path, kind, Session("of a run")).close()
    later = Journal(tmp_path, Clock())
    (left,) = later.cut_off()
    assert (left.session_id, left.kind, left.cause, left.cause_zh) == ("page", kind, "busy", "繁忙")
    assert later.lost_continues() == ({"page": 99, "of a run": 99} if kind == "continue" else {})
    later.session_event(PAGE, STARTED)
    assert later.cut_off() == []
    later.close()
    assert Journal(tmp_path, Clock()).cut_off() == []


KILLED_IN_A_MIGRATION = """
import sys
from pathlib import Path
from dsh_hooks import Action, Session
from dsh_hooks.host.journal import Journal
from dsh_hooks.model.clock import Clock
journal = Journal(Path(sys.argv[1]), Clock())
with journal.acting(Action("migrate", Session("page", interactive=True), "relay")):
    journal._writer.flush()
    print(flush=True)
    input()
"""


def test_only_a_dead_hosts_work_is_cut_off(tmp_path):
    command = [sys.executable, "-c", KILLED_IN_A_MIGRATION, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
        host.stdout.readline()
        assert said(stored(tmp_path)) == [("migrated", None, 0)]
        host.kill()
        host.wait()
    assert said(Journal(tmp_path, Clock()).cut_off()) == [("migrated", "cut-off", 0)]


def test_a_migration_is_listed_only_if_it_happened(tmp_path):
    journal, action = waiting_in(tmp_path, "retry"), Action("migrate", PAGE, "relay")
    with journal.acting(action):
        pass
    with journal.acting(action):
        journal.observe(Migrated(PAGE.id, "next", "too large", "handoff.md"))
    journal.close()
    assert said(stored(tmp_path)) == [("migrated", "done", 0), ("retry", "migrated", 0)]
    assert stored(tmp_path)[0].successor_id == "next"


def test_equal_entries_are_folded(tmp_path):
    journal = Journal(tmp_path, Clock())
    for session in "aaba":
        journal.observe(Remedied(session, "trim", "Trimmed."))
    journal.close()
    assert [(each.session_id, each.repeats) for each in stored(tmp_path)] == [("a", 3), ("b", 1)]


def test_tokens_are_counted_with_those_of_failed_attempts_and_earlier_hosts(rig):
    rig.start("reconnect").provider.script(Status(503), Cut())
    task = rig.run(file_task("a", 2)).session_id
    used = rig.host.tokens_used(task)
    rig.host.journal.close()
    (usage,) = history.History(Database(rig.home)).usage_of([task])
    _, cut, *answered = rig.provider.calls
    assert (usage.input, usage.lost) == (sum(call.tokens for call in answered), cut.tokens)
    assert (
        Journal(rig.home, Clock()).tokens_used(task)
        == used
        == usage.input + usage.output + usage.lost
    )


def spend(journal, session, tokens):
    request = Request("r", session, "provider", "model")
    journal.request_finished(request, Outcome(input_tokens=tokens, output_tokens=1))


@pytest.mark.parametrize("written", [True, False])
def test_a_task_keeps_the_tokens_of_its_closed_sessions(tmp_path, written):
    journal, helper = Journal(tmp_path, Clock()), Session("helper", task="a")
    spend(journal, Session("a"), 99)
    assert journal.tokens_used("a") == 100
    spend(journal, helper, 9)
    spend(journal, Session("other"), 5000)
    assert journal.tokens_used("a") == 110
    for session in (helper, Session("a")):
        journal.session_event(session, SessionEvent("closed"))
        if written:
            journal._writer.flush()
        assert journal.tokens_used("a") == 110
    spend(journal, Session("a"), 9)
    assert journal.tokens_used("a") == 120
    journal.close()


def test_tasks_that_are_over_take_no_memory(tmp_path):
    journal, held = Journal(tmp_path, Clock()), []
    tracemalloc.start()
    for batch in range(3):
        for session in (Session(f"{batch}-{number}") for number in range(1000)):
            spend(journal, session, 99)
            journal.session_event(session, SessionEvent("closed"))
        journal._writer.flush()
        gc.collect()
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[2] - held[1] < 20_000
    assert [journal.tokens_used(f"1-{number}") for number in (0, 110, 111, 999)] == [100] * 4
    journal.close()


def test_the_file_is_private_and_holds_no_credential(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "opaque-credential")
    journal = Journal(tmp_path, Clock())
    journal.observe(GaveUp("a", "refused opaque-credential and sk-1234567890abcdefgh \ud800"))
    journal.close()
    path = Database(tmp_path).path
    assert b"opaque" not in path.read_bytes()
    assert b"sk-1234" not in path.read_bytes()
    if sys.platform != "win32":
        assert [stat.S_IMODE(each.stat().st_mode) for each in (path, path.parent)] == [0o600, 0o700]


def test_reading_creates_nothing(tmp_path):
    journal = Journal(tmp_path / "home", Clock())
    assert (journal.recent(), journal.cut_off(), journal.tokens_used("a")) == ([], [], 0)
    journal.close()
    assert not (tmp_path / "home").exists()


def test_old_rows_go(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "PRUNING", [(query, [3]) for query, _ in history.PRUNING])
    for numbers in (range(10), [10]):
        journal = Journal(tmp_path, Clock())
        for number in numbers:
            journal.observe(GaveUp(str(number), "no"))
        journal.close()
    assert [each.session_id for each in stored(tmp_path)] == ["10", "9", "8", "7"]


def test_a_damaged_journal_is_set_aside(tmp_path, caplog):
    database = Database(tmp_path)
    database.create_folder()
    database.path.write_bytes(b"not a database" * 500)
    waiting_in(tmp_path, "retry").close()
    assert said(stored(tmp_path)) == [("retry", "cut-off", 0)]
    assert database.damaged_path.read_bytes().startswith(b"not a database")
    assert caplog.text.count("earlier runs cannot be resumed") == 1


def test_a_newer_releases_journal_is_left_alone(tmp_path, caplog):
    database = Database(tmp_path)
    database.create_folder()
    with closing(sqlite3.connect(database.path)) as connection:
        connection.execute("PRAGMA user_version = 99")
    before = database.path.read_bytes()
    journal = waiting_in(tmp_path, "retry")
    assert said(journal.recent()) == [("retry", None, 0)]
    journal.close()
    assert database.path.read_bytes() == before
    assert caplog.text.count("has version 99") == 1


OUT_OF_ROOM = """
import resource, sys
from pathlib import Path
from dsh_hooks.host.journal import Journal
from dsh_hooks.model.clock import Clock
from dsh_hooks.signals import GaveUp
journal, limits = Journal(Path(sys.argv[1]), Clock()), resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
journal.observe(GaveUp("a", "no"))
assert not journal._writer.flush() and not journal._writer.flush()
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
journal.close()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="limits the size of files")
def test_what_found_no_room_is_written_once_there_is_some(tmp_path):
    command = [sys.executable, "-c", OUT_OF_ROOM, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    assert done.stderr.count("cannot be written") == 1
    assert said(stored(tmp_path)) == [("stopped", "done", 0)]
