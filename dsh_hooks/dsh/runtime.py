"""Finding and launching the official dsh runtime."""

import asyncio
import json
import os
import sys
import tempfile
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import psutil

from dsh_hooks.dsh.harness import DEFAULT_PROVIDER
from dsh_hooks.dsh.patchfile import BRIDGE, ROW_ID, PatchError, installed_row, row
from dsh_hooks.dsh.peer import Handler, Peer, PeerError
from dsh_hooks.dsh.uploads import without_uploads
from dsh_hooks.host.logs import LOG_PREFIX

DEFAULT_MODEL = "deepseek-v4-flash"
START_TIMEOUT = 60
SHUTDOWN_TIMEOUT = 3
READ_SIZE = 256 * 1024


class DshError(Exception):
    """dsh cannot be used, for the reason in the message."""


def executable() -> tuple[str, ...]:
    try:
        from deepseek_harness_runtime import resolve_bundled_launch_args

        return tuple(resolve_bundled_launch_args())
    except ImportError:
        raise DshError(
            'the dsh runtime is not installed; in the dsh-hooks folder, run: pip install ".[dsh]"'
        ) from None
    except (OSError, ValueError) as error:
        raise DshError(f"the dsh runtime cannot be used: {error}") from None


def offline_environment(url: str = "http://127.0.0.1:9") -> dict[str, str]:
    """For a scratch dsh: the provider is at `url`, and no key or setting is the user's."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith(("DSH_", "DEEPSEEK_")) and "PROXY" not in name.upper()
    }
    provider = {"DEEPSEEK_BASE_URL": url, "DEEPSEEK_API_KEY": "simulated-provider-key"}
    return kept | provider | {"DSH_TELEMETRY_DISABLED": "1"}


def attachment(home: Path) -> list[object]:
    """Patch entries that load this installation's bridge, with an installed row's settings."""
    try:
        installed = installed_row(home)
    except PatchError as error:
        raise DshError(str(error)) from None
    if installed is not None and installed.get("name") == str(BRIDGE):
        return [{"id": ROW_ID, "disabled": False}]
    if installed is None:
        return [{"insert": [row()]}]
    # Another installation's row: a patch cannot change its path, so ours goes beside it.
    ours = {**row(), "id": f"{ROW_ID}-launched", "config": installed.get("config") or {}}
    return [{"id": ROW_ID, "disabled": True}, {"insert": [ours]}]


@contextmanager
def patch_arguments(entries: Sequence[object]) -> Iterator[list[str]]:
    """dsh's command-line arguments for a temporary patch file."""
    with tempfile.TemporaryDirectory(prefix="dsh-hooks-") as folder:
        patch = Path(folder, "patch.yml")
        patch.write_text(json.dumps(entries, ensure_ascii=False), "utf-8")  # JSON is YAML.
        yield ["--patch", str(patch)]


def kill_tree(pid: int) -> None:
    """End a process and all that it started, tools included."""
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):
                process.kill()


class Dsh:
    """A running dsh that serves the SDK's protocol."""

    def __init__(self, process: asyncio.subprocess.Process, peer: Peer) -> None:
        self.process = process
        self.peer = peer
        self.last_words: deque[str] = deque(maxlen=200)
        self.on_stderr: Callable[[str], object] | None = None

    @property
    def complaint(self) -> str:
        """Why dsh exited, without its stack trace."""
        lines = [line for line in self.last_words if not line.startswith(("at ", LOG_PREFIX))]
        errors = [line.partition("Error: ")[2] for line in lines if "Error: " in line]
        return " ".join(errors[:1] or lines[-4:])

    async def prompt(self, session_id: str, text: str) -> None:
        blocks = [{"type": "text", "text": text}]
        await self.peer.call("session/prompt", {"sessionId": session_id, "contentBlocks": blocks})

    async def pump(self) -> None:
        async def read_stdout(stream: asyncio.StreamReader) -> None:
            while data := await stream.read(READ_SIZE):
                self.peer.data_received(data)

        async def read_stderr(stream: asyncio.StreamReader) -> None:
            async for data in stream:
                if line := data.decode(errors="replace").strip():
                    self.last_words.append(line)
                    if self.on_stderr is not None:
                        self.on_stderr(line)

        assert self.process.stdout and self.process.stderr
        stderr = asyncio.create_task(read_stderr(self.process.stderr))
        try:
            await read_stdout(self.process.stdout)
            await asyncio.wait([stderr], timeout=1)
        finally:
            stderr.cancel()
            self.peer.connection_lost(None)

    async def shut_down(self) -> None:
        """Let dsh store its sessions, then make sure that nothing is left running."""
        try:
            children = []
            with suppress(psutil.Error):
                children = psutil.Process(self.process.pid).children(recursive=True)
            with suppress(TimeoutError, PeerError):
                async with asyncio.timeout(SHUTDOWN_TIMEOUT):
                    await self.peer.call("shutdown")
                    await self.process.wait()
        finally:
            if self.process.returncode is None:
                kill_tree(self.process.pid)
            for child in children:
                with suppress(psutil.Error):
                    child.kill()
        await self.process.wait()


@asynccontextmanager
async def launch(
    *,
    home: Path,
    cwd: Path,
    patch: Sequence[object],
    profile: str = "sdk",
    provider: str = DEFAULT_PROVIDER,
    model: str = DEFAULT_MODEL,
    environment: Mapping[str, str] = os.environ,
    bridge: Mapping[str, object] | None = None,
    handlers: Mapping[str, Handler] | None = None,
    on_stderr: Callable[[str], object] = len,
) -> AsyncIterator[Dsh]:
    """Start dsh in an SDK profile. `bridge` holds the options that `bridge/index.js` reads."""
    options = json.dumps({"python": sys.executable, **(bridge or {})})
    private = without_uploads(home, profile, environment, patch)
    with patch_arguments([*private, *patch]) as arguments:
        process = await asyncio.create_subprocess_exec(
            *executable(),
            *("--profile", profile, *arguments),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            cwd=cwd,
            env={**environment, "DSH_HOME": str(home), "DSH_HOOKS_LAUNCH": options},
            limit=16 * 1024 * 1024,
            start_new_session=True,  # Ctrl-C reaches us alone, and we end dsh in order.
        )
        assert process.stdin
        dsh = Dsh(process, Peer(process.stdin.write, handlers or {}))
        pump = asyncio.create_task(dsh.pump())
        try:
            try:
                async with asyncio.timeout(START_TIMEOUT):
                    route = {"cwd": str(cwd), "provider": provider, "model": model}
                    await dsh.peer.call("initialize", route)
            except (PeerError, TimeoutError) as error:
                cause = dsh.complaint if dsh.peer.closed.is_set() else str(error)
                cause = cause or "it does not serve the SDK's protocol"
                raise DshError(f"dsh did not start with profile {profile}: {cause}") from None
            # Held back until now, so that a failed start gives one message.
            for line in dsh.last_words:
                on_stderr(line)
            dsh.on_stderr = on_stderr
            yield dsh
        finally:
            await dsh.shut_down()
            pump.cancel()
