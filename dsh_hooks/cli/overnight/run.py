"""`dsh-hooks run`."""

import os
from pathlib import Path

import click

from dsh_hooks.cli.overnight.attempt import attempt, claiming, relay_host
from dsh_hooks.cli.overnight.batch import read_plans
from dsh_hooks.cli.overnight.options import bound_options, length_of_time, output_options
from dsh_hooks.cli.overnight.runner import PERMISSION_VARIABLE
from dsh_hooks.dsh.harness import DEFAULT_PROVIDER
from dsh_hooks.dsh.runtime import DEFAULT_MODEL
from dsh_hooks.host.journal.runs import Run, RunOptions, Runs, Task, TaskPlan
from dsh_hooks.settings.files import dsh_home

BATCH_JOBS = 8


@click.command("run")
@click.option(
    "--file",
    "files",
    type=click.Path(exists=True, path_type=Path),
    multiple=True,
    help="A file that holds a task, or a folder of them. May be repeated.",
)
@click.option(
    "--batch",
    "batches",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    multiple=True,
    help="A YAML or JSON list of {name, prompt or file, cwd, provider, model, check}.",
)
@click.option("--profile", default="sdk", show_default=True, help="A dsh profile for the SDK.")
@click.option(
    "--cwd",
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    default=".",
    help="The directory that the tasks work in.",
)
@click.option("--provider", default=DEFAULT_PROVIDER, show_default=True)
@click.option("--model", default=DEFAULT_MODEL, show_default=True)
@click.option("--check", metavar="CMD", help="A shell command that must pass for a task to finish.")
@click.option(
    "--check-rounds",
    type=click.IntRange(min=0),
    default=3,
    show_default=True,
    metavar="N",
    help="How often a failed check goes back to the model.",
)
@click.option(
    "--check-timeout",
    type=length_of_time,
    default="30m",
    show_default=True,
    metavar="TIME",
    help="A check that takes longer has failed.",
)
@bound_options
@click.option(
    "--restarts",
    type=click.IntRange(min=0),
    default=5,
    show_default=True,
    metavar="N",
    help="How often dsh is started again while no task comes to its end.",
)
@output_options
@click.argument("tasks", metavar="[TASK]...", nargs=-1)
def command(
    *,
    tasks: tuple[str, ...],
    files: tuple[Path, ...],
    batches: tuple[Path, ...],
    profile: str,
    cwd: str,
    provider: str,
    model: str,
    check: str | None,
    check_rounds: int,
    check_timeout: float,
    jobs: int | None,
    token_budget: int | None,
    deadline: float | None,
    restarts: int,
    as_json: bool,
    html: Path | None,
) -> None:
    """Run each task as a session in one dsh. A TASK of - is read from stdin.

    Without --jobs, TASK arguments run all at once, and files and batches eight at a time.
    Takes DSH_HOME, DEEPSEEK_BASE_URL and DEEPSEEK_API_KEY from the environment.
    Exits with 0 only if every task finished. If not, `dsh-hooks resume` goes on.
    """
    if not (tasks or files or batches):
        raise click.UsageError("give a TASK, --file or --batch")
    if check is not None and not check.strip():
        raise click.BadParameter("it is empty, and would pass anything", param_hint="--check")
    if profile in ("web", "headless", "tui", "acp"):
        raise click.ClickException(
            f"profile {profile} does not serve the SDK; use sdk or sdk-minimal here, "
            f"or run `dsh-hooks install` and start `dsh {profile}` yourself"
        )
    plans = read_plans(tasks, files, batches, TaskPlan("", "", cwd, provider, model, check))
    options = RunOptions(
        profile=profile,
        cwd=cwd,
        jobs=jobs or (BATCH_JOBS if files or batches else len(plans)),
        token_budget=token_budget,
        deadline=deadline,
        check_rounds=check_rounds,
        check_timeout=check_timeout,
        restarts=restarts,
        permission_mode=os.environ.get(PERMISSION_VARIABLE),
        relay=relay_host(),
    )
    runs, run = Runs(dsh_home()), Run(options, [Task(*each) for each in enumerate(plans, 1)])
    with claiming(runs, run.id):
        attempt(runs, run, new=True, as_json=as_json, html=html)
