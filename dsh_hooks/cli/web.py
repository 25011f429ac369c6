"""`dsh-hooks web`."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import click

from dsh_hooks.dsh.patchfile import PatchError, PatchFile
from dsh_hooks.dsh.runtime import (
    DshError,
    attachment,
    environment_for,
    executable,
    kill_tree,
    patch_arguments,
)
from dsh_hooks.dsh.uploads import without_uploads
from dsh_hooks.settings.files import dsh_home

# dsh gives itself five seconds to store its sessions.
SHUTDOWN_TIMEOUT = 7
INTERRUPTED = 130


@click.command(
    "web", context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False}
)
@click.argument("flags", nargs=-1, type=click.UNPROCESSED)
def command(flags: tuple[str, ...]) -> None:
    """Start dsh's web page with dsh-hooks attached, and print its address.

    FLAGS go to `dsh web`, for example --port 8080, --no-open or --patch FILE.
    """
    home = dsh_home()
    environment = environment_for(home, os.environ)
    try:
        private = without_uploads(home, "web", environment, list(_given_entries(flags)))
        with patch_arguments([*private, *attachment(home)]) as patch:
            status = _serve([*executable(), "web", *patch, *flags], environment)
    except (DshError, PatchError, OSError) as error:
        raise click.ClickException(str(error)) from None
    sys.exit(status)


def _given_entries(flags: tuple[str, ...]) -> Iterator[object]:
    """The entries of the files that the user passes with --patch."""
    words = [word for flag in flags for word in _split_option(flag)]
    for option, value in pairwise(words):
        if option == "--patch":
            yield from PatchFile(Path(value)).entries


def _split_option(flag: str) -> list[str]:
    return flag.split("=", 1) if flag.startswith("--") else [flag]


def _serve(arguments: list[str], environment: dict[str, str]) -> int:
    for name in {"SIGTERM", "SIGHUP"} & signal.Signals.__members__.keys():
        if signal.getsignal(signal.Signals[name]) != signal.SIG_IGN:  # As under nohup.
            signal.signal(signal.Signals[name], signal.default_int_handler)
    # Its own session: a second signal would make dsh exit without storing its sessions.
    dsh = subprocess.Popen(arguments, env=environment, start_new_session=True)
    try:
        return dsh.wait()
    except KeyboardInterrupt:
        if sys.platform != "win32":  # There the console has already told dsh.
            dsh.terminate()
        try:
            dsh.wait(SHUTDOWN_TIMEOUT)
        except subprocess.TimeoutExpired, KeyboardInterrupt:
            kill_tree(dsh.pid)
            dsh.wait()
        return INTERRUPTED
