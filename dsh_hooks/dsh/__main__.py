"""The host process, which the bridge starts and talks to on stdin and stdout."""

import asyncio
import logging
import os
import sys
import threading
import time
from contextlib import suppress

from dsh_hooks._guard import PluginOutput
from dsh_hooks._host import Host
from dsh_hooks._text import log_to_stderr
from dsh_hooks.dsh._adapter import Adapter

EXIT_PATIENCE = 2
READ_SIZE = 256 * 1024


def _take_stdio() -> tuple[int, int]:
    """Keep the pipes for the protocol, away from plugins and from the programs that they start."""
    pipes = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = PluginOutput()
    return pipes


def _read(pipe: int, loop: asyncio.AbstractEventLoop, protocol: asyncio.Protocol) -> None:
    # A thread, because Windows cannot poll this pipe, and so that a hung plugin cannot outlive dsh.
    with suppress(OSError, RuntimeError):
        while data := os.read(pipe, READ_SIZE):
            loop.call_soon_threadsafe(protocol.data_received, data)
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(protocol.connection_lost, None)
    time.sleep(EXIT_PATIENCE)
    os._exit(1)


async def _serve() -> None:
    incoming, outgoing = _take_stdio()
    log_to_stderr(logging.INFO)
    with suppress(OSError), os.fdopen(outgoing, "wb") as pipe:

        def write(data: bytes) -> None:
            with suppress(OSError):
                pipe.write(data)
                pipe.flush()

        adapter = Adapter(write, lambda harness, config: Host(harness, config=config))
        reading = (incoming, asyncio.get_running_loop(), adapter.peer)
        threading.Thread(target=_read, args=reading, daemon=True).start()
        await adapter.serve()


if __name__ == "__main__":
    asyncio.run(_serve())
