"""Each build of dsh, used as its users use it. Only the provider is simulated.

`.ci/builds` installs the builds, and names a folder of them in DSH_HOOKS_TEST_BUILDS. Each is a
folder, such as `0.1.0-rc.8-node22`, with a `dsh` program in it. Without it, nothing here runs.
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
from dsh_hooks.dsh.runtime import kill_tree
from dsh_hooks.testing import Cut, Status
from interop.inside_dsh import inside_dsh
from support import eventually, steps
from web.dsh_web import ONLINE_ROWS

FOLDER = os.environ.get("DSH_HOOKS_TEST_BUILDS")
BUILDS = sorted(Path(FOLDER).glob("*/dsh")) if FOLDER else []
# What does not depend on Node's version is tested on one of them.
ONE_OF_EACH = [dsh for dsh in BUILDS if not dsh.parent.name.endswith("node22")]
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
    user.cli("uninstall")
    assert inside_dsh([dsh], REOPEN, home=user.home, services=["agents", "sessionQuery"]) == 1


@on([dsh for dsh in ONE_OF_EACH if "node" in dsh.parent.name])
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


@on(ONE_OF_EACH)
def test_doctor_finds_it_on_path_and_knows_it(user, dsh):
    done = run(user, *WITHOUT_THE_EXTRA, "doctor")
    assert done.returncode == 0, done.stdout
    version = re.match(rf"ok +dsh (\S+), from {re.escape(str(dsh))}\n", done.stdout)[1]
    assert ("run`" in TESTED_BUILDS[version]) == (series(dsh) == "0.1")


@on(ONE_OF_EACH)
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


@on(ONE_OF_EACH)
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


@on(ONE_OF_EACH)
def test_the_bundle_loads_once_with_or_without_the_installed_row(user, dsh):
    add_bundle(user, dsh, "headless")
    user.add_plugin("witness", WITNESS)
    for _ in ("the bundle alone", "the installed row too"):
        (user.home / "hosts.txt").write_text("")
        user.provider.script(Cut())
        done = headless(user, dsh)
        assert done.stdout.strip() == "ok", done.stderr
        assert (user.home / "hosts.txt").read_text() == "started\n"
        assert user.cli("install").returncode == 0


@on([dsh for dsh in ONE_OF_EACH if series(dsh) == "0.2"])
def test_the_page_starts_with_the_bundle_alone_and_under_our_web_command(user, dsh):
    add_bundle(user, dsh, "web")
    assert web_status(user, [dsh, "web"])[0] == 200
    assert web_status(user, [*WITHOUT_THE_EXTRA, "web"])[0] == 200


@on([dsh for dsh in ONE_OF_EACH if "node" in dsh.parent.name])
def test_a_bundle_with_no_host_or_the_wrong_one_says_so_once_and_dsh_works(user, dsh):
    manifest = add_bundle(user, dsh, "headless") / "package.json"
    user.provider.latency = lambda call: 2  # Long enough for several restarts of the host.
    alone = headless(user, dsh, PATH=os.defpath, HOME=str(user.home))
    assert (alone.stdout.strip(), alone.stderr.count("pipx install git+")) == ("ok", 1)
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": "0.0.1"}))
    mismatched = headless(user, dsh)
    assert (mismatched.stdout.strip(), mismatched.stderr.count("is version 0.0.1")) == ("ok", 1)
