"""What `run` and `resume` both do: work on a run's unfinished tasks, then report."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn
from urllib.parse import urlsplit

import click

from dsh_hooks.builtin import token_budget
from dsh_hooks.cli.overnight import text
from dsh_hooks.cli.overnight.report import next_step, print_json, write_page
from dsh_hooks.cli.overnight.runner import Runner
from dsh_hooks.cli.overnight.summary import Summary, summarise
from dsh_hooks.cli.overnight.words import say
from dsh_hooks.cli.running import INTERRUPTED, run_async
from dsh_hooks.host.journal.database import DamagedJournal, JournalError
from dsh_hooks.host.journal.history import History
from dsh_hooks.host.journal.runs import Run, RunRecorder, Runs
from dsh_hooks.model.text import printable_lines
from dsh_hooks.settings.files import dsh_home
lazy from dsh_hooks.cli.offline import offline_host

RELAY_VARIABLE = "DEEPSEEK_BASE_URL"
NOT_RECORDED = "The journal could not be written, so tokens are missing and `resume` may not work."
CLAIM_TIMEOUT = 1
"""`report` takes a run's lock for a moment, to see whether anyone has it."""


def relay_host() -> str | None:
    """The rest of the address is not kept, since it may hold a credential."""
    with suppress(ValueError):
        return urlsplit(os.environ.get(RELAY_VARIABLE, "").strip()).hostname
    return None


@contextmanager
def claiming(runs: Runs, run_id: str) -> Iterator[None]:
    """Within the block no other process can work on the run."""
    presence = runs.presence(run_id)
    try:
        runs.database.create_folder()
        presence.claim(CLAIM_TIMEOUT)
    except TimeoutError:
        raise click.ClickException(f"run {run_id} is under way in another process") from None
    except OSError:
        pass  # The journal cannot be written either, and says so. dsh locks each session too.
    try:
        yield
    finally:
        presence.release()


def check_budget_is_enforced(run: Run) -> None:
    if run.options.token_budget:
        with offline_host(quiet=True) as host:
            if token_budget.NAME not in host.plugins.active:
                problem = f"--token-budget needs the plugin {token_budget.NAME}, which is disabled"
                raise click.ClickException(problem)


def attempt(runs: Runs, run: Run, *, new: bool, as_json: bool, html: Path | None) -> NoReturn:
    def warn(error: JournalError) -> None:
        if isinstance(error, DamagedJournal):
            say(runs.database.replacement_notice(error), "yellow")
        else:
            say(f"{error}; the run goes on, but cannot be resumed until that is mended", "yellow")

    check_budget_is_enforced(run)
    recorder = RunRecorder(runs, run, warn)
    recorder.save_all()
    recorder.flush()
    runner, status = Runner(run, recorder, dsh_home()), 1
    try:
        run_async(runner.work())
    except KeyboardInterrupt:
        status = INTERRUPTED
    except click.ClickException:
        if new and not runner.began:
            recorder.discard()
        raise
    recorded = recorder.close()
    try:
        summary = summarise(run, History(runs.database), under_way=False)
    except JournalError:
        summary = summarise(run, None, under_way=False)
    printed = _print_result(summary, as_json)
    say(text.table(summary))
    for line in text.causes(summary):
        say(line, "red")
    for line in text.advice(summary):
        say(line, "yellow")
    say(f"{text.totals(summary)}. {next_step(summary) if recorded else NOT_RECORDED}")
    if html:
        write_page(summary, html)
    sys.exit(0 if run.finished and printed else status)


def _print_result(summary: Summary, as_json: bool) -> bool:
    """Say whether it could be. If the terminal is gone, the rest of the report still follows."""
    try:
        if as_json:
            print_json(summary)
        else:
            _print_answers(summary.run)
    except OSError as error:
        say(f"The answers cannot be printed: {error.strerror}", "red")
        return False
    return True


def _print_answers(run: Run) -> None:
    for task in run.tasks:
        if task.finished or task.progress.answer:
            if len(run.tasks) > 1 and sys.stdout.isatty():
                click.secho(f"{task.label}:", bold=True)
            click.echo(printable_lines(task.progress.answer).encode(errors="replace"))
