"""A run's report for the terminal."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from textwrap import indent

from rich.cells import cell_len, set_cell_size

from dsh_hooks.cli.overnight.summary import TOKEN_KINDS, Summary, TaskSummary
from dsh_hooks.cli.overnight.words import clock, columns, count, span
from dsh_hooks.model.text import printable, printable_lines

TITLE_WIDTH = 28
HEADINGS = ("Working", "Waiting", "Input", "Cached", "Output", "Lost", "Retries", "Handoffs")


def figures(tasks: Sequence[TaskSummary]) -> list[str]:
    """What stands under `HEADINGS` for these tasks together."""
    return [
        span(sum(each.working for each in tasks)),
        span(sum(each.waiting for each in tasks)),
        *(f"{sum(each.tokens[kind] for each in tasks):,}" for kind in TOKEN_KINDS),
        f"{sum(each.task.progress.retries for each in tasks):,}",
        f"{sum(each.task.progress.migrations for each in tasks):,}",
    ]


def table(summary: Summary) -> str:
    rows = [["#", "Task", "Outcome", *HEADINGS]]
    for each in summary.tasks:
        title = each.title
        if cell_len(title) > TITLE_WIDTH:
            title = set_cell_size(title, TITLE_WIDTH - 1) + "…"
        rows.append([str(each.task.number), title, each.outcome, *figures([each])])
    if len(summary.tasks) > 1:
        rows.append(["", "in all", "", *figures(summary.tasks)])
    return "\n".join(columns(rows, right={0, *range(3, len(rows[0]))}))


def causes(summary: Summary) -> Iterator[str]:
    """One line for each cause of failure, however many tasks it ended."""
    numbers = defaultdict(list)
    for each in summary.tasks:
        if each.cause:
            verb = "waiting" if each.outcome == "waiting" else "did not finish"
            numbers[verb, each.cause].append(each.task.number)
    for (verb, cause), ended in numbers.items():
        yield f"task{'s' * (len(ended) > 1)} {_ranges(ended)} {verb}: {printable(cause, 2200)}"


def advice(summary: Summary) -> list[str]:
    """What the first task that has any was advised. The others' says much the same."""
    return [f"{each.task.label}: {each.advice}" for each in summary.tasks if each.advice][:1]


def _ranges(numbers: list[int]) -> str:
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    parts = (f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs)
    return ", ".join(parts)


def totals(summary: Summary) -> str:
    tasks = summary.run.tasks
    done = f"{sum(task.finished for task in tasks):,} of {count(len(tasks), 'task')} finished"
    retries = count(sum(task.progress.retries for task in tasks), "retry", "retries")
    migrations = count(sum(task.progress.migrations for task in tasks), "migration")
    return f"{done} in {span(summary.seconds)}, with {retries} and {migrations}"


def details(summary: Summary) -> Iterator[str]:
    """Each task's recoveries and answer."""
    for each in summary.tasks:
        events, answer = each.events(), printable_lines(each.task.progress.answer).strip()
        if events or answer:
            yield f"{each.task.label}: {each.outcome}"
            yield from (f"  {clock(at)}  {story}" for at, _, story in events)
            yield indent(answer, "  | ", lambda _: True) + "\n" if answer else ""
