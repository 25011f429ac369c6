"""`dsh-hooks run`."""

import json
import sys
import time
from collections import defaultdict
from pathlib import Path

import click

from dsh_hooks.cli.progress import count, progress
from dsh_hooks.cli.running import INTERRUPTED, run_async
from dsh_hooks.cli.tasks import Follower, Task
from dsh_hooks.dsh.harness import DEFAULT_PROVIDER
from dsh_hooks.dsh.runtime import DEFAULT_MODEL, attachment, launch
from dsh_hooks.model.secrets import redact
from dsh_hooks.model.text import printable, printable_lines
from dsh_hooks.settings.files import dsh_home

MAX_TASK_BYTES = 32 * 1024 * 1024


def _read_stdin() -> str:
    content = sys.stdin.buffer.read(MAX_TASK_BYTES + 1)
    if len(content) > MAX_TASK_BYTES:
        raise click.ClickException(f"the task on stdin is larger than {MAX_TASK_BYTES} bytes")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise click.ClickException(f"the task on stdin is not UTF-8 text: {error}") from None


def _texts(tasks: tuple[str, ...]) -> list[str]:
    if tasks.count("-") > 1:
        raise click.ClickException("only one task can be read from stdin")
    texts = [_read_stdin() if task == "-" else task for task in tasks]
    for number, text in enumerate(texts, 1):
        if not text.strip():
            raise click.ClickException(f"task {number} is empty")
    return texts


def _print_answers(tasks: list[Task], as_json: bool) -> None:
    if as_json:
        results = [
            {
                "task": task.text,
                "finished": task.finished,
                "answer": task.answer if task.finished else task.answer or None,
                "cause": task.cause,
                "sessions": task.sessions,
                "retries": task.retries,
                "migrations": task.migrations,
            }
            for task in tasks
        ]
        everything = {"ok": all(task.finished for task in tasks), "tasks": results}
        click.echo(redact(json.dumps(everything, indent=2), guess=False))
        return
    for number, task in enumerate(tasks, 1):
        if task.finished or task.answer:
            if len(tasks) > 1:
                click.secho(f"task {number}:", bold=True, err=True)
            answer = printable_lines(redact(task.answer, guess=False))
            click.echo(answer.encode(errors="replace"))


def _print_summary(tasks: list[Task], seconds: float) -> None:
    by_cause = defaultdict(list)
    for number, task in enumerate(tasks, 1):
        if task.cause:
            by_cause[task.cause].append(str(number))
    for cause, numbers in by_cause.items():
        who = f"task{'s' * (len(numbers) > 1)} {', '.join(numbers)}"
        click.secho(f"{who} did not finish: {printable(cause, 2000)}", fg="red", err=True)
    finished = sum(task.finished for task in tasks)
    retries = count(sum(task.retries for task in tasks), "retry", "retries")
    migrations = count(sum(task.migrations for task in tasks), "migration")
    done = f"{finished} of {count(len(tasks), 'task')} finished in {seconds:.1f} s"
    click.echo(f"{done}, with {retries} and {migrations}", err=True)


@click.command("run")
@click.option("--profile", default="sdk", show_default=True, help="A dsh profile for the SDK.")
@click.option(
    "--cwd",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    default=".",
    help="The directory that the tasks work in.",
)
@click.option("--provider", default=DEFAULT_PROVIDER, show_default=True)
@click.option("--model", default=DEFAULT_MODEL, show_default=True)
@click.option("--json", "as_json", is_flag=True, help="Print the outcomes as one JSON object.")
@click.argument("tasks", metavar="TASK...", nargs=-1, required=True)
def command(
    profile: str, cwd: Path, provider: str, model: str, as_json: bool, tasks: tuple[str, ...]
) -> None:
    """Run each TASK as a concurrent session in one dsh. A task of - is read from stdin.

    Takes DSH_HOME, DEEPSEEK_BASE_URL and DEEPSEEK_API_KEY from the environment.
    Exits with 0 only if every task finished.
    """
    if profile in ("web", "headless", "tui", "acp"):
        raise click.ClickException(
            f"profile {profile} does not serve the SDK; use sdk or sdk-minimal here, "
            f"or run `dsh-hooks install` and start `dsh {profile}` yourself"
        )
    follower, began, home = Follower(_texts(tasks)), time.monotonic(), dsh_home()

    async def work() -> None:
        with progress(follower) as show:
            async with launch(
                home=home,
                cwd=cwd,
                patch=attachment(home),
                profile=profile,
                provider=provider,
                model=model,
                bridge={"announce": True, "followed": True},
                handlers=follower.handlers,
                on_stderr=show,
            ) as dsh:
                await follower.run(dsh)

    status = 1
    try:
        run_async(work())
    except KeyboardInterrupt:
        status = INTERRUPTED
        for task in follower.tasks:
            task.cause = task.cause if task.over else "interrupted"
    _print_answers(follower.tasks, as_json)
    _print_summary(follower.tasks, time.monotonic() - began)
    sys.exit(0 if all(task.finished for task in follower.tasks) else status)
