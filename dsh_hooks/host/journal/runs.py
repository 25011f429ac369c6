"""Runs and their tasks: all that `resume` needs to go on, and `report` to say what happened."""

import json
import os
import re
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal
from uuid import uuid4

from attrs import Factory, asdict, define, evolve, frozen

from dsh_hooks.host.journal.database import Database, JournalError
from dsh_hooks.host.journal.presence import Presence
from dsh_hooks.host.journal.writer import Writer
from dsh_hooks.model.secrets import MASK, redact

MAX_RUNS = 200
MAX_RUN_BYTES = 128 * 1024 * 1024
# Finished and unfinished runs are bounded apart, so that short runs do not push out a night's.
_PRUNE_RUNS = """DELETE FROM runs WHERE id != ? AND id IN (SELECT id FROM (
    SELECT id, count() OVER newer AS runs, sum(size) OVER newer AS bytes FROM runs
    WINDOW newer AS (PARTITION BY finished ORDER BY began_at DESC)
) WHERE runs > ? OR bytes > ?)"""
_DELETE_ORPHANS = "DELETE FROM {} WHERE run NOT IN (SELECT id FROM runs)"
_SECRET_NAME = re.compile("\0secret:([^\0]+)\0")


@frozen
class TaskPlan:
    """What the user asked for."""

    name: str
    prompt: str
    cwd: str
    provider: str
    model: str
    check: str | None = None


@define
class TaskProgress:
    """How far a task has come."""

    sessions: list[str] = Factory(lambda: [f"session-{uuid4()}"])
    """The first one's id is chosen before dsh hears of it, so no kill can leave a stray one."""
    next_session: str | None = None
    """A successor that is being opened. Its own log says whether the task has reached it."""
    state: Literal["queued", "working", "checking", "finished", "failed", "stopped"] = "queued"
    answered: bool = False
    """The model has said that it is done, and only the check remains."""
    answer: str = ""
    cause: str | None = None
    spans: list[list[float]] = Factory(list)
    """When each stretch of work began and ended. One under way ends at its last sign of life."""
    tool_calls: int = 0
    retries: int = 0
    migrations: int = 0
    failed_checks: list[tuple[float, str]] = Factory(list)
    restarts: list[float] = Factory(list)
    """When the task was taken up again, after a stop or a crash."""

    @property
    def has_begun(self) -> bool:
        """dsh has stored the prompt, so it is never sent again.

        A first tool call is reported just before dsh stores the session, so it proves nothing.
        """
        return self.tool_calls > 1 or self.answered or bool(self.failed_checks)


@frozen(eq=False)
class Task:
    number: int
    plan: TaskPlan
    progress: TaskProgress = Factory(TaskProgress)

    @property
    def label(self) -> str:
        return f"task {self.number}" + (f" ({self.plan.name})" if self.plan.name else "")

    @property
    def finished(self) -> bool:
        return self.progress.state == "finished"


@define
class RunOptions:
    profile: str
    cwd: str
    jobs: int
    token_budget: int | None
    deadline: float | None
    check_rounds: int
    check_timeout: float
    restarts: int
    permission_mode: str | None = None
    relay: str | None = None
    """The host in `DEEPSEEK_BASE_URL`, if that was set."""


@define(eq=False)
class Run:
    options: RunOptions
    tasks: list[Task]
    id: str = Factory(lambda: f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")
    began_at: float = Factory(time.time)

    @property
    def finished(self) -> bool:
        return all(task.finished for task in self.tasks)


class Runs:
    """Reads the stored runs. Its methods raise `JournalError`."""

    def __init__(self, home: Path) -> None:
        self.database = Database(home)

    def ids(self, *, unfinished: bool = False) -> list[str]:
        """Newest first."""
        query = "SELECT id FROM runs WHERE finished <= ? ORDER BY began_at DESC"
        return [run_id for (run_id,) in self.database.read(query, [not unfinished])]

    def load(self, run_id: str) -> Run:
        """Credentials are still left out of its plans; see `with_secrets`."""
        rows = self.database.read(
            """SELECT began_at, options, number, plan, progress
            FROM tasks JOIN progress USING (run, number) JOIN runs ON id = run
            WHERE run = ? ORDER BY number""",
            [run_id],
        )
        try:
            tasks = [
                Task(number, TaskPlan(**json.loads(plan)), TaskProgress(**json.loads(progress)))
                for *_, number, plan, progress in rows
            ]
            return Run(RunOptions(**json.loads(rows[0][1])), tasks, run_id, rows[0][0])
        except IndexError, TypeError, ValueError:
            raise JournalError(f"run {run_id} is damaged in {self.database.path}") from None

    def presence(self, run_id: str) -> Presence:
        """Held by the one process that works on the run."""
        return Presence(self.database.folder / "runs", run_id)


class RunRecorder:
    """Keeps the journal up to date with a run. Trouble goes to `warn`, and stops nothing."""

    def __init__(self, runs: Runs, run: Run, warn: Callable[[JournalError], object]) -> None:
        self._run = run
        self._database = runs.database
        self._writer = Writer(runs.database, warn)
        self._hide = _secret_hider()
        self._plans_saved: dict[Task, tuple[bool, bool]] = {}
        """Whether each task had begun, and had finished, when its plan was last saved."""

    def save_all(self) -> None:
        self._plans_saved.clear()
        for task in self._run.tasks:
            self.save(task)
        self._save_run()

    def save(self, task: Task, *, urgent: bool = False) -> None:
        row = [self._run.id, task.number, json.dumps(asdict(task.progress))]
        self._writer.put(task, ("REPLACE INTO progress VALUES (?, ?, ?)", row), urgent=urgent)
        self._save_plan(task)

    def flush(self) -> bool:
        """Wait until all that was saved is on disk, and say whether it is."""
        return self._writer.flush()

    def is_missing(self) -> bool:
        """Whether the journal has lost the run, by being replaced or deleted."""
        query = "SELECT 1 FROM tasks WHERE run = ? LIMIT 1"
        try:
            return not self._database.read(query, [self._run.id])
        except JournalError:
            return True

    def discard(self) -> None:
        """For a run that never began."""
        self._writer.put("run", ("DELETE FROM runs WHERE id = ?", [self._run.id]))
        self._delete_orphans()
        self._writer.close()

    def close(self) -> bool:
        """Say whether the run can be resumed and reported from the journal."""
        self._save_run()
        self._writer.put("prune", (_PRUNE_RUNS, [self._run.id, MAX_RUNS, MAX_RUN_BYTES]))
        self._delete_orphans()
        self.flush()
        if self.is_missing():
            self.save_all()
        self._remove_old_locks()
        return self._writer.close()

    def _save_plan(self, task: Task) -> None:
        """Once a text will not be used again, a wrong guess at a key in it does no harm."""
        stage = task.progress.has_begun, task.finished
        if self._plans_saved.get(task) == stage:
            return
        self._plans_saved[task] = stage
        plan = _change_texts(task.plan, redact if task.finished else self._hide)
        if task.progress.has_begun:
            plan = evolve(plan, prompt=redact(task.plan.prompt))
        row = [self._run.id, task.number, json.dumps(asdict(plan))]
        self._writer.put(("plan", task), ("REPLACE INTO tasks VALUES (?, ?, ?)", row))

    def _save_run(self) -> None:
        run = self._run
        size = sum(len(task.plan.prompt) + len(task.progress.answer) for task in run.tasks)
        row = [run.id, run.began_at, run.finished, size, json.dumps(asdict(run.options))]
        self._writer.put("run", ("REPLACE INTO runs VALUES (?, ?, ?, ?, ?)", row))

    def _delete_orphans(self) -> None:
        for table in ("tasks", "progress"):
            self._writer.put(table, (_DELETE_ORPHANS.format(table), []))

    def _remove_old_locks(self) -> None:
        """Those of runs that the journal no longer has, and of hosts that were killed."""
        with suppress(JournalError, OSError):
            kept = {run_id for (run_id,) in self._database.read("SELECT id FROM runs")}
            for path in self._database.folder.glob("*/*.lock"):
                presence = Presence(path.parent, path.stem)
                if path.stem not in kept and not presence.is_alive():
                    presence.remove()


def _change_texts(plan: TaskPlan, change: Callable[[str], str]) -> TaskPlan:
    return evolve(plan, prompt=change(plan.prompt), check=plan.check and change(plan.check))


def _secret_hider() -> Callable[[str], str]:
    """Gives a function that puts the name of its variable in place of each credential."""
    values = {name: value.strip() for name, value in os.environ.items()}
    hidden = {name: value for name, value in values.items() if redact(value, guess=False) == MASK}

    def hide(text: str) -> str:
        for name, value in hidden.items():
            text = text.replace(value, f"\0secret:{name}\0")
        return text

    return hide


def with_secrets(plan: TaskPlan) -> TaskPlan:
    """A stored plan as the user gave it. Raises `KeyError` for a variable that is not set."""
    return _change_texts(
        plan, lambda text: _SECRET_NAME.sub(lambda found: os.environ[found[1]].strip(), text)
    )


def secret_masker() -> Callable[[str], str]:
    """Gives a function that makes a prompt fit to show, whether or not it was stored."""
    hide = _secret_hider()
    return lambda text: _SECRET_NAME.sub(MASK, hide(text))
