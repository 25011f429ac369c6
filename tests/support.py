"""Helpers for tests that run the `dsh-hooks` command or the real dsh as a user would."""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
from attrs import define
from click.testing import CliRunner

from dsh_hooks.cli import main
from dsh_hooks.testing import Provider, ProviderServer, SizeLimit, offline_environment

COMMAND = [sys.executable, "-m", "dsh_hooks.cli"]
ALL = ("coordinator", "migrate-on-429", "reconnect", "watchdog")


@define
class Machine:
    """A scratch DSH_HOME and working directory, with the simulated provider on loopback."""

    home: Path
    cwd: Path
    provider: Provider
    url: str
    environment: dict

    def cli(self, *arguments, input=None, timeout=120):
        return subprocess.run(
            [*COMMAND, *arguments],
            input=input or "",
            capture_output=True,
            encoding="utf-8",
            cwd=self.cwd,
            env=self.environment,
            timeout=timeout,
        )

    def spawn(self, *arguments, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [*COMMAND, *arguments],
            encoding="utf-8",
            cwd=self.cwd,
            env=self.environment,
            **pipes | options,
        )

    def add_plugin(self, name, source):
        """Install a module as a plugin, by entry point, for the commands that this machine runs."""
        site = self.home.with_name("site")
        module = name.replace("-", "_")
        info = site / f"{module}-1.0.dist-info"
        info.mkdir(parents=True)
        (site / f"{module}.py").write_text(source, "utf-8")
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[dsh_hooks]\n{name} = {module}\n")
        paths = [str(site), os.environ.get("PYTHONPATH", "")]
        self.environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))


@contextmanager
def scratch_machine(folder=None, **provider_options):
    with tempfile.TemporaryDirectory() as temporary:
        home, cwd = Path(folder or temporary, "dsh-home"), Path(folder or temporary, "work")
        home.mkdir(exist_ok=True)
        cwd.mkdir(exist_ok=True)
        provider = Provider(**{"max_requests": 1000} | provider_options)
        with ProviderServer(provider) as server:
            environment = offline_environment(server.url) | {"DSH_HOME": str(home)}
            yield Machine(home, cwd, provider, server.url, environment)


def hosts_of(process):
    """The Python hosts below a process."""
    children = psutil.Process(process.pid).children(recursive=True)
    return [each for each in children if "dsh_hooks.dsh" in each.cmdline()]


def eventually(condition, seconds=60):
    """Poll for something that another process does."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def steps(name, count):
    """The files of a `file_task`, each once and in order."""
    return [f"{name}-{step}.txt" for step in range(1, count + 1)]


def limit_above_first_request(provider, room, **options):
    """Allow `room` tokens more than dsh's own prompt, whose size differs between systems."""

    def set_limit(first):
        provider.limit, provider.rule = SizeLimit(first.tokens + room, **options), None

    provider.rule = set_limit


def status(*arguments):
    """`dsh-hooks status`, in this process."""
    result = CliRunner().invoke(main, ["status", *arguments], catch_exceptions=False)
    assert result.exit_code == 0
    return result


def stored_sessions(home):
    return sorted(path.name for path in home.glob("sessions/*/*") if path.is_dir())


def sdk(machine, **options):
    """dsh's own SDK, with no word of dsh-hooks."""
    from deepseek_harness import DeepSeekHarness

    place = {"dsh_home": str(machine.home), "cwd": str(machine.cwd), "env": machine.environment}
    return DeepSeekHarness(request_timeout_seconds=60, **place, **options)


def reopen_all(machine):
    """Resume each stored session in a stock dsh, which refuses a log that we have spoiled."""
    with sdk(machine) as dsh:
        return [dsh.resume_session(name).id for name in stored_sessions(machine.home)]


def senders(provider):
    """The sessions that sent steps, once for each unbroken run of them."""
    steps = (call.session_id for call in provider.calls if call.working)
    return [session_id for session_id, _ in itertools.groupby(steps)]
