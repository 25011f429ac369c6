"""A host for the commands that look at plugins and settings without running dsh."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import NoReturn, TextIO, cast

from dsh_hooks.dsh.patchfile import row_settings
from dsh_hooks.host.host import Host
from dsh_hooks.host.logs import log_to_stderr
from dsh_hooks.host.output import PluginOutput
from dsh_hooks.local.harness import LocalHarness
from dsh_hooks.local.session import LocalSession
from dsh_hooks.model.harness import HarnessError
from dsh_hooks.settings.files import dsh_home


class NoAgents(LocalHarness):
    """Holds sessions, and has no model."""

    async def run_turn(self, local: LocalSession) -> NoReturn:
        raise HarnessError("no model is available here")

    async def complete(self, *_: object, **__: object) -> NoReturn:
        raise HarnessError("no model is available here")


@contextmanager
def offline_host(*, quiet: bool = False) -> Iterator[Host]:
    """The user's plugins and settings, loaded but not started.

    Within the block stdout belongs to the plugins, so print results after it.
    """
    log_to_stderr(logging.CRITICAL if quiet else logging.WARNING)
    with redirect_stdout(cast(TextIO, PluginOutput())):
        harness = NoAgents()
        harness.host = Host(harness, config=row_settings(dsh_home()))
        yield harness.host
