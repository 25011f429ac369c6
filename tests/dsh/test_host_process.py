"""The host process by itself, with the test in the place of the bridge."""

import json
import signal
import subprocess
import sys
import tomllib
from contextlib import contextmanager
from pathlib import Path

import pytest

from dsh_hooks.dsh.patchfile import BRIDGE, bridge_version
from support import COMMAND

PLUGIN = """
import logging, time
from dsh_hooks import hookimpl

@hookimpl
def classify_failure(failure):
    logging.getLogger("dsh_hooks").warning("余额不足")
    time.sleep(600 * (failure.code == "HANG"))
"""
posix = pytest.mark.skipif(sys.platform == "win32", reason="it sends a signal")


@contextmanager
def host(machine, **environment):
    machine.add_plugin("sample", PLUGIN)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*COMMAND, "host", "--bridge-version", bridge_version(BRIDGE.parent)]
    with subprocess.Popen(command, env=machine.environment | environment, **pipes) as process:
        try:
            call(process, "hello", {"config": {}})
            yield process
        finally:
            process.kill()


def send(process, method, params):
    process.stdin.write(json.dumps({"id": 1, "method": method, "params": params}).encode() + b"\n")
    process.stdin.flush()


def call(process, method, params):
    send(process, method, params)
    return next(reply for line in process.stdout if "id" in (reply := json.loads(line)))["result"]


def failure(code):
    return {"failure": {"code": code, "message": ""}, "response": None, "provider": "relay"}


@posix
def test_the_host_outlives_ctrl_c_and_writes_utf8_in_any_locale(machine):
    with host(machine, PYTHONIOENCODING="gbk") as process:
        process.send_signal(signal.SIGINT)
        assert call(process, "classify", failure("SERVER"))["code"] == "SERVER"
        assert "余额不足".encode() in process.communicate(timeout=60)[1]
        assert process.returncode == 0


def test_a_host_whose_plugin_hangs_still_ends_with_dsh(machine):
    with host(machine) as process:
        send(process, "classify", failure("HANG"))
        process.stderr.readline()
        process.stdin.close()
        assert process.wait(60) == 1


def test_the_bundle_has_the_version_of_the_project():
    project = tomllib.loads(Path(__file__).parents[2].joinpath("pyproject.toml").read_text("utf-8"))
    assert bridge_version(BRIDGE.parent) == project["project"]["version"]
