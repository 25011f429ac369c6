"""Each build of dsh, used as its users use it. Only the provider is simulated.

`.ci/builds` installs the builds, and names a folder of them in DSH_HOOKS_TEST_BUILDS. Each is a
folder, such as `0.1.0-rc.8-node`, with a `dsh` program in it. Without it, nothing here runs.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from dsh_hooks.cli.doctor import TESTED_BUILDS
from dsh_hooks.cli.trials import ANSWER, FEATURES, NO_TITLES, STEPS, TASK
from dsh_hooks.dsh.patchfile import BRIDGE
from dsh_hooks.dsh.runtime import environment_for, kill_tree
from dsh_hooks.testing import Answer, Cut, Status, ToolCall
from interop.inside_dsh import inside_dsh
from support import eventually, steps
from web.dsh_web import ONLINE_ROWS

FOLDER = os.environ.get("DSH_HOOKS_TEST_BUILDS")
BUILDS = sorted(Path(FOLDER).glob("*/dsh")) if FOLDER else []
WITHOUT_THE_EXTRA = [
    sys.executable,
    "-c",
    "import sys; sys.modules['deepseek_harness_runtime'] = None\n"
    "from dsh_hooks.cli import main; main()",
]
REOPEN = """
await ctx.get('loader').await()
const stored = await ctx.sessionQuery.listSessions()
for (const { header } of stored) await ctx.agents.resume({ resumeSessionId: header.id })
return stored.length
"""
# Starts the task as the page would, where a handoff opens a new session, and counts the sessions.
FOLLOW = """
await ctx.get('loader').await()
const { provider, model } = ctx.get('agentDefaultModel').currentSelection()
const options = { sessionId: 'first', meta: { cwd: config.cwd }, agentOptions: { provider, model } }
const { agent } = await ctx.agents.create(options)
const done = Promise.withResolvers()
ctx.on('session/event', (session, { type, data }) => {
  if (type === 'turn/end' && data.reason.kind !== 'aborted') done.resolve(data.reason.kind)
})
const content = [{ type: 'text', text: config.task }]
agent.followup({ id: 'task', role: 'user', content, source: { kind: 'user' } })
const ending = await done.promise
await Promise.all(ctx.sessions.list().map((session) => ctx.sessions.flush(session)))
return { ending, sessions: ctx.sessions.list().length }
"""
WITNESS = """
import os
from dsh_hooks import hookimpl

with open(os.environ["DSH_HOME"] + "/hosts.txt", "a") as file:
    print("started", file=file)

@hookimpl(tryfirst=True)
def classify_failure(response):
    with open(os.environ["DSH_HOME"] + "/bodies.txt", "a") as file:
        print(response and response.body, file=file)
"""

pytestmark = pytest.mark.slow


def on(builds):
    return pytest.mark.parametrize("dsh", builds, ids=[dsh.parent.name for dsh in builds])


def series(dsh):
    return dsh.parent.name[:3]


@pytest.fixture
def user(machine, dsh):
    """A machine with this build on PATH."""
    machine.environment["DEEPSEEK_BASE_URL"] += "/v1"
    machine.environment["PATH"] = os.pathsep.join([str(dsh.parent), os.environ["PATH"]])
    offline = [{"id": row, "disabled": True} for row in ONLINE_ROWS.split()]
    (machine.home / "cordis.patch.yml").write_text(json.dumps([NO_TITLES, *offline]))
    return machine


def run(user, *command, **environment):
    return subprocess.run(
        command,
        env=user.environment | environment,
        cwd=user.cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=180,
    )


def headless(user, dsh, task="Say ok.", **environment):
    return run(user, dsh, "--profile", "headless", task, **environment)


def reopened(user, dsh):
    """How many stored sessions a stock dsh resumes. It refuses a log that we have spoiled."""
    user.cli("uninstall")
    return inside_dsh(
        [dsh], REOPEN, environment=user.environment, services=["agents", "sessionQuery"]
    )


@on(BUILDS)
@pytest.mark.parametrize("feature", FEATURES)
def test_a_task_survives_the_fault_and_its_session_can_be_reopened(user, dsh, feature):
    assert user.cli("install").returncode == 0
    FEATURES[feature](user.provider)
    done = headless(user, dsh, TASK)
    assert (done.returncode, done.stdout.strip()) == (0, ANSWER), done.stderr
    assert any(call.fault for call in user.provider.calls)
    assert user.provider.written == steps("trial", STEPS)
    assert sorted(path.name for path in user.cwd.iterdir()) == steps("trial", STEPS)
    assert reopened(user, dsh) == 1


def read_files(user, texts):
    """Have the model read a file with each of these texts, and then answer."""
    for number, text in enumerate(texts):
        (user.cwd / f"part{number}.md").write_text(text)
    reads = [ToolCall("read", {"file_path": f"part{number}.md"}) for number in range(len(texts))]

    def model(call):
        unread = [tool for tool in reads if tool.arguments["file_path"] not in call.conversation]
        return Answer("", (unread[0],)) if unread and call.working else Answer("Read.")

    user.provider.model = model


@on(BUILDS)
def test_old_results_are_trimmed_in_place(user, dsh):
    assert user.cli("install").returncode == 0
    read_files(user, [f"line of file {number} and more words\n" * 300 for number in range(6)])
    FEATURES["trims and handoffs"](user.provider)
    done = headless(user, dsh)
    assert done.stdout.strip() == "Read.", done.stderr
    assert any(call.fault for call in user.provider.calls)
    assert not list(user.home.glob("migrations/*.md")), "it was handed off"
    assert reopened(user, dsh) == 1


@on(BUILDS)
def test_a_refused_result_is_withheld_and_a_cut_answer_goes_on_under_an_output_cap(user, dsh):
    first_half = " ".join(f"Point {number} holds." for number in range(300))

    def rule(call):
        if (call.max_tokens or 0) > 8192:
            return Status(400, f"max_tokens: {call.max_tokens} > 8192, the maximum for this model")
        if "forbidden words" in call.conversation:
            return Status(400, "Content Exists Risk")
        if "part1.md" in call.conversation and call.working and first_half not in call.conversation:
            return Answer(first_half, stop="max_tokens")
        return None

    assert user.cli("install").returncode == 0
    read_files(user, ["forbidden words", "harmless words"])
    user.provider.rule = rule
    done = headless(user, dsh)
    assert done.stdout.strip() == first_half + "Read.", done.stderr
    assert "harmless words" in user.provider.calls[-1].conversation
    assert not list(user.home.glob("migrations/*.md")), "it was handed off"
    assert reopened(user, dsh) == 1


@on(BUILDS)
def test_a_task_that_is_followed_moves_to_a_new_session(user, dsh):
    assert user.cli("install").returncode == 0
    FEATURES["trims and handoffs"](user.provider)
    result = inside_dsh(
        [dsh],
        FOLLOW,
        services=["agents", "sessions"],
        environment=environment_for(user.home, user.environment, {"followed": True}),
        cwd=str(user.cwd),
        task=TASK,
    )
    assert result["ending"] == "completed"
    assert user.provider.written == steps("trial", STEPS)
    assert reopened(user, dsh) == result["sessions"] > 1


@on([dsh for dsh in BUILDS if "node" in dsh.parent.name])
@pytest.mark.parametrize("feature", FEATURES)
def test_the_same_fault_loses_the_task_without_us(user, dsh, feature):
    FEATURES[feature](user.provider)
    assert headless(user, dsh, TASK).stdout.strip() != ANSWER
    assert any(call.fault for call in user.provider.calls)


@on(BUILDS)
def test_plugins_see_the_body_of_an_error(user, dsh):
    user.add_plugin("witness", WITNESS)
    assert user.cli("install").returncode == 0
    user.provider.script(Status(503, body='{"detail": "only in the body"}', compress="gzip"))
    assert headless(user, dsh).stdout.strip() == "ok"
    assert "only in the body" in (user.home / "bodies.txt").read_text()


@on(BUILDS)
def test_doctor_finds_it_on_path_and_knows_it(user, dsh):
    done = run(user, *WITHOUT_THE_EXTRA, "doctor")
    assert done.returncode == 0, done.stdout
    version = re.match(rf"ok +dsh (\S+), from {re.escape(str(dsh))}\n", done.stdout)[1]
    assert ("run`" in TESTED_BUILDS[version]) == (series(dsh) == "0.1")


@on(BUILDS)
def test_run_finishes_or_says_that_dsh_is_too_old(user, dsh):
    user.provider.script(Cut())
    done = run(user, *WITHOUT_THE_EXTRA, "run", "Say ok.")
    if series(dsh) == "0.1":
        assert (done.returncode, user.provider.calls) == (1, [])
        assert "needs dsh 0.2" in done.stderr
    else:
        assert (done.returncode, done.stdout) == (0, "ok\n"), done.stderr


def web_status(user, command):
    """Start the web profile. Gives the status of our API there, and what dsh printed."""
    log = user.home / "web.log"
    with log.open("w") as file:
        process = subprocess.Popen(
            [*command, "--port", "0", "--no-open"],
            env=user.environment,
            cwd=user.cwd,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
        )
    browser = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
    )

    def address():
        assert process.poll() is None, log.read_text()
        return re.search(r"(http://127\.0\.0\.1:\d+)\S*(?=\n)", log.read_text())

    def status():
        try:
            with browser.open(f"{origin}/api/dsh-hooks/activity", timeout=30) as response:
                return response.status
        except urllib.error.HTTPError as error:
            error.close()
            return error.code if "controls" in log.read_text() else None

    try:
        login, origin = eventually(address).group(0, 1)
        browser.open(login, timeout=30).close()
        return eventually(status), log.read_text()
    finally:
        kill_tree(process.pid)
        process.wait()


@on(BUILDS)
def test_the_web_api_is_served_or_its_absence_is_said_once(user, dsh):
    status, output = web_status(user, [*WITHOUT_THE_EXTRA, "web"])
    if dsh.parent.name.startswith("0.1.0"):
        assert (status, output.count("dsh-hooks: ")) == (404, 1), output
    else:
        assert status == 200, output


def add_bundle(user, dsh, profile):
    """Add a copy of the bridge, as a checkout would be, and put the command on PATH."""
    copy = shutil.copytree(BRIDGE.parent, user.home.with_name("bridge"))
    added = run(user, dsh, "plugin", "--profile", profile, "add", copy)
    assert added.returncode == 0, added.stderr
    user.environment["PATH"] += os.pathsep + str(Path(sys.executable).parent)
    return copy


@on(BUILDS)
def test_the_bundle_loads_once_with_or_without_the_installed_row(user, dsh):
    add_bundle(user, dsh, "headless")
    switched_on = "- {id: dsh-hooks-bundle, disabled: false}\n"  # As the plugin manager writes it.
    (user.home / "profiles/headless/cordis.patch.yml").write_text(switched_on)
    user.add_plugin("witness", WITNESS)
    for _ in ("the bundle alone", "the installed row too"):
        (user.home / "hosts.txt").write_text("")
        user.provider.script(Cut())
        done = headless(user, dsh)
        assert done.stdout.strip() == "ok", done.stderr
        assert (user.home / "hosts.txt").read_text() == "started\n"
        assert user.cli("install").returncode == 0


@on([dsh for dsh in BUILDS if series(dsh) == "0.2"])
def test_the_page_starts_with_the_bundle_alone_and_under_our_web_command(user, dsh):
    add_bundle(user, dsh, "web")
    assert web_status(user, [dsh, "web"])[0] == 200
    assert web_status(user, [*WITHOUT_THE_EXTRA, "web"])[0] == 200


@on([dsh for dsh in BUILDS if "node" in dsh.parent.name])
def test_a_bundle_with_no_host_or_the_wrong_one_says_so_once_and_dsh_works(user, dsh):
    manifest = add_bundle(user, dsh, "headless") / "package.json"
    user.provider.latency = lambda call: 2  # Long enough for several restarts of the host.
    alone = headless(user, dsh, PATH=os.defpath, HOME=str(user.home))
    assert (alone.stdout.strip(), alone.stderr.count("pipx install git+")) == ("ok", 1)
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": "0.0.1"}))
    mismatched = headless(user, dsh)
    assert (mismatched.stdout.strip(), mismatched.stderr.count("is version 0.0.1")) == ("ok", 1)
