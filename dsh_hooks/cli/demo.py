"""`dsh-hooks demo`."""

import sys
import tempfile
import time
from pathlib import Path

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from dsh_hooks.cli.overnight.follower import Follower
from dsh_hooks.cli.overnight.progress import progress
from dsh_hooks.cli.running import INTERRUPTED, run_async
from dsh_hooks.dsh.runtime import attachment, executable, launch
from dsh_hooks.model.text import printable
from dsh_hooks.testing import (
    Call,
    Cut,
    Garbled,
    Provider,
    ProviderServer,
    Reset,
    SizeLimit,
    Status,
    file_task,
    offline_environment,
)

STEPS = 8
TOKENS_A_STEP = 2000
STEPS_WITHIN_LIMIT = 4.5
FAULTS = (None, Status(503, "upstream is down"), None, Cut(), Reset(), None, Garbled())


def _provider() -> Provider:
    provider = Provider(max_requests=100)
    provider.script(*FAULTS)

    def set_limit(first: Call) -> None:
        # dsh's own prompt differs in size between systems, so the limit starts from it.
        provider.limit = SizeLimit(first.tokens + int(STEPS_WITHIN_LIMIT * TOKENS_A_STEP))
        provider.rule = None

    provider.rule = set_limit
    return provider


async def _attempt(folder: Path, attached: bool) -> tuple[bool, dict[str, str]]:
    """Whether the task got done, and the outcome's column of the table."""
    home, cwd = folder / "home", folder / "work"
    cwd.mkdir(parents=True)
    follower, began = Follower(), time.monotonic()
    with ProviderServer(_provider()) as server, progress(follower) as show:
        async with launch(
            home=home,
            cwd=cwd,
            patch=attachment(home) if attached else [],
            environment=offline_environment(server.url),
            bridge={"announce": True, "followed": True},
            handlers=follower.handlers,
            on_stderr=show,
        ) as dsh:
            task = await follower.run(dsh, file_task("part", STEPS, TOKENS_A_STEP))
    finished, asked = task.state == "finished", server.provider.written
    files, repeats = len(list(cwd.glob("part-*.txt"))), len(asked) - len(set(asked))
    return finished and files == STEPS and not repeats, {
        "Outcome": "finished" if finished else "failed",
        "Last words": printable(task.cause or task.answer),
        "Files written": f"{files} of {STEPS}",
        "Steps done twice": str(repeats),
        "Retries": str(task.retries),
        "Migrations": str(task.migrations),
        "Time": f"{time.monotonic() - began:.1f} s",
    }


async def _compare() -> bool:
    executable()
    console = Console(highlight=False)
    console.print(
        f"The real dsh gets a task of {STEPS} steps. The model provider is simulated, on loopback: "
        "it drops connections, cuts streams, and refuses a session that grows too large."
    )
    with tempfile.TemporaryDirectory(prefix="dsh-hooks-", ignore_cleanup_errors=True) as folder:
        console.print("\nWithout dsh-hooks...", style="bold")
        _, stock = await _attempt(Path(folder, "stock"), attached=False)
        console.print(Text(f"{stock['Outcome']}: {stock['Last words']}"))
        console.print("\nWith dsh-hooks...", style="bold")
        done, ours = await _attempt(Path(folder, "ours"), attached=True)
    table = Table("", "Without dsh-hooks", "With dsh-hooks")
    styles = {"finished": "green", "failed": "red"}
    for name in ours:
        table.add_row(
            name, *(Text(each[name], styles.get(each[name], "")) for each in (stock, ours))
        )
    console.print("", table)
    return done


@click.command("demo")
def command() -> None:
    """Run one task on the real dsh against a faulty provider, without and with dsh-hooks.

    Needs no key or network, and works in a temporary folder.
    """
    try:
        sys.exit(0 if run_async(_compare()) else 1)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
