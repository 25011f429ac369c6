"""What happened in a run: its tasks' own progress, joined with what the hosts recorded."""

import time
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from attrs import Factory, define

from dsh_hooks.cli.overnight.words import count
from dsh_hooks.host.journal.history import History, Recovery, Usage
from dsh_hooks.host.journal.runs import Run, Task, secret_masker
from dsh_hooks.model.secrets import redact
from dsh_hooks.model.text import printable

type Interval = tuple[float, float]
TOKEN_KINDS = ("input", "cached", "output", "lost")
WAITS = ("retry", "continue", "hold")
KILLED = "the run was killed, or its machine went down"


@define
class TaskSummary:
    task: Task
    prompt: str
    """Without the environment's credentials."""
    outcome: str
    cause: str | None
    spans: list[Interval]
    waits: list[Interval] = Factory(list)
    """The parts of `spans` in which the task, or a sub-agent, was held or retrying."""
    tokens: dict[str, int] = Factory(lambda: dict.fromkeys(TOKEN_KINDS, 0))
    recoveries: list[Recovery] = Factory(list)
    advice: str | None = None

    @cached_property
    def title(self) -> str:
        return self.task.plan.name or printable(redact(self.prompt.lstrip()[:1000])[:60])

    @property
    def waiting(self) -> float:
        return _length(self.waits)

    @property
    def working(self) -> float:
        return max(0, _length(self.spans) - self.waiting)

    def events(self) -> list[tuple[float, str, str]]:
        """The time, kind and story of each recovery, failed check and restart, in order."""
        progress = self.task.progress
        return sorted(
            [
                *((each.at, each.kind, describe(each)) for each in self.recoveries),
                *((at, "check", text) for at, text in progress.failed_checks),
                *((at, "resumed", "resumed") for at in progress.restarts),
            ]
        )


@define
class Summary:
    run: Run
    under_way: bool
    tasks: list[TaskSummary]

    @property
    def seconds(self) -> float:
        """The time in which some task was under way."""
        return _length(_merged(each for task in self.tasks for each in task.spans))


def summarise(run: Run, history: History | None, *, under_way: bool) -> Summary:
    """Raises `JournalError`. Without `history` there are no tokens, waits or recoveries."""
    mask = secret_masker()
    tasks = [_own_part(task, mask(task.plan.prompt), under_way) for task in run.tasks]
    by_session = {session: each for each in tasks for session in each.task.progress.sessions}
    if history is not None:
        for usage in history.usage_of(by_session):
            _add_usage(by_session[usage.task], usage)
        for recovery in history.recoveries_of(by_session):
            if recovery.is_advice:
                by_session[recovery.task].advice = recovery.cause
            else:
                by_session[recovery.task].recoveries.append(recovery)
    for each in tasks:
        _add_waits(each)
    return Summary(run, under_way, tasks)


def _own_part(task: Task, prompt: str, under_way: bool) -> TaskSummary:
    progress = task.progress
    spans = [(start, end) for start, end in progress.spans]
    summary = TaskSummary(task, prompt, progress.state, progress.cause, spans)
    if progress.state == "queued":
        idle = "stopped" if progress.spans else "not started"
        summary.outcome = "queued" if under_way else idle
    elif progress.state in ("working", "checking") and summary.spans:
        if under_way:
            summary.spans[-1] = (summary.spans[-1][0], time.time())
        else:
            summary.outcome, summary.cause = "stopped", KILLED
    return summary


def _add_usage(summary: TaskSummary, usage: Usage) -> None:
    for kind in TOKEN_KINDS:
        summary.tokens[kind] += getattr(usage, kind)


def _add_waits(summary: TaskSummary) -> None:
    waits = [each for each in summary.recoveries if each.kind in WAITS]
    # A wait that nothing ended lasted until the end of the stretch of work that it began in.
    summary.waits = _merged(
        (each.at, min(each.ended_at or end, end))
        for each in waits
        for start, end in summary.spans
        if start <= each.at <= end
    )
    last = waits[-1] if waits else None
    if last and last.outcome is None and last.ended_at is None and summary.outcome == "working":
        summary.outcome, summary.cause = "waiting", _cause(last)
    elif last and last.outcome == "cut-off" and summary.cause == KILLED:
        summary.cause = f"{KILLED}; the last error was {_cause(last)}"
    summary.recoveries = [each for each in summary.recoveries if each.kind != "hold"]


def _merged(intervals: Iterable[Interval]) -> list[Interval]:
    merged: list[Interval] = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged


def _length(intervals: Sequence[Interval]) -> float:
    return sum(max(0, end - start) for start, end in intervals)


def _cause(recovery: Recovery) -> str:
    return ": ".join(filter(None, [recovery.code, recovery.cause]))


def describe(recovery: Recovery) -> str:
    """One line on what was done, how it came out, and why."""
    outcome = (recovery.outcome or "under way").replace("-", " ")
    match recovery.kind:
        case "retry" if not recovery.count:
            done = f"waiting to retry, {outcome}"
        case "retry":
            done = f"{count(recovery.count, 'retry', 'retries')}, {outcome}"
        case "migrated" if recovery.outcome == "done":
            in_place = recovery.successor_id == recovery.session_id
            done = "handed off in place" if in_place else "handed off to a new session"
        case "migrated":
            return f"handoff {outcome}"
        case "continue" | "hold":
            done = f"{recovery.kind} {outcome}"
        case "remedy":
            return recovery.cause
        case "stopped" | "cooldown":
            done = recovery.kind
    return f"{done}: {_cause(recovery)}"


def as_json(summary: Summary) -> dict[str, Any]:
    run = summary.run
    return {
        "ok": run.finished,
        "run": run.id,
        "underWay": summary.under_way,
        "beganAt": _milliseconds(run.began_at),
        "tasks": [_task_as_json(each) for each in summary.tasks],
    }


def _task_as_json(summary: TaskSummary) -> dict[str, Any]:
    task, plan, progress = summary.task, summary.task.plan, summary.task.progress
    return {
        "task": summary.prompt,
        "finished": task.finished,
        "answer": progress.answer if task.finished else progress.answer or None,
        "cause": summary.cause,
        "sessions": progress.sessions if progress.spans else [],
        "retries": progress.retries,
        "migrations": progress.migrations,
        "name": plan.name or None,
        "outcome": summary.outcome,
        "cwd": plan.cwd,
        "provider": plan.provider,
        "model": plan.model,
        "workingSeconds": round(summary.working, 3),
        "waitingSeconds": round(summary.waiting, 3),
        "tokens": summary.tokens,
        "recoveries": [recovery_as_json(each) for each in summary.recoveries],
        "advice": summary.advice,
        "failedChecks": [
            {"at": _milliseconds(at), "cause": cause} for at, cause in progress.failed_checks
        ],
        "resumedAt": [_milliseconds(at) for at in progress.restarts],
    }


def recovery_as_json(recovery: Recovery) -> dict[str, Any]:
    return {
        "at": _milliseconds(recovery.at),
        "kind": recovery.kind,
        "outcome": recovery.outcome,
        "cause": recovery.cause,
        "code": recovery.code,
        "count": recovery.count,
        "seconds": round(recovery.waited, 3),
        "sessionId": recovery.session_id or None,
        "successorId": recovery.successor_id,
        "remedy": recovery.remedy,
    }


def _milliseconds(moment: float) -> int:
    return round(moment * 1000)
