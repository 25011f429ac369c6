"""Progress on stderr: a live table with countdowns on a terminal, plain lines otherwise."""

import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from dsh_hooks.cli.tasks import Follower, Task
from dsh_hooks.host.logs import LOG_PREFIX
from dsh_hooks.model.secrets import redact
from dsh_hooks.model.text import printable

if TYPE_CHECKING:
    from rich.table import Table

MOST_ROWS = 16
_SESSION_ID = re.compile(r"^(session-)?[0-9a-f-]{36}(?=: )")


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number} {noun if number == 1 else plural or noun + 's'}"


def _label(follower: Follower, line: str) -> str:
    """A line of dsh's stderr, with the task's number for its session's id."""
    line = printable(redact(line), 2000)
    text = line.removeprefix(LOG_PREFIX)
    found = _SESSION_ID.match(text)
    if found and (task := follower.task_of(found[0])):
        whose = "" if found[0] in task.sessions else ", a sub-agent"
        return f"task {follower.tasks.index(task) + 1}{whose}{text[found.end() :]}"
    return line


def _state(follower: Follower, task: Task) -> tuple[str, str]:
    if task.over:
        return ("finished", "green") if task.finished else ("gave up", "red")
    for wait in list(follower.waits.values()):
        if follower.task_of(wait.session_id) is task:
            left = f" in {max(0, wait.until - time.time()):.0f} s" if wait.until else ""
            what = {"retry": f"retry {wait.count}", "continue": "continue", "hold": "held, next"}
            action = what[wait.kind] if left else "held"
            return f"{action}{left}: {printable(' '.join([wait.code or '', wait.cause]))}", "yellow"
    return f"working, {count(task.tool_calls, 'tool call')}", "cyan"


def _table(follower: Follower) -> "Table":
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2), expand=True)
    table.add_column(no_wrap=True)
    table.add_column(no_wrap=True, ratio=1)
    table.add_column(no_wrap=True, ratio=2)
    numbered = sorted(enumerate(follower.tasks, 1), key=lambda pair: pair[1].over)
    for number, task in numbered[:MOST_ROWS]:
        title = Text(printable(task.text, 60), "dim")
        table.add_row(f"task {number}", title, Text(*_state(follower, task)))
    if len(numbered) > MOST_ROWS:
        table.add_row("", f"and {len(numbered) - MOST_ROWS} more")
    return table


@contextmanager
def progress(follower: Follower) -> Iterator[Callable[[str], None]]:
    """Shows the tasks within the block, and gives the function that shows a line of dsh's."""
    if not sys.stderr.isatty():
        yield lambda line: click.echo(_label(follower, line), err=True)
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    console = Console(stderr=True)
    with Live(console=console, get_renderable=lambda: _table(follower), transient=True):
        yield lambda line: console.print(Text(_label(follower, line), "dim"))
