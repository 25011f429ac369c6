"""What the commands that start dsh share."""

import asyncio
import signal
from collections.abc import Coroutine
from typing import Any

import click

from dsh_hooks.dsh.runtime import DshError
from dsh_hooks.model.secrets import redact
from dsh_hooks.model.text import printable

INTERRUPTED = 130


def run_async[T](work: Coroutine[Any, Any, T]) -> T:
    """Run to the end. A closed terminal, or being told to terminate, acts as Ctrl-C does."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for name in {"SIGTERM", "SIGHUP"} & signal.Signals.__members__.keys():
        if signal.getsignal(signal.Signals[name]) != signal.SIG_IGN:  # As under nohup.
            signal.signal(signal.Signals[name], lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        return asyncio.run(work)
    except DshError as error:
        raise click.ClickException(printable(redact(str(error)), 2000)) from None
