import json
import sys

import pytest
from click.testing import CliRunner

from dsh_hooks import hookimpl
from dsh_hooks.cli import doctor, main
from dsh_hooks.cli.trials import FEATURES
from dsh_hooks.dsh import runtime
from dsh_hooks.dsh.patchfile import BRIDGE, bridge_version

posix = pytest.mark.skipif(sys.platform == "win32", reason="the stand-ins are shell scripts")


def lines(output, level):
    return [line[6:] for line in output.splitlines() if line.startswith(level)]


def cli(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def program(folder, name, script):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    return folder / name


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A home on a machine that has no dsh, so that doctor starts none."""
    monkeypatch.setattr(doctor, "bundled_dsh", lambda: None)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "dsh-home").mkdir()
    return tmp_path / "dsh-home"


def add_bundle(home, version):
    folder = home / "profiles/web/node_modules/dsh-hooks"
    folder.mkdir(parents=True)
    (folder / "package.json").write_text(json.dumps({"version": version}))
    manifest = {"dsh": {"profile": {"bundles": ["dsh-hooks"]}}}
    (home / "profiles/web/package.json").write_text(json.dumps(manifest))


@pytest.mark.slow
def test_doctor_tries_each_feature_and_adds_the_checks_of_plugins(machine):
    machine.add_plugin(
        "extra",
        "from dsh_hooks import Finding, hookimpl\n"
        "@hookimpl\n"
        "def doctor_checks(): return [Finding('note', 'from a plugin')]\n",
    )
    machine.cli("install")
    done = machine.cli("doctor")
    assert (done.returncode, lines(done.stdout, "FAIL")) == (0, [])
    for feature in FEATURES:
        assert any(line.startswith(f"{feature} work on dsh") for line in lines(done.stdout, "ok"))
    assert "from a plugin" in lines(done.stdout, "note")
    assert "event log" in done.stdout


def test_a_check_that_raises_is_a_failure(home, mocker):
    class Broken:
        @hookimpl
        def doctor_checks(self):
            raise OSError("no such webhook")

    mocker.patch("dsh_hooks.host.host.installed", return_value={"broken": Broken})
    assert "no such webhook" in lines(cli("doctor").output, "FAIL")[-1]


def test_doctor_names_each_fault_of_an_installation(home):
    rows = [{"id": "dsh-hooks", "name": "/gone.js"}, {"id": "r", "name": "dsh-reconnect"}]
    (home / "cordis.patch.yml").write_text(json.dumps([{"insert": rows}]))
    (home / "reconnect.json").write_text("{oops")
    done = cli("doctor")
    assert done.exit_code == 1
    words = ["no dsh is on PATH", "/gone.js", "dsh-reconnect", "reconnect.json"]
    for line, word in zip(lines(done.output, "FAIL"), words, strict=True):
        assert word in line


@posix
def test_doctor_does_not_pass_a_dsh_on_path_that_only_prints_the_answer(home, tmp_path):
    script = 'if [ "$1" = --version ]; then echo 9.0.0; else echo Finished trial.; fi'
    program(tmp_path / "bin", "dsh", script)
    done = cli("doctor")
    assert "dsh 9.0.0" in lines(done.output, "note")[0]
    assert len(lines(done.output, "FAIL")) == len(FEATURES)
    assert "the bridge did not load" in done.output


@posix
def test_doctor_says_why_a_dsh_does_not_start(home, tmp_path):
    broken = program(tmp_path / "elsewhere", "dsh", "echo 'Error: Node is too old' >&2; exit 1")
    assert "does not start: Node is too old" in cli("doctor", "--dsh", str(broken)).output


@posix
def test_a_dsh_in_the_working_directory_is_never_run(home, tmp_path, monkeypatch):
    program(tmp_path / "project", "dsh", "")
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("PATH", ".::")
    assert runtime.own_dsh() is None


@posix
def test_the_commands_know_of_the_bundle(home, tmp_path):
    add_bundle(home, bridge_version(BRIDGE.parent))
    assert "needs the dsh-hooks command on PATH" in cli("doctor").output
    program(tmp_path / "bin", "dsh-hooks", "")
    assert "installed as the dsh plugin in profile web" in lines(cli("doctor").output, "ok")
    assert "gives way" in cli("install").output
    assert "gives way" in cli("doctor").output
    assert "dsh plugin --profile web remove dsh-hooks" in cli("uninstall").output


def test_doctor_fails_a_bundle_of_another_version(home):
    add_bundle(home, "0.0.1")
    assert "is version 0.0.1" in lines(cli("doctor").output, "FAIL")[-1]
