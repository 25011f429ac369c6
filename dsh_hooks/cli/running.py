"""What the commands that start dsh share."""

import asyncio
import signal
from collections.abc import Coroutine
from typing import Any, TypeVar

import click

from dsh_hooks.dsh.runtime import DshError
from dsh_hooks.model.secrets import redact
from dsh_hooks.model.text import printable

T = TypeVar("T")
INTERRUPTED = 130


def run_async(work: Coroutine[Any, Any, T]) -> T:
    """Run to the end. Being told to terminate cleans up as Ctrl-C does."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        return asyncio.run(work)
    except DshError as error:
        raise click.ClickException(printable(redact(str(error)), 2000)) from None
