"""Reading tasks from arguments, files, folders and batch files, all before any of them starts."""

import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any, BinaryIO

import click
from attrs import evolve

from dsh_hooks.host.journal.runs import TaskPlan
from dsh_hooks.model.secrets import redact
from dsh_hooks.model.text import printable
lazy from dsh_hooks.cli.overnight.yaml_text import parse_yaml

MEGABYTE = 1024 * 1024
MAX_TASK_BYTES = 32 * MEGABYTE
MAX_YAML_BYTES = 2 * MEGABYTE
MAX_TOTAL_CHARACTERS = 128 * MEGABYTE
MAX_TASKS = 10_000
KEYS = ("name", "prompt", "file", "cwd", "provider", "model", "check")
_NOT_A_TASK = re.compile(r"[.#].*|~\$.*|.*~|thumbs\.db|desktop\.ini", re.IGNORECASE)
"""What editors and file managers leave in a folder."""


def read_plans(
    arguments: Sequence[str], files: Sequence[Path], batches: Sequence[Path], defaults: TaskPlan
) -> list[TaskPlan]:
    """The tasks in that order. `defaults` has what a task does not say itself."""
    sources = [
        _from_arguments(arguments, defaults),
        *(_from_files(path, defaults) for path in files),
        *(_from_batch(path, defaults) for path in batches),
    ]
    plans: list[TaskPlan] = []
    characters = 0
    for plan in (plan for source in sources for plan in source):
        plans.append(plan)
        characters += len(plan.prompt)
        if len(plans) > MAX_TASKS or characters > MAX_TOTAL_CHARACTERS:
            limits = f"{MAX_TASKS:,} tasks and {MAX_TOTAL_CHARACTERS // MEGABYTE} MB of text"
            raise click.ClickException(f"a run takes at most {limits}")
    return plans


@contextmanager
def _blaming(place: object) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError) as error:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else error
        raise click.ClickException(printable(redact(f"{place}: {cause}"), 1000)) from None


def _from_arguments(arguments: Sequence[str], defaults: TaskPlan) -> Iterator[TaskPlan]:
    if arguments.count("-") > 1:
        raise click.ClickException("only one task can be read from stdin")
    for number, text in enumerate(arguments, 1):
        if text == "-":
            with _blaming("the task on stdin"):
                text = _read_text(sys.stdin.buffer, MAX_TASK_BYTES)
        elif _is_file(text):
            hint = f"task {number} is the name of a file; to run what it says, use --file {text}"
            raise click.UsageError(printable(hint, 1000))
        if not text.strip():
            raise click.ClickException(f"task {number} is empty")
        yield evolve(defaults, prompt=text)


def _from_files(path: Path, defaults: TaskPlan) -> Iterator[TaskPlan]:
    with _blaming(path):
        paths = _task_files(path) if path.is_dir() else [path]
    for each in paths:
        with _blaming(each):
            yield evolve(defaults, name=printable(each.stem, 100), prompt=_read_task(each))


def _task_files(folder: Path) -> list[Path]:
    def as_people_count(path: Path) -> list[str]:
        return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name.lower()), path.name]

    named = (each for each in folder.iterdir() if not _NOT_A_TASK.fullmatch(each.name))
    paths = sorted((each for each in named if not each.is_dir()), key=as_people_count)
    if not paths:
        raise ValueError("the folder has no task files")
    return paths


def _read_task(path: Path) -> str:
    with path.open("rb") as file:
        text = _read_text(file, MAX_TASK_BYTES).rstrip()
    if not text:
        raise ValueError("it is empty")
    return text


def _read_text(file: BinaryIO, limit: int) -> str:
    content = file.read(limit + 1)
    if len(content) > limit:
        raise ValueError(f"it is larger than {limit // MEGABYTE} MB")
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not UTF-8 text (byte {error.start}); save it as UTF-8") from None
    if "\0" in text:
        raise ValueError("it is not a text file")
    return re.sub("\r\n?", "\n", text)


def _is_file(text: str) -> bool:
    return os.path.isfile(text)  # noqa: PTH113 - Path.is_file raises for a long text.


def _from_batch(path: Path, defaults: TaskPlan) -> Iterator[TaskPlan]:
    with _blaming(path):
        entries = _parse(path)
        if not isinstance(entries, list) or not entries:
            raise ValueError("a batch is a list of one or more tasks, such as `- prompt: Do this`")
    numbers: dict[str, int] = {}
    for number, entry in enumerate(entries, 1):
        name = entry.get("name") if isinstance(entry, dict) else None
        with _blaming(f"{path}, entry {number}" + (f" ({name})" if isinstance(name, str) else "")):
            plan = _plan(_fields(entry), path.absolute().parent, defaults)
            if plan.name and numbers.setdefault(plan.name, number) != number:
                raise ValueError(f"entry {numbers[plan.name]} has the same name")
        yield plan


def _parse(path: Path) -> object:
    """Numbers stay as they are written, since a name may be 007 and a model 4.10."""
    is_json = path.suffix.lower() == ".json"
    with path.open("rb") as file:
        text = _read_text(file, MAX_TASK_BYTES if is_json else MAX_YAML_BYTES)
    try:
        if is_json:
            return json.loads(text, parse_int=str, parse_float=str, object_pairs_hook=_unique)
        return parse_yaml(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON: {error}") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _unique(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"a task has the key {key} twice")
        found[key] = value
    return found


def _fields(entry: object) -> dict[str, str]:
    """An entry's values that are not blank, under their proper keys."""
    if not isinstance(entry, dict):
        raise ValueError(f"a task is a mapping, with some of the keys {', '.join(KEYS)}")
    fields = _unique([(str(key).strip().lower(), value) for key, value in entry.items()])
    for key, value in fields.items():
        if key not in KEYS:
            close = get_close_matches(key, KEYS, n=1)
            hint = f"did you mean {close[0]}?" if close else f"choose from {', '.join(KEYS)}"
            raise ValueError(f"there is no key {key}; {hint}")
        if not isinstance(value, str | None):
            raise ValueError(f"{key} must be text; put it in quotes")
        if "\0" in (value or ""):
            raise ValueError(f"{key} holds a NUL character")
    return {key: value for key, value in fields.items() if value and value.strip()}


def _plan(fields: dict[str, str], folder: Path, defaults: TaskPlan) -> TaskPlan:
    def resolve(key: str) -> Path:
        return (folder / os.path.expanduser(fields[key].strip())).resolve()  # noqa: PTH111

    if ("prompt" in fields) == ("file" in fields):
        raise ValueError("give it either a prompt or a file")
    prompt = fields.get("prompt", "")
    if "file" in fields:
        try:
            prompt = _read_task(resolve("file"))
        except (ValueError, OSError) as error:
            cause = getattr(error, "strerror", error)
            raise ValueError(f"file {resolve('file')}: {cause}") from None
    elif _is_file(f"{folder}/{prompt.strip()}") or _is_file(prompt.strip()):
        raise ValueError("its prompt is the name of a file; to run what that says, use `file`")
    if "cwd" in fields and not resolve("cwd").is_dir():
        raise ValueError(f"cwd {resolve('cwd')} is not a directory")
    return TaskPlan(
        name=printable(fields.get("name", ""), 100),
        prompt=prompt,
        cwd=str(resolve("cwd")) if "cwd" in fields else defaults.cwd,
        provider=fields.get("provider", defaults.provider).strip(),
        model=fields.get("model", defaults.model).strip(),
        check=fields.get("check", defaults.check),
    )
