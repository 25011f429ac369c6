"""Progress on stderr: a live table with countdowns on a terminal, plain lines otherwise."""

import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

lazy from rich.console import Console
lazy from rich.live import Live
lazy from rich.table import Table
lazy from rich.text import Text

from dsh_hooks.cli.overnight.follower import Follower
from dsh_hooks.cli.overnight.words import count, say
from dsh_hooks.host.journal.runs import Task
from dsh_hooks.host.logs import LOG_PREFIX
from dsh_hooks.model.secrets import redact
from dsh_hooks.model.text import printable

type Show = Callable[[str], None]
MOST_ROWS = 16
_SESSION_ID = re.compile(r"^(session-)?[0-9a-f-]{36}(?=: )")


def _labelled(follower: Follower, line: str) -> str | None:
    """A line of dsh's stderr, with the task's number for its session's id.

    None for the host's word of a task's end, since the run reports that itself.
    """
    line = printable(redact(line), 2000)
    text = line.removeprefix(LOG_PREFIX)
    found = _SESSION_ID.match(text)
    if found and (task := follower.task_of(found[0])):
        own = found[0] in (*task.progress.sessions, task.progress.next_session)
        if own and text.startswith((": stopped by ", ": stopped: "), found.end()):
            return None
        return f"{task.label}{'' if own else ', a sub-agent'}{text[found.end() :]}"
    return line


def _show(follower: Follower, write: Show, line: str) -> None:
    if labelled := _labelled(follower, line):
        write(labelled)


def _state(follower: Follower, task: Task) -> tuple[str, str]:
    for wait in list(follower.waits.values()):
        if wait.session_id in follower.watched.get(task, ()):
            left = f" in {max(0, wait.until - time.time()):.0f} s" if wait.until else ""
            what = {"retry": f"retry {wait.count}", "continue": "continue", "hold": "held, next"}
            action = what.get(wait.kind, wait.kind) if left else "waiting"
            return f"{action}{left}: {printable(' '.join([wait.code or '', wait.cause]))}", "yellow"
    doing = "checking" if task.progress.state == "checking" else "working"
    return f"{doing}, {count(task.progress.tool_calls, 'tool call')}", "cyan"


def _table(follower: Follower, tasks: Sequence[Task]) -> Table:
    table = Table.grid(padding=(0, 2), expand=True)
    table.add_column(no_wrap=True)
    table.add_column(no_wrap=True, ratio=1)
    table.add_column(no_wrap=True, ratio=2)
    for task in list(follower.watched)[:MOST_ROWS]:
        title = Text(printable(redact((task.plan.name or task.plan.prompt)[:1000]), 60), "dim")
        table.add_row(f"task {task.number}", title, Text(*_state(follower, task)))
    if len(tasks) > 1:
        states = Counter(task.progress.state for task in tasks)
        table.add_row("in all", "", ", ".join(f"{n} {state}" for state, n in states.items()))
    return table


@contextmanager
def progress(follower: Follower, tasks: Sequence[Task] = ()) -> Iterator[Show]:
    """Shows the tasks within the block, and gives the function that shows a line."""
    if not sys.stderr.isatty():
        yield partial(_show, follower, say)
        return

    def above_the_table(line: str) -> None:
        with suppress(OSError):  # The terminal may have been closed.
            console.print(Text(line, "dim"))

    console = Console(stderr=True)
    live = Live(console=console, get_renderable=lambda: _table(follower, tasks), transient=True)
    live.start(refresh=True)
    try:
        yield partial(_show, follower, above_the_table)
    finally:
        with suppress(OSError):
            live.stop()
