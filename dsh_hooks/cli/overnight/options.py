"""The options that `run`, `resume` and `report` share, and the values that they take."""

import os
import re
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path

import click

from dsh_hooks.model.durations import DURATION, duration

_TIME_OF_DAY = ("%H:%M", "%H:%M:%S", "%I%p", "%I:%M%p")
_TOKENS = re.compile(r"(\d{1,3}(?:[,_]\d{3}){1,3}|\d{1,12})|(\d{1,6}(?:\.\d{1,3})?) ?([km])")


def length_of_time(text: str) -> float:
    """The seconds in the likes of `90s` and `1h30m`."""
    words = text.strip().lower()
    if not re.fullmatch(DURATION, words) or duration(words) <= 0:
        raise ValueError(f"{text!r} is not a length of time such as 45m or 1h30m")
    return duration(words)


def deadline(text: str) -> float:
    """The moment after a length of time, or when the local clock next shows a time of day."""
    now = datetime.now()
    for pattern in _TIME_OF_DAY:
        try:
            clock = datetime.strptime(text.replace(" ", "").replace("：", ":"), pattern).time()
        except ValueError:
            continue
        today = datetime.combine(now, clock)
        return (today if today > now else today + timedelta(days=1)).timestamp()
    try:
        return time.time() + length_of_time(text)
    except ValueError as error:
        raise ValueError(f"{error}, or a time of day such as 07:30") from None


def tokens(text: str) -> int:
    found = _TOKENS.fullmatch(text.strip().lower())
    if not found:
        raise ValueError(f"{text!r} is not a number of tokens such as 500000, 500k or 2M")
    if found[1]:
        return int(found[1].replace(",", ""))
    return round(float(found[2]) * {"k": 1000, "m": 1_000_000}[found[3]])


def _in_a_writable_folder(_: object, __: object, path: Path | None) -> Path | None:
    """Found out now, and not in the morning."""
    if path and not path.exists() and not os.access(f"{path.parent}/", os.W_OK):
        raise click.BadParameter(f"{path.parent} is not a folder that can be written in")
    return path


def output_options[Command: Callable[..., object]](command: Command) -> Command:
    command = click.option(
        "--html",
        type=click.Path(dir_okay=False, writable=True, path_type=Path),
        callback=_in_a_writable_folder,
        help="Also write the report as one page, with a timeline.",
    )(command)
    return click.option(
        "--json", "as_json", is_flag=True, help="Print the report as one JSON object."
    )(command)


def bound_options[Command: Callable[..., object]](command: Command) -> Command:
    command = click.option(
        "--deadline",
        type=deadline,
        metavar="WHEN",
        help="Stop the run after a time such as 8h, or at one such as 07:30.",
    )(command)
    command = click.option(
        "--token-budget",
        type=tokens,
        metavar="N",
        help="Stop a task before it uses more tokens, such as 2M. 0 means no limit.",
    )(command)
    return click.option(
        "--jobs", type=click.IntRange(min=1), metavar="N", help="How many tasks run at once."
    )(command)
