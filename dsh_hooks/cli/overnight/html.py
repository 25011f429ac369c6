"""A run's report as one page. It has no script, and loads nothing."""

from collections.abc import Iterator
from html import escape
from importlib.resources import files

from dsh_hooks.cli.overnight.summary import Summary, TaskSummary
from dsh_hooks.cli.overnight.text import HEADINGS, advice, figures, totals
from dsh_hooks.cli.overnight.words import clock, span
from dsh_hooks.model.secrets import redact
from dsh_hooks.model.text import clip, printable_lines

TICKS = 4
MAX_PROMPT_LENGTH = 20_000
MARKS = {"migrated": "handoff", "remedy": "remedy", "check": "failed check", "resumed": "resumed"}
POLICY = "default-src 'none'; style-src 'unsafe-inline'"


class _Timeline:
    """Places moments between the run's first and last."""

    def __init__(self, summary: Summary) -> None:
        moments = [at for task in summary.tasks for each in task.spans for at in each]
        self._start = min(moments, default=summary.run.began_at)
        self._length = max(max(moments, default=0) - self._start, 1)

    def axis(self) -> str:
        pattern = "%H:%M:%S" if self._length < 900 else "%H:%M"
        pattern = "%a %H:%M" if self._length > 86_400 else pattern
        moments = (self._start + self._length * tick / TICKS for tick in range(TICKS + 1))
        return "".join(f"<span>{clock(at, pattern)}</span>" for at in moments)

    def track(self, task: TaskSummary) -> Iterator[str]:
        for kind, intervals in (("working", task.spans), ("waiting", task.waits)):
            for start, end in intervals:
                place = f"left:{self._percent(start)};width:{(end - start) / self._length:.3%}"
                hint = f"{kind} from {clock(start)}, for {span(end - start)}"
                yield f'<i class="bar {kind}" style="{place}" title="{hint}"></i>'
        for at, kind, story in task.events():
            if kind in MARKS:
                place, hint = f"left:{self._percent(at)}", escape(f"{clock(at)} {story}")
                yield f'<i class="mark {kind}" style="{place}" title="{hint}"></i>'

    def _percent(self, moment: float) -> str:
        return f"{min(max((moment - self._start) / self._length, 0), 1):.3%}"


def _cells(values: list[str] | tuple[str, ...]) -> str:
    return "".join(f'<span class="figure">{value}</span>' for value in values)


def _block(title: str, text: str) -> str:
    return f"<h3>{title}</h3><pre>{escape(printable_lines(text).strip())}</pre>" if text else ""


def _task(summary: TaskSummary, timeline: _Timeline) -> str:
    task, plan = summary.task, summary.task.plan
    events = "".join(
        f"<li><time>{clock(at)}</time> {escape(story)}</li>" for at, _, story in summary.events()
    )
    cause = f'<span class="cause">{escape(summary.cause)}</span>' if summary.cause else ""
    return f"""<details><summary class="row">
<span class="name">{task.number}. {escape(summary.title)}</span>
<span class="outcome {summary.outcome.replace(" ", "-")}">{summary.outcome}</span>
<span class="track">{"".join(timeline.track(summary))}</span>{_cells(figures([summary]))}{cause}
</summary><div>
{_block("Answer", task.progress.answer)}
{events and f"<h3>Recoveries</h3><ul>{events}</ul>"}
{_block("Task", clip(redact(summary.prompt), MAX_PROMPT_LENGTH))}
<p>{escape(f"{plan.provider}/{plan.model}, in {plan.cwd}")}</p>
</div></details>"""


def page(summary: Summary) -> str:
    run, timeline = summary.run, _Timeline(summary)
    legend = "".join(
        [
            *(f'<span><i class="bar {kind}"></i>{kind}</span>' for kind in ("working", "waiting")),
            *(f'<span><i class="mark {kind}"></i>{word}</span>' for kind, word in MARKS.items()),
        ]
    )
    began = clock(run.began_at, "%Y-%m-%d %H:%M")
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Run {escape(run.id)}</title>
<style>{files(__package__).joinpath("report.css").read_text("utf-8")}</style></head><body>
<h1>{totals(summary)}</h1>
<p>Run {escape(run.id)}, begun {began}{", still under way" * summary.under_way}.
Open a task for its answer and recoveries. Lost tokens went to failed attempts.</p>
{"".join(f"<p>{escape(line)}</p>" for line in advice(summary))}
<main><div class="row heading"><span>Task</span><span>Outcome</span>
<span class="axis">{timeline.axis()}</span>{_cells(HEADINGS)}</div>
{"".join(_task(each, timeline) for each in summary.tasks)}
<div class="row total"><span>In all</span><span></span>
<span class="legend">{legend}</span>{_cells(figures(summary.tasks))}</div></main>
</body></html>
"""
