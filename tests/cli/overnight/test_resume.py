"""Runs on the real dsh that are stopped, killed or bounded, and then taken up again."""

import itertools
import json
import os
import random
import re
import signal
import sys
import time
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from dsh_hooks.cli.overnight.worker import GO_ON
from dsh_hooks.host.journal.database import Database
from dsh_hooks.host.journal.history import History
from dsh_hooks.testing import Answer, Status, ToolCall, file_task, provider_rows
from support import eventually, hosts_of, limit_above_first_request, sdk, steps

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and a POSIX shell")
MINIMAL = ("--profile", "sdk-minimal")


def report(machine, *arguments):
    return json.loads(machine.cli("report", "--json", *arguments).stdout)


def outcomes(done):
    return [task["outcome"] for task in json.loads(done.stdout)["tasks"]]


def kill_outright(process):
    """As a power cut would: nobody sees another process die first."""
    family = []
    with suppress(psutil.Error):
        family = [psutil.Process(process.pid)]
        family += family[0].children(recursive=True)
    for act in (psutil.Process.suspend, psutil.Process.kill):
        for member in family:
            with suppress(psutil.Error):
                act(member)
    process.communicate(timeout=30)


def hang_at(machine, text):
    """The provider keeps the step that follows `text` waiting. Gives a test of whether it came."""
    machine.provider.latency = lambda call: 100 * (text in call.conversation)
    return lambda: any(text in call.conversation for call in machine.provider.calls)


@pytest.mark.slow
def test_a_killed_batch_goes_on_with_its_own_sessions_models_and_directories(machine):
    (machine.home / "cordis.patch.yml").write_text(json.dumps(provider_rows(machine.url)))
    relay = {"provider": "relay", "model": "relay-model"}
    batch = [{"name": name, "prompt": file_task(name, 3), "cwd": name, **relay} for name in "abc"]
    batch[0] |= {"provider": None, "model": None}
    (machine.cwd / "night.json").write_text(json.dumps(batch))
    for name in "abc":
        (machine.cwd / name).mkdir()
    reached = hang_at(machine, "b-2.txt")
    with machine.spawn("run", "--batch", "night.json", "--jobs", "1") as process:
        try:
            eventually(reached)
            eventually(lambda: report(machine)["tasks"][0]["tokens"]["output"])
            during, second = report(machine), machine.cli("resume")
        finally:
            kill_outright(process)
    assert [task["outcome"] for task in during["tasks"]] == ["finished", "working", "queued"]
    assert (second.returncode, "under way in another process" in second.stderr) == (1, True)
    assert outcomes(machine.cli("report", "--json")) == ["finished", "stopped", "not started"]

    machine.provider.latency, asked = None, len(machine.provider.calls)
    done = machine.cli("resume", "--json", during["run"][-4:])
    tasks = json.loads(done.stdout)["tasks"]
    assert (done.returncode, [task["answer"] for task in tasks]) == (
        0,
        [f"Finished {name}." for name in "abc"],
    )
    assert [task["sessions"] for task in tasks[:2]] == [t["sessions"] for t in during["tasks"][:2]]
    assert {call.model for call in machine.provider.calls[asked:]} == {"relay-model"}
    assert machine.provider.written == [file for name in "abc" for file in steps(name, 3)]
    for name in "abc":
        assert sorted(path.name for path in (machine.cwd / name).iterdir()) == steps(name, 3)
    assert report(machine)["tasks"] == tasks


def test_a_failed_check_goes_back_to_the_model_and_only_a_pass_finishes(machine):
    def model(call):
        if call.conversation.startswith("Mend") and "no fixed.txt" in call.conversation:
            write = ToolCall("write", {"file_path": "fixed.txt", "content": "mended"})
            return Answer("Mended.") if "mended" in call.conversation else Answer("", (write,))
        return Answer("Done.")

    machine.provider.model = model
    (machine.cwd / "check.py").write_text(
        "import os\nos.path.exists('fixed.txt') or exit('no fixed.txt')"
    )
    check = ("--check", f'"{sys.executable}" check.py', "--check-rounds", "2")
    done = machine.cli("run", "--json", "--jobs", "1", *check, "Ignore it.", "Mend it.")
    ignored, mended = json.loads(done.stdout)["tasks"]
    assert (done.returncode, ignored["finished"], len(ignored["failedChecks"])) == (1, False, 3)
    assert ignored["cause"] == "its check exited with 1: no fixed.txt"
    assert (mended["finished"], mended["answer"], len(mended["failedChecks"])) == (
        True,
        "Mended.",
        1,
    )
    assert "task 1: did not finish: its check exited with 1" in done.stderr
    assert not re.search(r"^task \d:$", done.stderr, re.MULTILINE)


@pytest.mark.slow
def test_the_budget_counts_sub_agents_and_earlier_attempts(machine):
    writer = machine.provider.model
    delegate = ToolCall("subagent", {"description": "files", "prompt": file_task("a", 40, 1000)})

    def model(call):
        if not call.conversation.startswith("Delegate"):
            return writer(call)
        return Answer("Delegated.") if "a-N.txt" in call.conversation else Answer("", (delegate,))

    machine.provider.model = model
    done = machine.cli("run", "--json", "--token-budget", "60k", "Delegate it.")
    (task,) = json.loads(done.stdout)["tasks"]
    spent = sum(call.tokens for call in machine.provider.calls)
    assert (done.returncode, task["outcome"], task["tokens"]["input"]) == (1, "stopped", spent)
    assert "token budget of 60,000" in task["cause"]
    assert 30_000 < spent <= 60_000
    machine.cli("resume")
    assert sum(call.tokens for call in machine.provider.calls) <= 60_000
    assert machine.cli("resume", "--token-budget", "1M").returncode == 0


@pytest.mark.slow
def test_the_deadline_ends_a_request_in_flight_and_binds_no_later_resume(machine):
    hang_at(machine, "a-1.txt")
    tasks = (file_task("a", 2), file_task("b", 1))
    done = machine.cli("run", "--json", "--jobs", "1", "--deadline", "12s", *tasks, timeout=60)
    assert (done.returncode, outcomes(done)) == (1, ["stopped", "not started"])
    assert "tasks 1, 2 did not finish: the deadline passed" in done.stderr
    machine.provider.latency = None
    assert machine.cli("resume").stdout == "Finished a.\nFinished b.\n"
    assert machine.provider.written == [*steps("a", 2), "b-1.txt"]


@posix
@pytest.mark.slow
def test_a_closed_terminal_keeps_the_last_error_and_the_permissions(machine):
    machine.environment["DSH_PERMISSION_MODE"] = "read-only"
    machine.provider.script(Status(429, "slow down", {"retry-after": "50"}))
    with machine.spawn("run", "--jobs", "1", file_task("a", 1), file_task("b", 1)) as process:
        assert any("retry 1" in line for line in process.stderr)
        eventually(lambda: report(machine)["tasks"][0]["outcome"] == "waiting")
        process.stderr.close()
        process.send_signal(signal.SIGHUP)
        assert process.wait(30) == 130
    task = report(machine)["tasks"][0]
    assert re.fullmatch("interrupted; the last error was RATE_LIMIT: .*slow down.*", task["cause"])
    assert [each["outcome"] for each in task["recoveries"]] == ["cut-off"]

    machine.environment["DSH_PERMISSION_MODE"] = "danger-full-access"
    assert "keeps its permissions, read-only" in machine.cli("resume").stderr
    del machine.environment["DSH_PERMISSION_MODE"]
    machine.cli("resume")
    assert (machine.provider.written, list(machine.cwd.iterdir())) == (["a-1.txt", "b-1.txt"], [])


@posix
@pytest.mark.slow
@pytest.mark.parametrize(("deaths", "status", "starts"), [(1, 0, 2), (9, 1, 3)])
def test_a_dsh_that_dies_is_started_again_a_bounded_number_of_times(
    machine, deaths, status, starts
):
    def model(call):
        if len(machine.provider.calls) <= deaths:
            psutil.Process(process.pid).children()[0].kill()
        return Answer("ok")

    machine.provider.model = model
    with machine.spawn("run", *MINIMAL, "--restarts", "2", "Say ok.") as process:
        _, stderr = process.communicate(timeout=120)
    assert (process.returncode, len(machine.provider.calls)) == (status, starts)
    assert ("did not finish: dsh exited" in stderr) == bool(status)


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["damaged", "damaged in the run", "unwritable"])
def test_trouble_with_the_journal_stops_no_run_and_is_named(machine, trouble):
    database, writer = Database(machine.home), machine.provider.model

    def damage(call=None):
        database.create_folder()
        database.path.write_bytes(b"rubbish!" * 4096)
        return call and writer(call)

    if trouble == "damaged":
        damage()
        assert "is damaged" in machine.cli("resume").stderr
    elif trouble == "unwritable":
        database.folder.write_text("")
    else:
        machine.provider.model = damage
    done = machine.cli("run", file_task("a", 2))
    assert (done.returncode, done.stdout) == (0, "Finished a.\n")
    assert "cannot be resumed" in done.stderr
    assert trouble == "unwritable" or report(machine)["ok"]


def ledger_keeper(call):
    """Appends its steps to a file, so that one done twice shows. It has no memory of its own."""
    task = re.search(r"Keep ledger (\w) up to (\d+)", call.conversation)
    if task is None:
        return Answer("ok")
    name = task[1]
    done = max(map(int, re.findall(rf"\b{name}-(\d+)-done", call.conversation)), default=0)
    if not call.working or done == int(task[2]):
        return Answer(f"{task[0]}: reached {name}-{done}-done.")
    command = f"echo {name}-{done + 1}-done >> ledger; sleep 0.05 # {'abc ' * 1500}"
    return Answer("", (ToolCall("bash", {"command": command, "description": "Add a line"}),))


@posix
@pytest.mark.slow
@pytest.mark.parametrize("profile", ["sdk", "sdk-minimal"])
def test_however_often_a_batch_is_killed_it_finishes_and_repeats_no_step(fast, profile):
    machine, seed = fast, os.environ.get("KILL_SEED", "0")
    names, last, chance, provider = "abcd", 10, random.Random(f"{profile}{seed}"), machine.provider
    provider.model = ledger_keeper
    limit_above_first_request(provider, 4000)
    machine.environment["DSH_PERMISSION_MODE"] = "danger-full-access"
    (machine.home / "migrate-on-429.json").write_text('{"handoffMode": "new-session"}')
    tasks = [f"Keep ledger {name} up to {last}." for name in names]
    command, kills = ("run", "--profile", profile, "--jobs", "2", *tasks), Counter()

    def migrating():
        return any(machine.home.glob("migrations/records/pending/*.json"))

    def wait_for(condition):
        deadline = time.monotonic() + 30
        while not condition() and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.001)

    start_up = 0
    for aim in ("work", "migration", "start") * 4:
        asked, began = len(provider.calls), time.monotonic()
        with machine.spawn(*command) as process:
            if aim != "start":
                wait_for(lambda asked=asked: len(provider.calls) > asked)
                start_up = time.monotonic() - began
            if aim == "migration":
                wait_for(migrating)
            moments = {"work": (0, 0.6), "migration": (0, 0.15), "start": (start_up / 2, start_up)}
            time.sleep(chance.uniform(*moments[aim]))
            kill_outright(process)
        kills["in a migration" if migrating() else "elsewhere"] += 1
        command = ("resume",)
    done = machine.cli("resume", "--json")
    print(kills)
    assert (done.returncode, outcomes(done)) == (0, ["finished"] * len(names)), done.stderr
    assert kills["in a migration"]
    ledger = Counter((machine.cwd / "ledger").read_text().split())
    assert [line for line, times in ledger.items() if times > 1] == []
    # This model never looks, so a step that a kill cut short stays undone. It must have been told.
    for name, step in itertools.product(names, range(1, last + 1)):
        line, following = f"{name}-{step}-done", f"{name}-{step + 1}-done"
        seen = (call.conversation.split(following)[0].partition(line) for call in provider.calls)
        assert line in ledger or any(GO_ON in after for _, _, after in seen), line
    with sdk(machine, profile=profile) as dsh:  # It refuses a log that a kill has spoiled.
        for task in json.loads(done.stdout)["tasks"]:
            assert [dsh.resume_session(each).id for each in task["sessions"]] == task["sessions"]


@pytest.mark.slow
def test_a_pending_continue_survives_the_hosts_death(machine):
    (machine.home / "dsh-hooks.json").write_text('{"disabled": ["reconnect", "provider-policy"]}')
    machine.provider.script(Status(429, "slow down", {"retry-after": "15"}))
    history = History(Database(machine.home))
    with machine.spawn("run", "--json", "Say ok.") as process:
        eventually(lambda: [each for each in history.latest(9) if each.kind == "continue"])
        hosts_of(process)[0].kill()
        stdout, _ = process.communicate(timeout=120)
    (task,) = json.loads(stdout)["tasks"]
    assert (process.returncode, task["answer"]) == (0, "ok")
    assert [each["outcome"] for each in task["recoveries"]][-2:] == ["cut-off", "sent"]
    assert machine.provider.calls[1].at - machine.provider.calls[0].at >= 15


@posix
@pytest.mark.slow
def test_when_only_the_command_is_killed_its_tool_ends_and_the_model_is_told(machine):
    sleep = ToolCall("bash", {"command": "touch begun; sleep 300", "description": "Wait"})
    machine.provider.model = lambda call: (
        Answer("Told.") if GO_ON in call.conversation else Answer("", (sleep,))
    )
    with machine.spawn("run", *MINIMAL, "Wait.") as process:
        eventually((machine.cwd / "begun").exists)
        family = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    assert machine.cli("resume").stdout == "Told.\n"
    assert "sleep 300" in machine.provider.calls[-1].conversation
    eventually(lambda: all(not each.is_running() or each.status() == "zombie" for each in family))
