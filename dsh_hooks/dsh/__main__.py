"""The host process, which the bridge starts and talks to on stdin and stdout."""

import asyncio
import gc
import io
import logging
import os
import select
import signal
import sys
import threading
import time
from functools import partial

from dsh_hooks.dsh.adapter import Adapter
from dsh_hooks.host.host import Host
from dsh_hooks.host.logs import log_to_stderr
from dsh_hooks.host.output import PluginOutput

EXIT_PATIENCE = 2
HANG_UP_CHECK_INTERVAL = 0.5
READ_SIZE = 64 * 1024


def _take_stdio() -> tuple[int, int]:
    """Keep the pipes for the protocol, away from plugins and from the programs that they start."""
    pipes = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = PluginOutput()
    if isinstance(sys.stderr, io.TextIOWrapper):  # dsh writes UTF-8 to it, whatever the locale.
        sys.stderr.reconfigure(encoding="utf-8", errors="backslashreplace")
    return pipes


def _read(pipe: int) -> bytes:
    try:
        return os.read(pipe, READ_SIZE)
    except OSError:
        return b""


def _write(pipe: int, data: bytes) -> None:
    try:
        while data:
            data = data[os.write(pipe, data) :]
    except OSError:
        pass  # dsh is gone, which the reading side finds out.


def _listen(pipe: int, protocol: asyncio.Protocol) -> None:
    """Feed the pipe to the protocol. Once dsh is gone, exit even if a plugin hangs."""
    loop = asyncio.get_running_loop()

    def on_readable() -> None:
        if data := _read(pipe):
            protocol.data_received(data)
        else:
            loop.remove_reader(pipe)
            protocol.connection_lost(None)

    def until_dsh_is_gone() -> None:
        if sys.platform == "win32":  # Its event loop cannot watch this pipe.
            while data := _read(pipe):
                loop.call_soon_threadsafe(protocol.data_received, data)
            loop.call_soon_threadsafe(protocol.connection_lost, None)
        else:
            # On macOS, a wait for POLLHUP alone never ends once data has arrived.
            watch = select.poll()
            watch.register(pipe, select.POLLIN)
            while not any(events & select.POLLHUP for _, events in watch.poll(0)):
                time.sleep(HANG_UP_CHECK_INTERVAL)
        time.sleep(EXIT_PATIENCE)
        os._exit(1)

    if sys.platform != "win32":  # Reading in the loop spares each request three thread switches.
        loop.add_reader(pipe, on_readable)
    threading.Thread(target=until_dsh_is_gone, daemon=True).start()


async def _serve() -> None:
    incoming, outgoing = _take_stdio()
    log_to_stderr(logging.INFO)
    adapter = Adapter(
        partial(_write, outgoing), lambda harness, config: Host(harness, config=config)
    )
    _listen(incoming, adapter.peer)
    await adapter.serve()


def main() -> None:
    # A Windows console sends Ctrl-C to every process. It is for dsh, which then ends the host.
    signal.signal(signal.SIGINT, lambda *_: None)
    gc.freeze()  # What was imported stays, so no collection need walk it during a request.
    asyncio.run(_serve())


if __name__ == "__main__":
    main()
