"""`report` and `resume` on runs that are put straight into the journal."""

import json
from html.parser import HTMLParser

import pytest
from click.testing import CliRunner

from dsh_hooks import Outcome, Request, Session
from dsh_hooks.cli import main
from dsh_hooks.host.journal import Journal
from dsh_hooks.host.journal import runs as stored
from dsh_hooks.host.journal.runs import Run, RunOptions, RunRecorder, Runs, Task, TaskPlan
from dsh_hooks.settings.files import dsh_home
from dsh_hooks.signals import Remedied, Resumed, Waiting

HOSTILE = '</pre><script>alert(1)</script>"><img src=x>\x1b[2J'


class SetClock:
    time = 0

    def now(self):
        return self.time


@pytest.fixture(autouse=True)
def attempt(mocker):
    """No test here starts dsh."""
    return mocker.patch("dsh_hooks.cli.overnight.resume.attempt")


def cli(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def record(text="Do it.", relay=None, **progress):
    options = RunOptions("sdk", ".", 1, 500, 1, 3, 60, 5, relay=relay)
    plan = TaskPlan(text[:8], text, text, "relay", "model")
    run = Run(options, [Task(1, plan, stored.TaskProgress(["first"], **progress))])
    recorder = RunRecorder(Runs(dsh_home()), run, pytest.fail)
    recorder.save_all()
    assert recorder.close()
    return run


def test_time_is_split_into_work_and_waits_and_a_kill_is_named():
    record(state="working", spans=[[1000, 1100]])
    journal, helper = Journal(dsh_home(), clock := SetClock()), Session("helper", task="first")
    for session in (Session("first"), helper):
        usage = Outcome(input_tokens=100, cached_tokens=60, output_tokens=7)
        journal.request_finished(Request("r", session, "relay", "model"), usage)
    for clock.time, event in [
        (1010, Waiting("first", "hold", "", "paced", None)),
        (1020, Waiting("helper", "hold", "", "paced", None)),
        (1030, Resumed("first")),
        (1040, Resumed("helper")),
        (1090, Waiting("first", "retry", "", "overloaded", 9999, "SERVER")),
    ]:
        journal.observe(event)
    clock.time = 5000
    journal.close()
    (task,) = json.loads(cli("report", "--json").stdout)["tasks"]
    assert (task["outcome"], task["workingSeconds"], task["waitingSeconds"]) == ("stopped", 60, 40)
    assert task["cause"].endswith("went down; the last error was SERVER: overloaded")
    assert task["tokens"] == {"input": 200, "cached": 120, "output": 14, "lost": 0}
    assert "waiting to retry, cut off: SERVER: overloaded" in cli("report").stdout


def test_outside_text_stays_text(tmp_path):
    checks = [(5, HOSTILE.replace("\x1b", ""))]
    record(
        HOSTILE, state="failed", answer=HOSTILE, cause=HOSTILE, spans=[[1, 9]], failed_checks=checks
    )
    journal = Journal(dsh_home(), SetClock())
    journal.observe(Remedied("first", "trim", HOSTILE))
    journal.close()
    result = CliRunner().invoke(main, ["report", "--html", tmp_path / "night.html"], color=True)
    assert "<script>" in result.stdout
    assert "\x1b[2J" not in result.stdout
    tags, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.add(tag)
    parser.feed((tmp_path / "night.html").read_text("utf-8"))
    assert "details" in tags
    assert not tags & {"script", "img", "link"}


def test_advice_is_shown_once_and_is_no_recovery():
    record(state="finished", spans=[[1, 9]])
    journal = Journal(dsh_home(), SetClock())
    for speed in (2, 3):
        journal.observe(Remedied("first", "advice", f"It could go {speed} times as fast."))
    journal.close()
    assert json.loads(cli("report", "--json").stdout)["tasks"][0]["recoveries"] == []
    for command in ("report", "status"):
        assert cli(command).stdout.count("times as fast") == 1


def test_a_run_is_named_by_either_end_of_its_id():
    assert "there is no run" in cli("report").stderr
    first, latest = record(), record()
    for arguments, run in [((), latest), ((first.id[-8:],), first), ((first.id,), first)]:
        assert json.loads(cli("report", "--json", *arguments).stdout)["run"] == run.id
    assert "several runs match" in cli("report", "20").stderr
    assert latest.id in cli("resume", "../nothing").stderr


def test_a_credential_in_a_task_is_not_stored_and_comes_back(monkeypatch, attempt):
    monkeypatch.setenv("MY_API_KEY", "opaque-credential")
    options = RunOptions("sdk", ".", 1, None, None, 3, 60, 5)
    plan = TaskPlan(
        "", "Log in with opaque-credential.", ".", "relay", "m", "try opaque-credential"
    )
    recorder = RunRecorder(runs := Runs(dsh_home()), Run(options, [Task(1, plan)]), pytest.fail)
    recorder.save_all()
    recorder.close()
    assert b"opaque" not in runs.database.path.read_bytes()
    cli("resume")
    assert attempt.call_args.args[1].tasks[0].plan == plan
    monkeypatch.delenv("MY_API_KEY")
    assert "holds the value of MY_API_KEY" in cli("resume").stderr
    assert "Log in with [redacted]." in cli("report").stdout


def test_a_relays_run_is_not_resumed_without_its_address(monkeypatch, attempt):
    monkeypatch.delenv("DEEPSEEK_BASE_URL", raising=False)
    record(relay="relay.example")
    assert "set DEEPSEEK_BASE_URL again" in cli("resume").stderr
    attempt.assert_not_called()


def test_resume_keeps_the_options_but_for_a_deadline_that_has_passed(attempt):
    record()
    cli("resume", "--jobs", "7")
    options = attempt.call_args.args[1].options
    assert (options.jobs, options.token_budget, options.deadline) == (7, 500, None)


def test_finished_runs_do_not_push_out_an_unfinished_one(monkeypatch):
    monkeypatch.setattr(stored, "MAX_RUNS", 2)
    night, *short = [record(), *(record(state="finished") for _ in range(5))]
    runs = Runs(dsh_home())
    assert runs.ids() == [short[4].id, short[3].id, night.id]
    assert runs.database.read("SELECT count() FROM tasks") == [(3,)]


def test_a_key_leaves_a_prompt_once_dsh_has_it_and_the_task_still_resumes(attempt):
    options = RunOptions("sdk", ".", 1, None, None, 3, 60, 5)
    begun = Task(1, TaskPlan("", "Use sk-1234567890abcdefgh1234.", ".", "a", "b", "make test"))
    queued = Task(2, TaskPlan("", "Use sk-9876543210abcdefgh9876.", ".", "a", "b"))
    recorder = RunRecorder(runs := Runs(dsh_home()), Run(options, [begun, queued]), pytest.fail)
    recorder.save_all()
    recorder.flush()
    begun.progress.state, begun.progress.tool_calls = "working", 2
    recorder.save(begun)
    recorder.close()
    assert b"sk-1234" not in runs.database.path.read_bytes()
    cli("resume")
    first, second = (task.plan for task in attempt.call_args.args[1].tasks)
    assert (first.prompt, first.check, second) == ("Use [redacted].", "make test", queued.plan)


def test_a_finished_task_keeps_no_key_of_any_kind():
    options = RunOptions("sdk", ".", 1, None, None, 3, 60, 5)
    task = Task(1, TaskPlan("", "Use sk-1234567890abcdefgh1234. " + "word " * 5000, ".", "a", "b"))
    recorder = RunRecorder(runs := Runs(dsh_home()), Run(options, [task]), pytest.fail)
    recorder.save_all()
    recorder.flush()
    task.progress.state = "finished"
    recorder.save(task)
    recorder.close()
    assert b"sk-1234" not in runs.database.path.read_bytes()
