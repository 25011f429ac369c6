"""Running the user's `--check` command."""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import suppress

from attrs import frozen

from dsh_hooks.dsh.runtime import kill_tree
from dsh_hooks.model.secrets import redact
from dsh_hooks.model.text import clip, printable_lines

KEPT_BYTES = 64 * 1024
"""Of each end of the output, however much there is."""
SHOWN_CHARACTERS = 8000
LAST_OUTPUT_PATIENCE = 1


@frozen
class FailedCheck:
    verdict: str
    output: str


class _Output(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.kept = bytearray()
        self.exited = asyncio.Event()
        self.closed = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.kept += data
        del self.kept[KEPT_BYTES:-KEPT_BYTES]

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self.closed.set()

    def process_exited(self) -> None:
        self.exited.set()


async def run_check(command: str, cwd: str, timeout: float) -> FailedCheck | None:
    """Run it in the shell, and end whatever it leaves running. None means that it passed."""
    process, output = await asyncio.get_running_loop().subprocess_shell(
        _Output,
        command,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(output.exited.wait(), timeout)
        status = process.get_returncode()
    finally:
        if process.get_returncode() is None:
            kill_tree(process.get_pid())
        if sys.platform != "win32":
            with suppress(OSError):
                os.killpg(process.get_pid(), signal.SIGKILL)
        with suppress(TimeoutError):
            async with asyncio.timeout(LAST_OUTPUT_PATIENCE):
                await output.exited.wait()
                await output.closed.wait()
        process.close()
    if status == 0:
        return None
    verdict = f"did not end within {timeout:g} s" if status is None else f"exited with {status}"
    text = printable_lines(redact(output.kept.decode(errors="replace")))
    return FailedCheck(verdict, clip(text.strip(), SHOWN_CHARACTERS))
