"""`dsh-hooks report`, and what `run` and `resume` use of it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from dsh_hooks.cli.overnight import text
from dsh_hooks.cli.overnight.options import output_options
from dsh_hooks.cli.overnight.summary import Summary, as_json, summarise
from dsh_hooks.cli.overnight.words import clock
from dsh_hooks.host.journal.database import JournalError
from dsh_hooks.host.journal.history import History
from dsh_hooks.host.journal.runs import Runs
from dsh_hooks.model.text import printable
from dsh_hooks.settings.files import dsh_home
lazy from dsh_hooks.cli.overnight.html import page

MOST_NAMED = 5


@contextmanager
def needing_the_journal(done: str) -> Iterator[None]:
    try:
        yield
    except JournalError as error:
        raise click.ClickException(f"{error}, so its runs cannot be {done}") from None


def find_run(runs: Runs, name: str | None) -> str:
    """The id of the latest run, or of the only one whose id begins or ends with `name`."""
    ids = runs.ids()
    if not ids:
        damaged = runs.database.damaged_path
        lost = f"; those in the damaged journal {damaged} are lost" if damaged.exists() else ""
        raise click.ClickException(f"there is no run in {runs.database.path}{lost}")
    if name is None:
        return ids[0]
    found = [each for each in ids if each.startswith(name) or each.endswith(name)]
    if len(found) == 1:
        return found[0]
    problem = "several runs match {}:" if found else "there is no run {}; the latest are"
    named = ", ".join((found or ids)[:MOST_NAMED])
    raise click.ClickException(f"{problem.format(printable(name, 100))} {named}")


def print_json(summary: Summary) -> None:
    click.echo(json.dumps(as_json(summary), indent=2))


def write_page(summary: Summary, path: Path) -> None:
    try:
        path.write_text(page(summary), "utf-8", errors="replace")
    except OSError as error:
        raise click.ClickException(f"{path} cannot be written: {error.strerror}") from None


def next_step(summary: Summary) -> str:
    run = summary.run
    if summary.under_way:
        return f"Run {run.id} is under way."
    return f"Run {run.id}." if run.finished else f"To go on: dsh-hooks resume {run.id}"


@click.command("report")
@output_options
@click.argument("name", metavar="[RUN]", required=False)
def command(name: str | None, as_json: bool, html: Path | None) -> None:
    """Show what happened in the latest or the named run, also while it is under way."""
    runs = Runs(dsh_home())
    with needing_the_journal("reported"):
        run_id = find_run(runs, name)
        under_way = runs.presence(run_id).is_alive()
        summary = summarise(runs.load(run_id), History(runs.database), under_way=under_way)
    if html:
        write_page(summary, html)
    if as_json:
        print_json(summary)
        return
    lines = [
        f"Begun {clock(summary.run.began_at, '%Y-%m-%d %H:%M')}.\n",
        *text.details(summary),
        text.table(summary),
        *text.causes(summary),
        *text.advice(summary),
        f"{text.totals(summary)}. {next_step(summary)}",
    ]
    click.echo("\n".join(lines).encode(errors="replace"))
