"""Tasks, batches and option values as people write them."""

import json
import time
from datetime import datetime

import click
import pytest

from dsh_hooks.cli.overnight import batch, options
from dsh_hooks.host.journal.runs import TaskPlan

DEFAULTS = TaskPlan("", "", "/default", "official", "flash", "make test")


def read(folder, text, name="night.yaml", encoding="utf-8"):
    (folder / name).write_bytes(text.encode(encoding))
    return batch.read_plans([], [], [folder / name], DEFAULTS)


def test_paths_start_at_the_batch_file_and_options_fill_the_gaps(tmp_path):
    (tmp_path / "api").mkdir()
    (tmp_path / "task.md").write_text("From a file.")
    text = """
- &first {name: 007, file: task.md, cwd: api, provider: relay, model: 4.10, check: true}
- {<<: *first, name: no}
- Prompt: Fix it  # a comment
  check:
"""
    first = TaskPlan("007", "From a file.", str(tmp_path / "api"), "relay", "4.10", "true")
    plans = read(tmp_path, text)
    assert plans[0] == first
    assert (plans[1].name, plans[1].cwd) == ("no", first.cwd)
    assert plans[2] == TaskPlan("", "Fix it", "/default", "official", "flash", "make test")


@pytest.mark.parametrize("name", ["night.yaml", "night.JSON"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_encoding_and_line_ends_make_no_difference(tmp_path, name, encoding):
    text = json.dumps([{"name": "修复", "prompt": "one\ntwo 😀"}], indent=2).replace("\n", "\r\n")
    (plan,) = read(tmp_path, text, name, encoding)
    assert (plan.name, plan.prompt) == ("修复", "one\ntwo 😀")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "a batch is a list"),
        ("tasks: [{prompt: a}]", "a batch is a list"),
        ("- Just words", "entry 1: a task is a mapping"),
        ("- prompt: a\n- {name: two, promt: b}", r"entry 2 \(two\): .*did you mean prompt"),
        ("- {name: a}", "either a prompt or a file"),
        ("- {prompt: a, file: b}", "either a prompt or a file"),
        ("- {file: missing.md}", "missing.md: No such file"),
        ("- {prompt: a, cwd: nowhere}", "nowhere is not a directory"),
        ("- {prompt: [a, b]}", "prompt must be text"),
        ("- {prompt: night.yaml}", "use `file`"),
        ("- {name: a, prompt: x}\n- {name: a, prompt: y}", "entry 1 has the same name"),
        ("- prompt: a\n  prompt: b", "line 2: found duplicate key"),
        ("- {prompt: a, Prompt: b}", "the key prompt twice"),
        ("- prompt: Fix bug #12", "line 1: YAML takes #12 for a comment"),
        ("- prompt: a\n  check: ! grep TODO", "line 2: YAML takes ! for a tag"),
        ("- prompt: a\n---\n- prompt: b", "line 2"),
        ("- prompt: !!python/name:os.getcwd", "line 1"),
        pytest.param("- " * 5000, "nested too deeply", id="deep"),
    ],
)
def test_a_fault_in_a_batch_is_named(tmp_path, text, message):
    with pytest.raises(click.ClickException, match=message):
        read(tmp_path, text)


def test_a_folder_gives_its_files_as_people_count_them(tmp_path):
    for name in ("10.md", "2.md", ".DS_Store", "2.md~", "Thumbs.db"):
        (tmp_path / name).write_bytes(f"\ufeffTask\r\n{name}".encode())
    (tmp_path / "below").mkdir()
    plans = batch.read_plans(["First."], [tmp_path], [], DEFAULTS)
    expected = [("", "First."), ("2", "Task\n2.md"), ("10", "Task\n10.md")]
    assert [(plan.name, plan.prompt) for plan in plans] == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b" \n", "it is empty"),
        ("任务".encode("gbk"), "not UTF-8"),
        (b"PK\3\4\0\0", "not a text file"),
    ],
)
def test_a_file_that_holds_no_task_is_named(tmp_path, content, message):
    (tmp_path / "task.md").write_bytes(content)
    with pytest.raises(click.ClickException, match=f"task.md: .*{message}"):
        batch.read_plans([], [tmp_path], [], DEFAULTS)


def test_the_name_of_a_file_is_not_sent_as_a_task():
    with pytest.raises(click.UsageError, match="use --file"):
        batch.read_plans(["x" * 5000, __file__], [], [], DEFAULTS)


@pytest.mark.parametrize(
    ("text", "tokens"), [("0", 0), ("2,000", 2000), ("500K", 500_000), ("1.5m", 1_500_000)]
)
def test_tokens(text, tokens):
    assert options.tokens(text) == tokens


@pytest.mark.parametrize("text", ["1.000", "1,5M", "-1", "many"])
def test_tokens_that_could_be_misread_are_refused(text):
    with pytest.raises(ValueError, match="such as"):
        options.tokens(text)


def test_a_deadline_is_a_length_of_time_or_the_next_such_time_of_day():
    assert options.deadline("1h30m") == pytest.approx(time.time() + 5400, abs=60)
    for text, expected in [("07:30", (7, 30)), ("7 PM", (19, 0)), ("0:05", (0, 5))]:
        began, moment = time.time(), options.deadline(text)
        assert datetime.fromtimestamp(moment).timetuple()[3:5] == expected
        assert began < moment <= time.time() + 25 * 3600
    for text in ("8", "25:00", "0s"):
        with pytest.raises(ValueError, match="such as"):
            options.deadline(text)
