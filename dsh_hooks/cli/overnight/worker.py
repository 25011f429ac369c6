"""One task, from wherever it stands to its end.

dsh's own log is the truth about a task's work. The journal only says in which session to look,
so it may lag behind without a step being done twice.
"""

import time
from collections.abc import Callable
from pathlib import Path
from uuid import uuid4

from attrs import frozen

from dsh_hooks.cli.overnight.check import FailedCheck, run_check
from dsh_hooks.cli.overnight.follower import Follower
from dsh_hooks.cli.overnight.sessions import Sessions
from dsh_hooks.dsh.peer import PeerError
from dsh_hooks.host.journal.runs import RunOptions, Task
from dsh_hooks.model.harness import Message
from dsh_hooks.model.secrets import redact
from dsh_hooks.model.text import printable

GO_ON = (
    "[dsh-hooks] The work was interrupted, and can now go on. Continue the task from where it "
    "stopped, and do not repeat finished steps. If a tool call was under way, its outcome is "
    "unknown: look at what it did before you run it again. Sub-agents and background jobs were "
    "stopped. If the task is already done, give your final answer again in full."
)
CHECK_FAILED = (
    "[dsh-hooks] The task is not done yet: its check, `{command}`, {verdict}. "
    "Find the cause and fix it, without weakening the check. Its output was:\n\n{output}"
)


class TaskFailed(Exception):
    """The message says why."""


@frozen
class Worker:
    """`changed(task, news)` is called whenever a task's progress should be saved."""

    sessions: Sessions
    follower: Follower
    options: RunOptions
    changed: Callable[[Task, str | None], None]

    async def work_on(self, task: Task) -> None:
        """If this is cancelled, the task stays under way and watched."""
        progress = task.progress
        progress.state, progress.cause = "working", None
        self.follower.watch(task)
        try:
            await self._open(task)
            if await self._until_checked(task):
                progress.state = "finished"
        except (TaskFailed, PeerError, OSError) as error:
            progress.state, progress.cause = "failed", printable(redact(str(error)), 2000)
        self.changed(task, "finished" if task.finished else "did not finish")

    async def close(self, task: Task) -> None:
        """Free all that dsh and the follower hold for a task that is over."""
        for session_id in [*task.progress.sessions, *filter(None, [task.progress.next_session])]:
            await self.sessions.close(session_id)
        self.follower.forget(task)

    async def _open(self, task: Task) -> None:
        """Open the session that has the task, and set the model to work unless it is done."""
        progress, plan = task.progress, task.plan
        if not Path(plan.cwd).is_dir():
            raise TaskFailed(f"its directory {plan.cwd} no longer exists")
        await self.sessions.settle(progress.sessions[-1])
        successor = progress.next_session
        if successor and await self.sessions.open(successor, plan):
            self.follower.succeed(progress.sessions[-1], successor)
            begun = True
        else:
            if successor:
                await self.sessions.close(successor)
            begun = await self.sessions.open(progress.sessions[-1], plan)
        if not begun and progress.has_begun:
            raise TaskFailed(
                f"dsh no longer has its session {progress.sessions[-1]}, "
                "and starting again would repeat its work"
            )
        if not progress.answered:
            await self._send(task, Message(GO_ON) if begun else Message(plan.prompt, str(uuid4())))

    async def _until_checked(self, task: Task) -> bool:
        progress, command = task.progress, task.plan.check
        rounds = 0
        while progress.answered or await self.follower.until_over(task):
            if command is None:
                return True
            progress.state, progress.answered = "checking", True
            self.changed(task, None)
            failed = await run_check(command, task.plan.cwd, self.options.check_timeout)
            if failed is None:
                return True
            progress.failed_checks.append((time.time(), _in_one_line(failed)))
            if rounds == self.options.check_rounds:
                raise TaskFailed(_in_one_line(failed))
            rounds += 1
            progress.state, progress.answered = "working", False
            self.changed(task, f"its check {failed.verdict}; the model is told")
            output = failed.output or "(nothing)"
            text = CHECK_FAILED.format(
                command=redact(command), verdict=failed.verdict, output=output
            )
            await self._send(task, Message(text))
        return False

    async def _send(self, task: Task, message: Message) -> None:
        self.follower.expect_turn(task)
        await self.sessions.send(task.progress.sessions[-1], message)


def _in_one_line(failed: FailedCheck) -> str:
    last_words = printable(failed.output[-300:])
    return f"its check {failed.verdict}" + (f": {last_words}" if last_words else "")
