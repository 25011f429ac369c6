"""`dsh-hooks resume`."""

import os
import time
from pathlib import Path

import click
from attrs import evolve

from dsh_hooks.cli.overnight.attempt import RELAY_VARIABLE, attempt, claiming, relay_host
from dsh_hooks.cli.overnight.options import bound_options, output_options
from dsh_hooks.cli.overnight.report import find_run, needing_the_journal
from dsh_hooks.cli.overnight.runner import PERMISSION_VARIABLE
from dsh_hooks.cli.overnight.words import count, say
from dsh_hooks.host.journal.runs import Run, RunOptions, Runs, Task, with_secrets
from dsh_hooks.settings.files import dsh_home

DEFAULT_PERMISSIONS = "workspace-write"


@click.command("resume")
@bound_options
@output_options
@click.argument("name", metavar="[RUN]", required=False)
def command(
    *,
    name: str | None,
    jobs: int | None,
    token_budget: int | None,
    deadline: float | None,
    as_json: bool,
    html: Path | None,
) -> None:
    """Go on with the latest or the named run, in the same sessions.

    Finished tasks are not repeated. The run keeps its options, but for those given here
    and a deadline that has passed. Exits with 0 only if every task is then finished.
    """
    runs = Runs(dsh_home())
    with needing_the_journal("resumed"):
        run_id = find_run(runs, name)
    with claiming(runs, run_id):
        with needing_the_journal("resumed"):
            run, unfinished = runs.load(run_id), runs.ids(unfinished=True)
        options = run.options
        options.jobs = jobs or options.jobs
        options.token_budget = options.token_budget if token_budget is None else token_budget
        options.deadline = deadline or options.deadline
        if options.deadline and options.deadline <= time.time():
            options.deadline = None
        if run.finished:
            others = [each for each in unfinished if each != run.id]
            hint = f" The latest run that did not finish is {others[0]}." if others else ""
            say(f"Every task of run {run.id} has finished.{hint}")
        else:
            _check_surroundings(options)
            _prepare(run)
        attempt(runs, run, new=False, as_json=as_json, html=html)


def _check_surroundings(options: RunOptions) -> None:
    """A new terminal may lack what the run was started with."""
    if not Path(options.cwd).is_dir():
        raise click.ClickException(f"the run's directory {options.cwd} no longer exists")
    if options.relay and not os.environ.get(RELAY_VARIABLE, "").strip():
        raise click.ClickException(
            f"the run used a relay at {options.relay}; set {RELAY_VARIABLE} again, "
            "so that its key and tasks are not sent elsewhere"
        )
    options.relay = relay_host()
    mode = options.permission_mode or DEFAULT_PERMISSIONS
    if (os.environ.get(PERMISSION_VARIABLE) or mode) != mode:
        raise click.ClickException(
            f"the run keeps its permissions, {mode}, and {PERMISSION_VARIABLE} now says otherwise; "
            "unset it to go on"
        )


def _prepare(run: Run) -> None:
    run.tasks = [task if task.finished else _restored(task) for task in run.tasks]
    left = [task for task in run.tasks if not task.finished]
    say(f"Resuming run {run.id}: {len(left):,} of {count(len(run.tasks), 'task')} to go.")


def _restored(task: Task) -> Task:
    try:
        return evolve(task, plan=with_secrets(task.plan))
    except KeyError as error:
        raise click.ClickException(
            f"{task.label} holds the value of {error.args[0]}, which the journal does not keep; "
            "set that variable again"
        ) from None
