"""`dsh-hooks doctor`."""

import logging
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from logging.handlers import BufferingHandler
from pathlib import Path

import click

from dsh_hooks.cli.offline import offline_host
from dsh_hooks.cli.running import run_async
from dsh_hooks.cli.trials import try_features
from dsh_hooks.dsh.bundle import bundle_folders
from dsh_hooks.dsh.conflicts import conflicts
from dsh_hooks.dsh.patchfile import BRIDGE, PatchError, bridge_version, installed_row, profiles
from dsh_hooks.dsh.runtime import (
    NO_DSH,
    DshError,
    bundled_dsh,
    complaint,
    offline_environment,
    own_dsh,
)
from dsh_hooks.dsh.uploads import without_uploads
from dsh_hooks.host.host import Host
from dsh_hooks.host.logs import log, log_to_stderr
from dsh_hooks.model.secrets import redact
from dsh_hooks.model.text import printable
from dsh_hooks.model.values import Finding
from dsh_hooks.settings.files import dsh_home

# The builds that CI runs, with what is missing there that a trial does not show.
TESTED_BUILDS = {
    "0.2.1-rc.2": "",
    "0.1.5-rc.1": "`dsh-hooks run`, the controls on the page",
    "0.1.2-rc.1": "`dsh-hooks run`, the controls on the page",
    "0.1.2-alpha.3": "`dsh-hooks run`, the controls on the page",
    "0.1.0-rc.8": "`dsh-hooks run`, the controls on the page, the HTTP API",
}
COMMAND_TIMEOUT = 30
COLOURS = {"ok": "green", "note": "yellow", "FAIL": "red"}


def _output(*command: str, environment: dict[str, str] | None = None) -> str:
    """What a command prints. Raises `DshError` if it fails."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=environment,
            timeout=COMMAND_TIMEOUT,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise DshError(str(error)) from None
    if done.returncode != 0:
        raise DshError(complaint(done.stderr.splitlines()) or f"it exited with {done.returncode}")
    return done.stdout.strip()


def _runtimes(named: Path | None) -> Iterator[Finding]:
    found = {}
    if own := (str(named.absolute()),) if named else own_dsh():
        found[own[0]] = own
    try:
        if not named and (bundled := bundled_dsh()):
            found["the dsh extra"] = bundled
    except DshError as error:
        yield Finding("FAIL", str(error))
    if not found:
        yield Finding("FAIL", f"{NO_DSH}; for one that is elsewhere, pass --dsh FILE")
    for place, dsh in found.items():
        yield from _runtime(place, dsh)


def _runtime(place: str, dsh: Sequence[str]) -> Iterator[Finding]:
    try:
        environment = offline_environment() | {"DSH_HOME": str(dsh_home())}
        version = _output(*dsh, "--version", environment=environment)
    except DshError as error:
        yield Finding("FAIL", f"dsh from {place} does not start: {error}")
        return
    name = f"dsh {printable(version, 40)}"
    if version in TESTED_BUILDS:
        yield Finding("ok", f"{name}, from {place}")
    else:
        yield Finding("note", f"{name}, from {place}, is not among the tested builds")
    for feature, cause in run_async(try_features(dsh)).items():
        if cause is None:
            yield Finding("ok", f"{feature} work on {name}")
        else:
            yield Finding("FAIL", f"{feature} do not work on {name}: {cause}")
    if missing := TESTED_BUILDS.get(version):
        yield Finding("note", f"not available on {name}: {missing}")


def _has_host(python: object) -> bool:
    try:
        _output(str(python), "-P", "-c", "import dsh_hooks.dsh.adapter")
    except DshError:
        return False
    return True


def _row(row: dict[str, object], home: Path) -> Finding:
    again = "run `dsh-hooks install` again"
    if row.get("disabled") is True:
        return Finding("FAIL", "the installed row is disabled; remove its `disabled: true`")
    if not Path(str(row.get("name"))).is_file():
        return Finding("FAIL", f"the installed row names {row.get('name')}, which is gone; {again}")
    if not _has_host(row.get("python")):
        return Finding("FAIL", f"the installed row's `python` cannot start the host; {again}")
    if row["name"] != str(BRIDGE):
        return Finding("note", f"the installed row belongs to another installation: {row['name']}")
    return Finding("ok", f"installed in {home}")


def _bundle(profile: str, folder: Path) -> Finding:
    plugin = f"the dsh plugin in profile {profile}"
    try:
        theirs, ours = bridge_version(folder), bridge_version(BRIDGE.parent)
    except OSError, ValueError, KeyError:
        return Finding("FAIL", f"{plugin} is gone from {folder}; add it again")
    if theirs != ours:
        return Finding("FAIL", f"{plugin} is version {theirs}, not {ours}; add it again")
    # The same places as `bridge/command.js` looks in.
    folders = [*os.get_exec_path(), str(Path.home() / ".local" / "bin")]
    if shutil.which("dsh-hooks", path=os.pathsep.join(folders)) is None:
        return Finding("FAIL", f"{plugin} needs the dsh-hooks command on PATH")
    return Finding("ok", f"installed as {plugin}")


def _installation(home: Path) -> Iterator[Finding]:
    try:
        row, bundles, rivals = installed_row(home), bundle_folders(home), conflicts(home)
    except PatchError as error:
        yield Finding("FAIL", str(error))
        return
    if row is not None:
        yield _row(row, home)
        for profile in bundles:
            yield Finding("note", f"the dsh plugin in profile {profile} gives way to that row")
    elif bundles:
        yield from (_bundle(profile, folder) for profile, folder in bundles.items())
    else:
        yield Finding("note", f"not installed in {home}; your own dsh needs `dsh-hooks install`")
    yield from (Finding("FAIL", rival) for rival in rivals)
    if not rivals:
        yield Finding("ok", "no conflicting plugin")


def _uploads(home: Path) -> Iterator[Finding]:
    names = [profile.name for profile in profiles(home)] or ["web"]
    if any(without_uploads(home, name, os.environ) for name in names):
        yield Finding(
            "note",
            "a dsh that you start yourself sends your relay each session's event log and its list "
            "of plugins; `dsh-hooks run` and `dsh-hooks web` do not. See docs/installing.md",
        )


def _checks_of_plugins(host: Host) -> Iterator[Finding]:
    # The host only logs a hook that raises, and a check that did not run has not passed.
    errors = BufferingHandler(sys.maxsize)
    log.handlers = [errors]
    log.setLevel(logging.ERROR)
    for findings in host.hook.doctor_checks():
        yield from (each for each in findings if isinstance(each, Finding))
    yield from (Finding("FAIL", record.getMessage()) for record in errors.buffer)


def _plugins() -> list[Finding]:
    with offline_host(quiet=True) as host:
        sections = host.settings.sections.values()
        problems = dict.fromkeys(problem for section in sections for problem in section.problems)
        return [
            Finding("ok", f"plugins: {', '.join(host.plugins.active)}"),
            *(
                Finding("FAIL", f"plugin {name} is not loaded: {why}")
                for name, why in host.plugins.refused.items()
            ),
            *([Finding("FAIL", line) for line in problems] or [Finding("ok", "settings files")]),
            *_checks_of_plugins(host),
        ]


@click.command("doctor")
@click.option(
    "--dsh",
    type=click.Path(exists=True, dir_okay=False, executable=True, path_type=Path),
    help="Check this dsh program, in place of those that are found.",
)
def command(dsh: Path | None) -> None:
    """Try each feature on your dsh, and check the installation, plugins and settings files."""
    log_to_stderr(logging.CRITICAL)
    home, failed = dsh_home(), False

    def findings() -> Iterator[Finding]:
        yield from _runtimes(dsh)
        yield from _installation(home)
        yield from _uploads(home)
        yield from _plugins()

    for finding in findings():
        failed |= finding.level == "FAIL"
        level = click.style(f"{finding.level:<4}", fg=COLOURS[finding.level])
        click.echo(f"{level}  {printable(redact(finding.text), 2000)}")
    sys.exit(failed)
