import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from dsh_hooks.testing import (
    Answer,
    Cut,
    Empty,
    Garbled,
    Reset,
    Status,
    ToolCall,
    file_task,
    provider_rows,
)
from support import eventually, limit_above_first_request, reopen_all, senders, steps


def test_a_task_finishes_through_nine_mixed_faults_in_a_row(fast):
    slow = Status(429, "Too many requests", {"retry-after": "12"})
    page = Status(502, body="<html>Bad Gateway</html>", headers={"content-type": "text/html"})
    faults = [Reset(), Cut(), Status(503), Garbled(), slow, Empty(), page, Status(500), Cut()]
    fast.provider.script(None, *faults)
    done = fast.cli("run", file_task("a", 2))
    assert (done.returncode, done.stdout) == (0, "Finished a.\n")
    assert fast.provider.written == steps("a", 2)
    assert "task 1: RATE_LIMIT on deepseek-official, turn 1 step 2" in done.stderr
    assert "1 of 1 task finished" in done.stderr
    assert "9 retries" in done.stderr
    assert len(reopen_all(fast)) == 1


@pytest.mark.slow
def test_a_session_refused_with_no_reason_migrates_and_both_reopen(fast):
    limit_above_first_request(fast.provider, 7000, explain=False)
    done = fast.cli("run", "--json", file_task("a", 6, 2000))
    (task,) = json.loads(done.stdout)["tasks"]
    assert (done.returncode, task["answer"], task["migrations"]) == (0, "Finished a.", 1)
    assert (
        fast.provider.written == steps("a", 6) == sorted(each.name for each in fast.cwd.iterdir())
    )
    assert senders(fast.provider) == task["sessions"]
    assert reopen_all(fast) == sorted(task["sessions"])

    before = {path: path.read_bytes() for path in fast.home.rglob("*") if path.is_file()}
    shown = fast.cli("handoff", task["sessions"][1])
    assert shown.stdout.startswith("# Handoff 2")
    assert shown.stdout.count(file_task("a", 6, 2000)) == 1
    assert "- a-1.txt\n" in shown.stdout
    missing = fast.cli("handoff", "nobody")
    assert (missing.returncode, missing.stderr) == (1, "Error: there is no session nobody\n")
    assert {path: path.read_bytes() for path in fast.home.rglob("*") if path.is_file()} == before


def test_a_wrong_key_stops_after_one_request_and_is_not_repeated(machine):
    machine.provider.key = "the-right-key"
    done = machine.cli("run", "Say ok.")
    assert (done.returncode, done.stdout, len(machine.provider.calls)) == (1, "", 1)
    assert done.stderr.count("AUTH") == 1
    assert "DEEPSEEK_API_KEY" in done.stderr
    assert machine.environment["DEEPSEEK_API_KEY"] not in done.stderr


@pytest.mark.slow
def test_tasks_run_together_on_a_relay_and_one_that_gives_up_fails_the_run(machine):
    (machine.home / "cordis.patch.yml").write_text(json.dumps(provider_rows(machine.url)))
    machine.provider.rule = lambda call: Status(400, "no") if "坏" in call.conversation else None
    machine.provider.model = lambda call: Answer("\x1b]0;title\x07好\nline")
    relay = ("--provider", "relay", "--model", "relay-model")
    done = machine.cli("run", *relay, "Say ok.", "-", input="\ufeff坏的任务")
    assert (done.returncode, done.stdout) == (1, "]0;title好\nline\n")
    assert "task 2 did not finish: INVALID_REQUEST" in done.stderr
    assert "1 of 2 tasks finished" in done.stderr


PLUGINS = {
    "stopper": """
from dsh_hooks import Stop, hookimpl

@hookimpl(tryfirst=True)
def agent_request_error(failure):
    if failure.code == "SERVER":
        return Stop("the relay is down")
""",
    "noisy": """
import os
from dsh_hooks import hookimpl
print("imported")

@hookimpl(tryfirst=True)
def agent_request_error():
    print("hello")
    os.write(1, b'{"id": 1, "result": true}\\n')
    raise RuntimeError("boom")
""",
    "broken": "import no_such_module",
}


def test_third_party_plugins_take_effect_and_faulty_ones_are_named(machine):
    for name, source in PLUGINS.items():
        machine.add_plugin(name, source)
    machine.provider.script(Cut(), Status(503))
    done = machine.cli("run", "--profile", "sdk-minimal", "Say ok.")
    assert (done.returncode, done.stdout, len(machine.provider.calls)) == (1, "", 2)
    assert "task 1 did not finish: the relay is down" in done.stderr
    for line in (
        "noisy printed: hello",
        "noisy failed in agent_request_error",
        "broken was not loaded",
    ):
        assert f"plugin {line}" in done.stderr
    listed = machine.cli("plugins", "--json", "--hook", "agent_request_error")
    chain = json.loads(listed.stdout)["agent_request_error"]
    expected = ["migrate-on-429", "noisy", "stopper", "provider-policy", "reconnect"]
    assert [name for name in chain if name in expected] == expected


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.parametrize("doing", ["a backoff", "a tool"])
def test_ctrl_c_stops_at_once_and_leaves_no_process(machine, doing):
    sleep = ToolCall("bash", {"command": "touch begun; sleep 300"})
    machine.provider.model = lambda call: Answer("", (sleep,))
    if doing == "a backoff":
        machine.provider.script(Status(429, "slow", {"retry-after": "300"}))
    with machine.spawn("run", "--profile", "sdk-minimal", "Wait.") as process:
        try:
            if doing == "a tool":
                eventually((machine.cwd / "begun").exists)
            else:
                assert "retry 1" in process.stderr.readline()
            family = psutil.Process(process.pid).children(recursive=True)
            process.send_signal(signal.SIGINT)
            stdout, stderr = process.communicate(timeout=20)
        finally:
            process.kill()
    assert (process.returncode, stdout) == (130, "")
    assert "interrupted" in stderr
    assert "Traceback" not in stderr
    assert len(family) >= 2
    eventually(
        lambda: not [each for each in family if each.is_running() and each.status() != "zombie"], 5
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--cwd", "nowhere", "x"], "does not exist"),
        ([" "], "task 1 is empty"),
        (["-", "-"], "only one task"),
        (["--profile", "web", "x"], "does not serve the SDK"),
        (["--profile", "nope", "x"], "dsh did not start with profile nope"),
        (["--provider", "nope", "x"], 'provider "nope"'),
    ],
)
def test_bad_input_gets_one_clear_message(machine, arguments, message):
    done = machine.cli("run", *arguments)
    assert done.returncode in (1, 2)
    assert done.stderr.count("Error:") == 1
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_a_missing_key_is_named_once(machine):
    del machine.environment["DEEPSEEK_API_KEY"]
    done = machine.cli("run", "One.", "Two.")
    assert (done.returncode, machine.provider.calls) == (1, [])
    (line,) = [line for line in done.stderr.splitlines() if "DEEPSEEK_API_KEY" in line]
    assert line.startswith("tasks 1, 2 did not finish")


@pytest.mark.parametrize("command", [["run", "x"], ["demo"]])
def test_a_missing_extra_names_the_remedy(command):
    hide = "import sys; sys.modules['deepseek_harness_runtime'] = None"
    program = f"{hide}; from dsh_hooks.cli import main; main({command})"
    options = {"capture_output": True, "text": True, "env": os.environ | {"PATH": ""}}
    done = subprocess.run([sys.executable, "-c", program], timeout=60, **options)
    assert done.returncode == 1
    assert done.stderr.startswith("Error: no dsh is on PATH")
    assert done.stderr.count("\n") == 1


@pytest.mark.slow
def test_the_demo_fails_without_us_finishes_with_us_and_leaves_the_home_alone(machine):
    done = machine.cli("demo")
    outcome = next(line for line in done.stdout.splitlines() if "Outcome" in line)
    assert done.returncode == 0
    assert outcome.index("failed") < outcome.index("finished")
    assert (list(machine.home.iterdir()), machine.provider.calls) == ([], [])


def test_help_imports_nothing_heavy():
    program = "import sys, dsh_hooks.cli; print({'asyncio', 'attrs', 'pluggy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_a_goal_is_followed_through_its_rounds_and_an_unmet_one_is_no_success(machine):
    def model(call):
        text = call.conversation
        if "create_goal" not in text:
            return Answer(
                "", (ToolCall("create_goal", {"objective": "Go.", "max_goal_rounds": 2}),)
            )
        if "Round: 2/2" in text and text.startswith("Reach") and "update_goal" not in text:
            goal = {"goal_id": re.search(r"goal-[\da-f-]{36}", text)[0], "revision": 1}
            return Answer("", (ToolCall("update_goal", goal | {"action": "complete"}),))
        return Answer("Reached." if "update_goal" in text else "Not yet.")

    machine.provider.model = model
    done = machine.cli("run", "--json", "Reach it.", "Never get there.")
    reached, unmet = json.loads(done.stdout)["tasks"]
    assert (reached["finished"], reached["answer"]) == (True, "Reached.")
    assert (done.returncode, unmet["finished"], unmet["answer"]) == (1, False, "Not yet.")
    assert "limit of 2 rounds" in unmet["cause"]


@pytest.mark.slow
@pytest.mark.parametrize("profile", ["sdk", "sdk-minimal"])
def test_the_manuals_relay_works_in_each_profile(machine, profile):
    manual = (Path(__file__).parents[2] / "docs" / "getting-started.md").read_text("utf-8")
    patch = re.search(r"```yaml\n(.*?)```", manual, re.DOTALL)[1]
    (machine.home / "cordis.patch.yml").write_text(
        patch.replace("https://relay.example", machine.url)
    )
    machine.environment["MY_RELAY_KEY"] = "simulated-relay-key"
    relay = ("--provider", "my-relay", "--model", "some-model")
    assert machine.cli("run", "--profile", profile, *relay, "Say ok.").stdout == "ok\n"
