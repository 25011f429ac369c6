"""Working through a run's tasks in one dsh, a few at a time, and starting dsh again if it dies."""

import asyncio
import math
import os
import time
from collections import deque
from collections.abc import Coroutine, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from dsh_hooks.builtin.token_budget import VARIABLE as BUDGET_VARIABLE
from dsh_hooks.cli.overnight.follower import DSH_DIED, MAX_CAUSE_LENGTH, Follower
from dsh_hooks.cli.overnight.progress import Show, progress
from dsh_hooks.cli.overnight.sessions import Sessions
from dsh_hooks.cli.overnight.worker import Worker
from dsh_hooks.dsh.harness import DEFAULT_PROVIDER
from dsh_hooks.dsh.peer import PeerError
from dsh_hooks.dsh.runtime import DshError, attachment, launch
from dsh_hooks.host.journal.runs import Run, RunRecorder, Task
from dsh_hooks.model.secrets import redact
from dsh_hooks.model.text import clip

SAVE_INTERVAL = 5
RESTART_PAUSE = 1
PERMISSION_VARIABLE = "DSH_PERMISSION_MODE"


class Runner:
    def __init__(self, run: Run, recorder: RunRecorder, home: Path) -> None:
        self.began = False
        """Whether dsh came up and accepted the tasks' models."""
        self._run = run
        self._recorder = recorder
        self._home = home
        self._follower = Follower()
        self._queue = deque(task for task in run.tasks if not task.finished)
        self._deaths = 0
        """How often dsh has died since a task last came to its end."""
        self._last_errors: dict[Task, str | None] = {}
        self._show: Show

    async def work(self) -> None:
        """Return when every task is over. Raises `DshError` if none could be started."""
        with progress(self._follower, self._run.tasks) as self._show:
            try:
                await _first_of(self._work_through_deaths(), self._keep_saving(), self._deadline())
            except asyncio.CancelledError:
                self._stop("interrupted")
                raise
            self._stop("the deadline passed")  # Otherwise, no task is left to stop.

    async def _deadline(self) -> None:
        """In short naps, because a timer stands still while the machine is suspended."""
        while (left := (self._run.options.deadline or math.inf) - time.time()) > 0:
            await asyncio.sleep(min(left, 1))

    async def _work_through_deaths(self) -> None:
        while self._queue:
            try:
                complaint = await self._work_in_one_dsh()
            except DshError as error:
                if not self.began:
                    raise
                complaint = str(error)
            cause = f"{DSH_DIED}: {complaint}" if complaint else DSH_DIED
            self._requeue(cause)
            self._deaths += 1
            if self._queue and self._deaths > self._run.options.restarts:
                self._stop(cause)
            elif self._queue:
                self._show("dsh exited, and is started again")
                await asyncio.sleep(RESTART_PAUSE * (self._deaths - 1))

    async def _work_in_one_dsh(self) -> str:
        """Return when the queue is done or dsh is gone, with dsh's last words."""
        options, sessions = self._run.options, Sessions()
        routes = {(task.plan.provider, task.plan.model): task for task in reversed(self._queue)}
        # Some profiles load dsh's own provider only if it is the one that dsh is started with.
        provider, model = min(routes, key=lambda route: route[0] != DEFAULT_PROVIDER)
        successors: asyncio.Queue[Any] = asyncio.Queue()
        handlers = {"dsh-hooks.successor": successors.put_nowait}
        async with launch(
            home=self._home,
            cwd=Path(options.cwd),
            patch=attachment(self._home),
            profile=options.profile,
            provider=provider,
            model=model,
            environment=self._environment(),
            bridge={"announce": True, "followed": True},
            handlers={**self._follower.handlers, **sessions.handlers, **handlers},
            on_stderr=self._show,
        ) as dsh:
            if not self._follower.attached:
                raise DshError(
                    f"dsh did not load dsh-hooks; try `dsh-hooks doctor`. {dsh.complaint}"
                )
            sessions.peer = dsh.peer
            try:
                await _first_of(
                    self._work_all(sessions, routes),
                    self._record(sessions, successors),
                    dsh.peer.closed.wait(),
                )
            finally:
                # Before dsh shuts down: that ends every wait, and with it the word of its cause.
                self._last_errors = {
                    task: self._follower.last_error(task) for task in self._under_way()
                }
        return dsh.complaint

    def _environment(self) -> dict[str, str]:
        options = self._run.options
        budget = None if options.token_budget is None else str(options.token_budget)
        chosen = {BUDGET_VARIABLE: budget, PERMISSION_VARIABLE: options.permission_mode}
        return {**os.environ, **{name: value for name, value in chosen.items() if value}}

    async def _work_all(self, sessions: Sessions, routes: dict[tuple[str, str], Task]) -> None:
        for route, task in routes.items():
            try:
                await sessions.check_route(*route)
            except PeerError as error:
                raise DshError(f"{task.label}: {error}") from None
        self.began = True
        for task in self._queue:
            if task.progress.cause or task.progress.state != "queued":
                task.progress.state, task.progress.cause = "queued", None
                self._recorder.save(task)
        worker = Worker(sessions, self._follower, self._run.options, self._changed)
        at_once = min(self._run.options.jobs, len(self._queue))
        takes_turns = at_once < len(self._queue)

        async def take_tasks() -> None:
            for task in _draining(self._queue):
                if task.progress.spans:
                    task.progress.restarts.append(time.time())
                task.progress.spans.append([time.time(), time.time()])
                task.progress.state = "working"
                self._changed(task, "started" if takes_turns else None)
                await worker.work_on(task)
                self._deaths = 0
                with suppress(PeerError):
                    await worker.close(task)
                if self._queue:
                    await sessions.catch_up()

        async with asyncio.TaskGroup() as group:
            for _ in range(at_once):
                group.create_task(take_tasks())

    async def _record(self, sessions: Sessions, successors: asyncio.Queue[Any]) -> None:
        """Put each successor's id on disk before the handoff may go on."""
        while ends := await successors.get():
            if task := self._follower.expect_successor(ends["sessionId"], ends["successorId"]):
                self._recorder.save(task)
                await asyncio.to_thread(self._recorder.flush)
            await sessions.recorded(ends["successorId"])

    def _changed(self, task: Task, news: str | None) -> None:
        task.progress.spans[-1][1] = time.time()
        self._recorder.save(task, urgent=True)
        # While tasks are still queued, the summary with its causes is far off.
        if news and task.progress.cause and self._queue:
            news = f"{news}: {task.progress.cause}"
        if news and (len(self._run.tasks) > 1 or task.progress.state == "working"):
            self._show(f"{task.label}: {news}")

    def _under_way(self) -> list[Task]:
        states = ("working", "checking")
        return [task for task in self._follower.watched if task.progress.state in states]

    async def _keep_saving(self) -> None:
        """So that a report of a run that is under way, or was killed, is at most seconds old."""
        while True:
            await asyncio.sleep(SAVE_INTERVAL)
            for task in self._under_way():
                self._changed(task, None)
            if await asyncio.to_thread(self._recorder.is_missing):
                self._recorder.save_all()

    def _requeue(self, cause: str) -> None:
        """Take the tasks that are under way from the follower, to the front of the queue."""
        for task in reversed(self._under_way()):
            error = self._last_errors.get(task)
            whole = f"{cause}; the last error was {error}" if error else cause
            task.progress.state = "stopped"
            task.progress.cause = clip(redact(whole), MAX_CAUSE_LENGTH)
            self._changed(task, None)
            self._queue.appendleft(task)
        for task in list(self._follower.watched):
            self._follower.forget(task)

    def _stop(self, cause: str) -> None:
        """End the run. Every task that is not over can be resumed."""
        self._requeue(cause)
        masked = clip(redact(cause), MAX_CAUSE_LENGTH)
        for task in self._queue:
            task.progress.cause = task.progress.cause or masked
            self._recorder.save(task)
        self._queue.clear()


def _draining(queue: deque[Task]) -> Iterator[Task]:
    while queue:
        yield queue.popleft()


async def _first_of(*work: Coroutine[Any, Any, object]) -> None:
    """Run the coroutines until one of them ends, then cancel the others."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for each in done:
            each.result()
    finally:
        for each in tasks:
            each.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
