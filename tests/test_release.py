"""Programs written for release 0.1.0 still work, and what it stored still opens."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import released
from dsh_hooks.testing import file_task, offline_environment
from support import limit_above_first_request, reopen_all, steps
from test_docs import python_blocks

pytestmark = pytest.mark.slow
# These cases assert retry defaults that the changelog lists as changed. Today's versions of them
# are run instead, on the plugins of 0.1.0.
OUTDATED = (
    "test_a_bad_request_is_not_the_models_fault"  # A 400 is now resent.
    " or test_each_long_spell_of_waiting_is_posted_once[faults2-1]"  # Long waits are confirmed.
    " or test_each_long_spell_of_waiting_is_posted_once[faults3-2]"
    " or test_an_outage_outlasts_the_librarys_own_limits"  # A stated 1 ms does not end the backoff.
)


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    if not released.check_out(folder):
        pytest.skip("the git history is not here")
    return folder


def run_tests(folder, release, selection=f"not ({OUTDATED})"):
    (folder / "pytest.ini").touch()
    paths = os.pathsep.join(map(str, release.glob("contrib/*")))
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", "-k", selection],
        cwd=folder,
        env=offline_environment() | {"DSH_HOME": os.environ["DSH_HOME"], "PYTHONPATH": paths},
        capture_output=True,
        encoding="utf-8",
        timeout=900,
    )
    assert run.returncode == 0, run.stdout + run.stderr


def test_the_examples_of_its_manual_pass_unchanged(release, tmp_path):
    for page in [release / "README.md", *release.glob("docs/*.md")]:
        for line, code in python_blocks(page).items():
            (tmp_path / f"test_{page.stem.replace('-', '_')}_{line}.py").write_text(code, "utf-8")
    run_tests(tmp_path, release)


@pytest.mark.parametrize("name", ["example", "fallback", "notify", "pydantic-ai"])
def test_its_contrib_plugins_pass_unchanged(release, name, tmp_path):
    if find_spec(f"dsh_hooks_{name.replace('-', '_')}") is None:
        pytest.skip("it needs the plugin's entry point and libraries to be installed")
    run_tests(release / "contrib" / name, release)
    if name != "example":
        shutil.copytree(Path(__file__).parents[1] / "contrib" / name / "tests", tmp_path / "today")
        run_tests(tmp_path / "today", release, OUTDATED)


def test_a_home_that_it_wrote_opens_whole(release, machine):
    current = machine.environment
    machine.environment = current | {"PYTHONPATH": released.search_path(release)}
    machine.cli("config", "set", "reconnect.maxDelayMs", "7000")
    machine.cli("config", "set", "knownLimits", '[{"route": "deepseek-official", "concurrent": 3}]')
    limit_above_first_request(machine.provider, 4000)
    [task] = json.loads(machine.cli("run", "--json", file_task("a", 4, 1500)).stdout)["tasks"]
    assert (task["finished"], task["migrations"]) == (True, 1)

    machine.environment = current
    assert machine.cli("config", "get", "maxDelayMs").stdout == "7000\n"
    status = json.loads(machine.cli("status", "--json").stdout)
    assert [[each["from"], each["to"]] for each in status["recentMigrations"]] == [task["sessions"]]
    assert [limit["limit"] for route in status["routes"] for limit in route["limits"]] == [3]
    handoff = machine.cli("handoff", task["sessions"][-1]).stdout
    assert all(text in handoff for text in [task["task"], *steps("a", 4)])
    assert sorted(reopen_all(machine)) == sorted(task["sessions"])
