"""`DSH_HOOKS_TRACE=1` logs every hookimpl that is asked, with its answer."""

import logging
import os

from dsh_hooks.hookspecs import ANSWER_TYPES
from dsh_hooks.host.dispatch import Asked, Tracer
from dsh_hooks.model.secrets import redact
from dsh_hooks.model.text import printable

log = logging.getLogger("dsh_hooks.trace")


def tracer(collected: list[Asked] | None) -> Tracer | None:
    """Also adds the calls of hooks that take answers to `collected`, if that is a list."""
    logged = os.environ.get("DSH_HOOKS_TRACE", "").strip().lower() not in ("", "0", "false")

    def trace(asked: Asked) -> None:
        if collected is not None and asked.hook in ANSWER_TYPES:
            collected.append(asked)
        if logged:
            answer = printable(redact(repr(asked.answer)), 300)
            log.warning("trace: %s: %s -> %s", asked.hook, asked.plugin, answer)

    return trace if logged or collected is not None else None
