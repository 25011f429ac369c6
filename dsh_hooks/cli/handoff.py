"""`dsh-hooks handoff`."""

import logging
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import TextIO, cast

import click

from dsh_hooks.cli.running import run_async
from dsh_hooks.dsh.embedded import launch_embedded
from dsh_hooks.dsh.patchfile import row_settings
from dsh_hooks.dsh.runtime import offline_environment
from dsh_hooks.host.host import Host
from dsh_hooks.host.logs import log_to_stderr
from dsh_hooks.host.output import PluginOutput
from dsh_hooks.model.harness import HarnessError
from dsh_hooks.model.routes import Reply
from dsh_hooks.model.text import printable, printable_lines
from dsh_hooks.settings.files import dsh_home

PREVIEW_ROUTE = "/api/migrate-on-429/preview"


async def _preview(session_id: str) -> Reply:
    """Only dsh can read its own logs, so a scratch one is pointed at the user's."""
    home = dsh_home()
    sessions = home / "sessions"
    if not sessions.is_dir():
        return Reply.error(404, f"there is no session {session_id}: {home} holds no sessions")
    storage = {"root": str(sessions)}
    if next(sessions.glob("*/*/*.jsonl"), None):  # As the profile sdk-minimal stores them.
        storage["compression"] = "none"
    with tempfile.TemporaryDirectory(prefix="dsh-hooks-", ignore_cleanup_errors=True) as folder:
        async with launch_embedded(
            lambda harness: Host(harness, home=home, config=row_settings(home)),
            start_plugins=False,
            home=Path(folder),
            cwd=Path(folder),
            patch=[{"id": "session-persistence-jsonl", "config": storage}],
            environment=offline_environment(),
        ) as (_, adapter):
            for route in adapter.host.routes():
                if route.path == PREVIEW_ROUTE:
                    return await route.handler({"sessionId": session_id})
    return Reply.error(404, "the plugin migrate-on-429 is disabled; see `dsh-hooks config`")


@click.command("handoff")
@click.argument("session")
def command(session: str) -> None:
    """Print the handoff message that the stored SESSION would get. Changes nothing."""
    log_to_stderr(logging.WARNING)
    try:
        with redirect_stdout(cast(TextIO, PluginOutput())):
            reply = run_async(_preview(session))
    except HarnessError as error:
        reply = Reply.error(500, f"dsh cannot read the session: {error}")
    if reply.status != 200:
        raise click.ClickException(printable(reply.body["error"]))
    click.echo(printable_lines(reply.body["text"]).encode(errors="replace"))
