"""Finding out what works on a dsh, by having it finish a task against a misbehaving provider.

A trial runs the `headless` profile, which every build of dsh has, in a scratch home. The provider
is the simulated one on loopback, and the host runs in this process on a fast clock.
"""

import asyncio
import tempfile
from collections.abc import Callable, Iterable, Sequence
from importlib import metadata
from pathlib import Path

from dsh_hooks.dsh.embedded import embedded_host
from dsh_hooks.dsh.runtime import (
    complaint,
    environment_for,
    kill_tree,
    offline_environment,
    patch_arguments,
)
from dsh_hooks.hookspecs import PROJECT
from dsh_hooks.host.host import Host
from dsh_hooks.model.harness import Harness
from dsh_hooks.testing import Answer, Call, Cut, Provider, ProviderServer, SizeLimit, file_task
from dsh_hooks.testing.clocks import FastClock

STEPS = 5
TOKENS_A_STEP = 2500
TASK = file_task("trial", STEPS, TOKENS_A_STEP)
ANSWER = "Finished trial."
ROOM_TOKENS = 9000
CLOCK_SPEED = 25
TIMEOUT = 60
MAX_REQUESTS = 100
# A trial needs no title, and the 0.1 wheels cannot load this row.
NO_TITLES = {"id": "session-title-llm", "disabled": True}


def _cut_a_stream(provider: Provider) -> None:
    provider.script(None, Cut())


def _leak_a_tool_call(provider: Provider) -> None:
    call = '{"name": "write", "arguments": {"file_path": "leaked", "content": ""}}'
    provider.script(None, Answer(f"<tool_call>\n{call}\n</tool_call>"))


def _limit_the_size(provider: Provider) -> None:
    def set_limit(call: Call) -> None:
        if call.working:  # dsh's own prompt differs in size from build to build.
            provider.limit, provider.rule = SizeLimit(call.tokens + ROOM_TOKENS), None

    provider.rule = set_limit


# Each feature, with a fault that loses the task on a dsh without it.
FEATURES: dict[str, Callable[[Provider], None]] = {
    "retries": _cut_a_stream,
    "checks of answers": _leak_a_tool_call,
    "trims and handoffs": _limit_the_size,
}


async def try_features(dsh: Sequence[str]) -> dict[str, str | None]:
    """For each feature, why it does not work, or None if it does."""
    if await _trial(dsh, FEATURES) is None:  # Where all is well, one start of dsh shows it.
        return dict.fromkeys(FEATURES)
    causes = await asyncio.gather(*(_trial(dsh, [feature]) for feature in FEATURES))
    return dict(zip(FEATURES, causes, strict=True))


async def _trial(dsh: Sequence[str], features: Iterable[str]) -> str | None:
    clock = FastClock(CLOCK_SPEED)
    provider = Provider(clock, max_requests=MAX_REQUESTS)
    for feature in features:
        FEATURES[feature](provider)
    # Only our own plugins: another might act on the world, say by sending a notification.
    entry_points = metadata.distribution("dsh-hooks").entry_points.select(group=PROJECT)
    plugins = {each.name: each for each in entry_points}

    with (
        tempfile.TemporaryDirectory(prefix="dsh-hooks-", ignore_cleanup_errors=True) as folder,
        ProviderServer(provider) as server,
    ):
        home, cwd = Path(folder, "home"), Path(folder, "work")
        cwd.mkdir()

        def make_host(harness: Harness) -> Host:
            return Host(harness, plugins, home=home, clock=clock)

        async with embedded_host(make_host) as host:
            # dsh 0.1 needs the /v1, and later builds accept it.
            offline = offline_environment(f"{server.url}/v1")
            environment = environment_for(home, offline, {"command": host.command})
            with patch_arguments([*host.patch, NO_TITLES]) as patch:
                command = [*dsh, "--profile", "headless", *patch, TASK]
                cause = await _answer(command, cwd, environment)
            if not host.connected.done():
                return f"the bridge did not load: {cause or 'dsh ignored it'}"
            return cause


async def _answer(command: list[str], cwd: Path, environment: dict[str, str]) -> str | None:
    """Run dsh, and say why it did not give the task's answer."""
    process = await asyncio.create_subprocess_exec(
        *command,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        cwd=cwd,
        env=environment,
    )
    try:
        stdout, stderr = await asyncio.wait_for(process.communicate(), TIMEOUT)
    except TimeoutError:
        return f"the task did not end within {TIMEOUT} s"
    finally:
        if process.returncode is None:
            kill_tree(process.pid)
            await process.wait()
    if stdout.decode(errors="replace").strip() == ANSWER:
        return None
    return complaint(stderr.decode(errors="replace").splitlines()) or "the task was not finished"
