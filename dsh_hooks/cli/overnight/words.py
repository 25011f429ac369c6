"""Numbers, times and tables as people read them."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime

import click
from rich.cells import cell_len


def say(text: str, colour: str | None = None) -> None:
    """Print on stderr. A closed terminal or a full disk there is no reason to stop a run."""
    with suppress(OSError):
        click.secho(text, fg=colour, err=True)


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def span(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return (
        f"{minutes} min {rest:02} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60:02} min"
    )


def clock(moment: float, pattern: str = "%H:%M:%S") -> str:
    return datetime.fromtimestamp(moment).strftime(pattern)


def columns(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> list[str]:
    """The rows as aligned lines. The columns numbered in `right` are aligned that way."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(index: int, cell: str) -> str:
        padding = " " * (widths[index] - cell_len(cell))
        return padding + cell if index in right else cell + padding

    return ["  ".join(padded(*each) for each in enumerate(row)).rstrip() for row in rows]
