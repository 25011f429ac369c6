"""Finding and launching dsh."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from importlib.util import find_spec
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
NO_DSH = 'no dsh is on PATH; install one, or in the dsh-hooks folder run: pip install ".[dsh]"'
TOO_OLD = (
    "this command needs dsh 0.2 or later: update dsh, or install the `dsh` extra. "
    "An older dsh can run a task with `dsh --profile headless` after `dsh-hooks install`"
)
# Windows has no sessions, and there this flag keeps Ctrl-C from a child.
if sys.platform == "win32":
    OWN_PROCESS_GROUP = subprocess.CREATE_NEW_PROCESS_GROUP
else:
    OWN_PROCESS_GROUP = 0


class DshError(Exception):
    """dsh cannot be used, for the reason in the message."""


def bundled_dsh() -> tuple[str, ...] | None:
    """The command line of the dsh that the `dsh` extra brings, if that is installed."""
    try:
        from deepseek_harness_runtime import resolve_bundled_launch_args

        return tuple(resolve_bundled_launch_args())
    except ImportError:
        return None
    except (OSError, ValueError) as error:
        raise DshError(f"the dsh runtime cannot be used: {error}") from None


def own_dsh() -> tuple[str, ...] | None:
    """The command line of the first dsh on PATH, other than the one of the `dsh` extra."""
    extra = Path(sysconfig.get_path("scripts")) if find_spec("deepseek_harness_runtime") else None
    folders = [each for each in os.get_exec_path() if Path(each).is_absolute()]
    found = shutil.which("dsh", path=os.pathsep.join(f for f in folders if Path(f) != extra))
    # Windows also looks in the working directory, where a project could have put one.
    return (found,) if found and Path(found).is_absolute() else None


def executable() -> tuple[str, ...]:
    """The command line of the dsh that our commands start."""
    if found := bundled_dsh() or own_dsh():
        return found
    raise DshError(NO_DSH)


def environment_for(
    home: Path, environment: Mapping[str, str], bridge: Mapping[str, object] | None = None
) -> dict[str, str]:
    """The environment of a dsh that we start. `bridge/index.js` reads the options in `bridge`."""
    options = json.dumps({"python": sys.executable, **(bridge or {})})
    return {**environment, "DSH_HOME": str(home), "DSH_HOOKS_LAUNCH": options}


def complaint(stderr: Iterable[str]) -> str:
    """Why dsh exited, without its stack trace."""
    stripped = filter(None, map(str.strip, stderr))
    lines = [line for line in stripped if not line.startswith(("at ", LOG_PREFIX))]
    errors = [line.partition("Error: ")[2] for line in lines if "Error: " in line]
    return " ".join(errors[:1] or lines[-4:])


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
        return complaint(self.last_words)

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


async def _refuse_if_too_old(dsh: Dsh) -> None:
    """dsh 0.1 cannot say when a task and its sub-agents are over, so a run would never end."""
    try:
        await dsh.peer.call("session/wait", {})
    except PeerError as error:  # A dsh that has the method complains of the missing session.
        if "method: session/wait" in str(error):
            raise DshError(TOO_OLD) from None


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
    on_stderr: Callable[[str], object] | None = None,
) -> AsyncIterator[Dsh]:
    """Start dsh in an SDK profile. `bridge` holds the options that `bridge/index.js` reads."""
    private = without_uploads(home, profile, environment, patch)
    with patch_arguments([*private, *patch]) as arguments:
        process = await asyncio.create_subprocess_exec(
            *executable(),
            *("--profile", profile, *arguments),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            cwd=cwd,
            env=environment_for(home, environment, bridge),
            limit=16 * 1024 * 1024,
            start_new_session=True,  # Ctrl-C reaches us alone, and we end dsh in order.
            creationflags=OWN_PROCESS_GROUP,
        )
        assert process.stdin
        dsh = Dsh(process, Peer(process.stdin.write, handlers or {}))
        pump = asyncio.create_task(dsh.pump())
        try:
            try:
                async with asyncio.timeout(START_TIMEOUT):
                    route = {"cwd": str(cwd), "provider": provider, "model": model}
                    await dsh.peer.call("initialize", route)
                    await _refuse_if_too_old(dsh)
            except (PeerError, TimeoutError) as error:
                cause = dsh.complaint if dsh.peer.closed.is_set() else str(error)
                cause = cause or "it does not serve the SDK's protocol"
                if 'profile "sdk" does not exist' in cause:
                    cause = TOO_OLD
                raise DshError(f"dsh did not start with profile {profile}: {cause}") from None
            # Held back until now, so that a failed start gives one message.
            if on_stderr is not None:
                for line in dsh.last_words:
                    on_stderr(line)
            dsh.on_stderr = on_stderr
            yield dsh
        finally:
            await dsh.shut_down()
            pump.cancel()
