"""`dsh-hooks doctor`."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import click

from dsh_hooks.cli.offline import offline_host
from dsh_hooks.cli.running import run_async
from dsh_hooks.dsh.conflicts import conflicts
from dsh_hooks.dsh.embedded import launch_embedded
from dsh_hooks.dsh.patchfile import BRIDGE, PatchError, installed_row
from dsh_hooks.dsh.runtime import DshError, executable, offline_environment
from dsh_hooks.host.host import Host
from dsh_hooks.model.secrets import redact
from dsh_hooks.model.text import printable
from dsh_hooks.settings.files import dsh_home

TESTED_VERSION = "0.2.1rc2"
SUPPORTED_SERIES = "0.2."
NEEDED_SERVICES = ("agents", "sessions", "llm", "sessionQuery", "sessionPersistence", "subagents")
COLOURS = {"ok": "green", "note": "yellow", "FAIL": "red"}
Finding = tuple[str, str]


async def _services() -> list[str]:
    """Start a scratch dsh with the bridge, and ask the bridge what it can reach."""
    with tempfile.TemporaryDirectory(prefix="dsh-hooks-", ignore_cleanup_errors=True) as folder:
        home = Path(folder)
        async with launch_embedded(
            lambda harness: Host(harness, {}, home=home),
            home=home,
            cwd=home,
            environment=offline_environment(),
        ) as (_, adapter):
            return list(await adapter.harness.command("services"))


def _runtime() -> Iterator[Finding]:
    try:
        executable()
        version = metadata.version("deepseek-harness-runtime-bin")
        if version == TESTED_VERSION:
            yield "ok", f"dsh runtime {version}"
        else:
            level = "note" if version.startswith(SUPPORTED_SERIES) else "FAIL"
            yield level, f"dsh runtime {version}; dsh-hooks is tested with {TESTED_VERSION}"
        found = run_async(_services())
    except (DshError, click.ClickException) as error:
        yield "FAIL", str(error)
        return
    if missing := [service for service in NEEDED_SERVICES if service not in found]:
        yield "FAIL", f"the bridge cannot reach these dsh services: {', '.join(missing)}"
    else:
        yield "ok", f"the bridge loads and reaches {', '.join(NEEDED_SERVICES)}"


def _has_host(python: object) -> bool:
    try:
        check = [str(python), "-P", "-c", "import dsh_hooks.dsh.adapter"]
        return subprocess.run(check, capture_output=True, timeout=30).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False


def _installation(home: Path) -> Iterator[Finding]:
    try:
        row, rivals = installed_row(home), conflicts(home)
    except PatchError as error:
        yield "FAIL", str(error)
        return
    again = "run `dsh-hooks install` again"
    if row is None:
        yield "note", f"not installed in {home}; your own dsh needs `dsh-hooks install`"
    elif row.get("disabled") is True:
        yield "FAIL", "the installed row is disabled; remove its `disabled: true`"
    elif not Path(str(row.get("name"))).is_file():
        yield "FAIL", f"the installed row names {row.get('name')}, which is gone; {again}"
    elif not _has_host(row.get("python")):
        yield "FAIL", f"the installed row's `python` cannot start the host; {again}"
    elif row["name"] != str(BRIDGE):
        yield "note", f"the installed row belongs to another installation: {row['name']}"
    else:
        yield "ok", f"installed in {home}"
    yield from [("FAIL", rival) for rival in rivals] or [("ok", "no conflicting plugin")]


def _plugins() -> list[Finding]:
    with offline_host(quiet=True) as host:
        problems = [
            each for section in host.settings.sections.values() for each in section.problems
        ]
        refused = [
            f"plugin {name} is not loaded: {why}" for name, why in host.plugins.refused.items()
        ]
        return [
            ("ok", f"plugins: {', '.join(host.plugins.active)}"),
            *(("FAIL", line) for line in refused),
            *([("FAIL", line) for line in dict.fromkeys(problems)] or [("ok", "settings files")]),
        ]


@click.command("doctor")
def command() -> None:
    """Check the runtime, the installed row, conflicting plugins, plugins and settings files."""
    findings = [*_runtime(), *_installation(dsh_home()), *_plugins()]
    for level, text in findings:
        click.echo(
            f"{click.style(f'{level:<4}', fg=COLOURS[level])}  {printable(redact(text), 2000)}"
        )
    sys.exit(any(level == "FAIL" for level, _ in findings))
