import asyncio
import sys

import psutil
import pytest

from dsh_hooks.cli.overnight.check import SHOWN_CHARACTERS, run_check
from support import eventually

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")


def test_a_flood_of_output_keeps_both_ends_and_no_credential(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "opaque-credential")
    command = "echo first; yes | head -c 5000000; echo last $MY_API_KEY >&2; exit 3"
    failed = asyncio.run(run_check(command, str(tmp_path), 60))
    assert (failed.verdict, len(failed.output)) == ("exited with 3", SHOWN_CHARACTERS)
    assert failed.output.startswith("first")
    assert failed.output.endswith("last [redacted]")


def test_a_check_that_hangs_has_failed(tmp_path):
    failed = asyncio.run(run_check("sleep 300", str(tmp_path), 0.05))
    assert failed.verdict == "did not end within 0.05 s"


def test_what_a_check_leaves_running_is_ended_and_not_waited_for(tmp_path):
    assert asyncio.run(run_check("sleep 300 & echo $! > pid", str(tmp_path), 60)) is None

    def is_gone():
        try:
            return psutil.Process(int((tmp_path / "pid").read_text())).status() == "zombie"
        except psutil.NoSuchProcess:
            return True

    eventually(is_gone)
