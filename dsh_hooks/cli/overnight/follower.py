"""Following tasks through what dsh reports: turns, retries, sub-agents and migrations."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from attrs import Factory, define

from dsh_hooks.dsh.peer import Handler, PeerError
from dsh_hooks.dsh.runtime import Dsh
from dsh_hooks.host.host import REFUSED_CODE
from dsh_hooks.host.journal.runs import Task, TaskPlan, TaskProgress
from dsh_hooks.model.secrets import redact
from dsh_hooks.model.text import clip
from dsh_hooks.model.wire import converter
from dsh_hooks.signals import Waiting

Params = Mapping[str, Any]
MAX_CAUSE_LENGTH = 2000
DSH_DIED = "dsh exited before the task was finished"
_ENDINGS = {
    "max-tokens": "the answer was cut off at the model's output limit",
    "aborted": "the turn was cancelled",
    "blocked": "a dsh plugin blocked the turn",
}
_KEY_CODES = ("AUTH", "MISSING_CREDENTIAL", "INVALID_CREDENTIAL")


@define
class _Session:
    """What dsh has reported of one session's latest turn."""

    task: Task | None = None
    answer: str = ""
    ending: Params = Factory(dict)
    gave_up: str | None = None
    unmet_goal: str | None = None
    last_error: str | None = None
    """Why its latest request failed, until one passes."""
    tool_calls: int = 0
    settled: asyncio.Event = Factory(asyncio.Event)
    successor: str | None = None


class Follower:
    """Pass `handlers` to `launch`. It updates the progress of each task that it watches."""

    def __init__(self) -> None:
        self.attached = False
        """Whether the bridge has loaded in this dsh."""
        self.waits: dict[str, Waiting] = {}
        self.watched: dict[Task, set[str]] = {}
        """Each task under way, with its sessions and sub-agents."""
        self._sessions: defaultdict[str, _Session] = defaultdict(_Session)
        self.handlers: dict[str, Handler] = {
            "session.event": self._event,
            "subagent.started": lambda at: self._join(at["parentSessionId"], at["childSessionId"]),
            "dsh-hooks.attached": self._attach,
            "dsh-hooks.signal": self._signal,
            "dsh-hooks.settled": self._settled,
        }

    async def run(self, dsh: Dsh, text: str) -> TaskProgress:
        """Do one task through dsh's own SDK, which also works where the bridge is not loaded."""
        task = Task(1, TaskPlan("", text, "", "", ""))
        (session_id,) = task.progress.sessions
        self.watch(task)
        ended = asyncio.ensure_future(self.until_over(task))
        died = asyncio.ensure_future(dsh.peer.closed.wait())
        try:
            await dsh.prompt(session_id, text)
            if not self.attached:
                await dsh.peer.call("session/wait", {"sessionId": session_id})
                self._sessions[session_id].settled.set()
            await asyncio.wait([ended, died], return_when=asyncio.FIRST_COMPLETED)
            if not ended.done():
                raise PeerError(DSH_DIED)
            if ended.result():
                task.progress.state = "finished"
        except PeerError as error:
            task.progress.state, task.progress.cause = "failed", redact(str(error))
        finally:
            ended.cancel()
            died.cancel()
            self.forget(task)
        return task.progress

    def watch(self, task: Task) -> None:
        self.watched[task] = {task.progress.sessions[-1]}
        self._sessions[task.progress.sessions[-1]] = _Session(task)

    def forget(self, task: Task) -> None:
        for session_id in self.watched.pop(task, ()):
            self._sessions.pop(session_id, None)
            self.waits.pop(session_id, None)

    def task_of(self, session_id: str) -> Task | None:
        return self._sessions[session_id].task if session_id in self._sessions else None

    def last_error(self, task: Task) -> str | None:
        """What the task is stuck on, if anything. Its own session counts before a sub-agent."""
        ids = [task.progress.sessions[-1], *(self.watched[task] - {*task.progress.sessions})]
        errors = [self._sessions[each].last_error for each in ids]
        holds = [self.waits[each].cause for each in ids if each in self.waits]
        return next(filter(None, errors + holds), None)

    def expect_turn(self, task: Task) -> None:
        """Call it before sending a message, so that no earlier turn's end is taken for its own."""
        session = self._sessions[task.progress.sessions[-1]]
        session.ending = {}
        session.settled.clear()

    async def until_over(self, task: Task) -> bool:
        """Wait until nothing more will happen by itself, and say whether the model is done.

        If it is not, the task's state and cause say why.
        """
        progress = task.progress
        session_id = progress.sessions[-1]
        while await (session := self._sessions[session_id]).settled.wait() and session.successor:
            self.succeed(session_id, session.successor)
            session_id = session.successor
        error = session.ending.get("error") or {}
        completed = session.ending.get("kind") == "completed" and not session.gave_up
        progress.answer = redact(session.answer, guess=False) if completed else ""
        cause = session.unmet_goal if completed else session.gave_up or _cause(session.ending)
        if cause is None:
            return True
        progress.state = "stopped" if error.get("code") == REFUSED_CODE else "failed"
        progress.cause = clip(redact(cause), MAX_CAUSE_LENGTH)
        if error.get("code") in _KEY_CODES:
            progress.cause += " (check DEEPSEEK_API_KEY, or the key that this provider uses)"
        return False

    def succeed(self, session_id: str, successor_id: str) -> None:
        """Note that the task of a session has reached its successor."""
        task = self._join(session_id, successor_id)
        if task is not None and successor_id not in task.progress.sessions:
            task.progress.sessions.append(successor_id)
            task.progress.migrations += 1
            if task.progress.next_session == successor_id:
                task.progress.next_session = None

    def expect_successor(self, session_id: str, successor_id: str) -> Task | None:
        """Note that a session is about to be handed off, and give its task."""
        task = self._join(session_id, successor_id)
        if task is not None:
            # It may itself be a successor of whose start no word has come yet.
            self.succeed(task.progress.sessions[-1], session_id)
            task.progress.next_session = successor_id
        return task

    def _attach(self, _: Params) -> None:
        self.attached = True

    def _join(self, known_id: str, session_id: str) -> Task | None:
        task = self.task_of(known_id)
        if task is not None and (session := self._sessions[session_id]).task is None:
            session.task = task
            task.progress.tool_calls += session.tool_calls
            self.watched[task].add(session_id)
        return task

    def _event(self, params: Params) -> None:
        session, data = self._sessions[params["sessionId"]], params["event"]["data"]
        match params["event"]["type"]:
            case "turn/start":
                session.answer, session.gave_up, session.ending = "", None, {}
            case "turn/end":
                session.ending = data["reason"] or {}
                if "error" in session.ending:
                    session.last_error = _cause(session.ending)
            case "assistant/message":
                blocks = data["message"]["content"]
                text = "".join(block["text"] for block in blocks if block["type"] == "text")
                session.answer, session.last_error = text or session.answer, None
            case "tool/call":
                session.tool_calls += 1
                if session.task:
                    session.task.progress.tool_calls += 1
            case "llm/retry":
                session.last_error = _cause({"error": data["failure"]})
                if session.task:
                    session.task.progress.retries += 1

    def _signal(self, params: Params) -> None:
        event = params["event"]
        session_id = event.get("sessionId")
        match params["kind"]:
            case "Waiting":
                self.waits[session_id] = converter.structure(event, Waiting)
            case "Resumed":
                self.waits.pop(session_id, None)
            case "GaveUp":
                self._sessions[session_id].gave_up = event["reason"]
            case "Migrated" if event["successorId"] != session_id:
                self.succeed(session_id, event["successorId"])
            case "Migrated" if task := self.task_of(session_id):
                task.progress.migrations += 1

    def _settled(self, params: Params) -> None:
        session = self._sessions[params["sessionId"]]
        session.successor, session.unmet_goal = params["successorId"], None
        if (goal := params.get("goal")) and goal["phase"] != "complete":
            reason = goal.get("blockedReason", {}).get("message", "dsh stopped working on it")
            session.unmet_goal = f"its goal was not reached: {reason}"
        session.settled.set()


def _cause(ending: Params) -> str:
    if error := ending.get("error"):
        return f"{error['code']}: {error['message']}"
    return _ENDINGS.get(ending.get("kind", ""), "the turn did not finish")
