"""A real dsh whose host runs in this process, for tests and for commands that only look."""

import asyncio
import secrets
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from attrs import frozen

from dsh_hooks.dsh.adapter import Adapter
from dsh_hooks.dsh.patchfile import row
from dsh_hooks.dsh.runtime import READ_SIZE, Dsh, DshError, launch
from dsh_hooks.host.host import Host
from dsh_hooks.model.harness import Harness

CONNECT_TIMEOUT = 30
# This host is silent whenever its event loop is not being run, which is no hang.
HANG_TIMEOUT_MS = 3_600_000


@frozen
class EmbeddedHost:
    """What a dsh needs in order to reach a host in this process."""

    patch: list[object]
    """Patch entries that load the bridge."""
    command: list[str]
    """What the bridge runs in place of the host."""
    connected: asyncio.Future[Adapter]


@asynccontextmanager
async def embedded_host(
    make_host: Callable[[Harness], Host], start_plugins: bool = True
) -> AsyncIterator[EmbeddedHost]:
    """Listen on loopback for one bridge, and serve it until its dsh exits."""
    connected: asyncio.Future[Adapter] = asyncio.get_running_loop().create_future()
    connections: list[asyncio.Future[Any]] = []
    token = secrets.token_hex()

    def greet(adapter: Adapter, harness: Harness) -> Host:
        try:
            host = make_host(harness)
        except Exception as error:
            connected.set_exception(error)
            raise
        connected.set_result(adapter)
        return host

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if (await reader.readline()).strip() == token.encode() and not connected.done():
            adapter: Adapter = Adapter(
                writer.write, lambda harness, _: greet(adapter, harness), start_plugins
            )
            connections.append(asyncio.create_task(adapter.serve()))
            try:
                while data := await reader.read(READ_SIZE):
                    adapter.peer.data_received(data)
            except ConnectionError:
                pass
            adapter.peer.connection_lost(None)
        writer.close()

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    port = str(server.sockets[0].getsockname()[1])
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("pipe.py")), port, token]
    ours = {**row(), "config": {"hangTimeoutMs": HANG_TIMEOUT_MS}}
    try:
        yield EmbeddedHost([{"insert": [ours]}], command, connected)
    finally:
        server.close()
        if connections:
            await asyncio.wait(connections, timeout=CONNECT_TIMEOUT)


@asynccontextmanager
async def launch_embedded(
    make_host: Callable[[Harness], Host],
    *,
    start_plugins: bool = True,
    patch: Sequence[object] = (),
    bridge: Mapping[str, object] | None = None,
    **options: Any,
) -> AsyncIterator[tuple[Dsh, Adapter]]:
    """Start dsh in an SDK profile, with its host in this process. Takes the options of `launch`."""
    async with embedded_host(make_host, start_plugins) as host:
        bridge = {**(bridge or {}), "command": host.command}
        async with launch(patch=[*host.patch, *patch], bridge=bridge, **options) as dsh:
            if not (await asyncio.wait([host.connected], timeout=CONNECT_TIMEOUT))[0]:
                raise DshError(f"the bridge did not load in dsh: {dsh.complaint}")
            yield dsh, host.connected.result()
