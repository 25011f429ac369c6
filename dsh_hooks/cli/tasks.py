"""Running tasks in one dsh, and following each through retries and migrations."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from typing import Any
from uuid import uuid4

from attrs import Factory, define

from dsh_hooks.dsh.peer import Handler, PeerError
from dsh_hooks.dsh.runtime import Dsh
from dsh_hooks.model.secrets import redact
from dsh_hooks.model.wire import converter
from dsh_hooks.signals import Waiting

Params = Mapping[str, Any]
_ENDINGS = {
    "max-tokens": "the answer was cut off at the model's output limit",
    "aborted": "the turn was cancelled",
    "blocked": "a dsh plugin blocked the turn",
}
_KEY_CODES = ("AUTH", "MISSING_CREDENTIAL", "INVALID_CREDENTIAL")


@define(eq=False)
class Task:
    text: str
    sessions: list[str] = Factory(lambda: [f"session-{uuid4()}"])
    over: bool = False
    finished: bool = False
    answer: str = ""
    cause: str | None = None
    tool_calls: int = 0
    retries: int = 0
    migrations: int = 0


@define
class _Session:
    """What dsh has reported of one session."""

    task: Task | None = None
    answer: str = ""
    ending: Params = Factory(dict)
    gave_up: str | None = None
    unmet_goal: str | None = None
    tool_calls: int = 0
    settled: asyncio.Event = Factory(asyncio.Event)
    successor: str | None = None


class Follower:
    """Pass `handlers` to `launch`, then `await run(dsh)`."""

    def __init__(self, texts: list[str]) -> None:
        self.tasks = [Task(text) for text in texts]
        self.waits: dict[str, Waiting] = {}
        self._attached = False
        self._sessions: defaultdict[str, _Session] = defaultdict(_Session)
        for task in self.tasks:
            self._sessions[task.sessions[0]].task = task
        self.handlers: dict[str, Handler] = {
            "session.event": self._event,
            "subagent.started": lambda at: self._join(at["parentSessionId"], at["childSessionId"]),
            "dsh-hooks.attached": self._attach,
            "dsh-hooks.signal": self._signal,
            "dsh-hooks.settled": self._settled,
        }

    def task_of(self, session_id: str) -> Task | None:
        return self._sessions[session_id].task if session_id in self._sessions else None

    async def run(self, dsh: Dsh) -> None:
        following: asyncio.Future[Any] = asyncio.gather(
            *(self._follow(dsh, task) for task in self.tasks)
        )
        died = asyncio.ensure_future(dsh.peer.closed.wait())
        try:
            await asyncio.wait([following, died], return_when=asyncio.FIRST_COMPLETED)
        finally:
            following.cancel()
            died.cancel()
            await asyncio.gather(following, return_exceptions=True)
        for task in self.tasks:
            if not task.over:
                task.over, task.cause = True, "dsh exited before the task was finished"

    async def _follow(self, dsh: Dsh, task: Task) -> None:
        session = self._sessions[task.sessions[0]]
        try:
            await dsh.prompt(task.sessions[0], task.text)
            if not self._attached:
                await dsh.peer.call("session/wait", {"sessionId": task.sessions[0]})
                session.settled.set()
        except PeerError as error:
            task.over, task.cause = True, redact(str(error))
            return
        while await session.settled.wait() and session.successor:
            self._succeed(task.sessions[-1], session.successor)
            session = self._sessions[session.successor]
        task.over = True
        if session.ending.get("kind") == "completed":
            task.answer, task.cause = session.answer, session.unmet_goal
            task.finished = task.cause is None
        else:
            task.cause = redact(session.gave_up or _cause(session.ending))
            if session.ending.get("error", {}).get("code") in _KEY_CODES:
                task.cause += " (check DEEPSEEK_API_KEY, or the key that this provider uses)"

    def _attach(self, _: Params) -> None:
        self._attached = True

    def _join(self, known_id: str, session_id: str) -> Task | None:
        task, session = self._sessions[known_id].task, self._sessions[session_id]
        if task is not None and session.task is None:
            session.task = task
            task.tool_calls += session.tool_calls
        return task

    def _succeed(self, session_id: str, successor_id: str) -> None:
        task = self._join(session_id, successor_id)
        if task is not None and successor_id not in task.sessions:
            task.sessions.append(successor_id)
            task.migrations += 1

    def _event(self, params: Params) -> None:
        session, data = self._sessions[params["sessionId"]], params["event"]["data"]
        match params["event"]["type"]:
            case "turn/start":
                session.answer, session.gave_up = "", None
            case "turn/end":
                session.ending = data["reason"] or {}
            case "assistant/message":
                blocks = data["message"]["content"]
                text = "".join(block["text"] for block in blocks if block["type"] == "text")
                session.answer = text or session.answer
            case "tool/call":
                session.tool_calls += 1
                if session.task:
                    session.task.tool_calls += 1
            case "llm/retry" if session.task:
                session.task.retries += 1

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
                self._succeed(session_id, event["successorId"])
            case "Migrated" if task := self.task_of(session_id):
                task.migrations += 1

    def _settled(self, params: Params) -> None:
        session = self._sessions[params["sessionId"]]
        session.successor = params["successorId"]
        if (goal := params.get("goal")) and goal["phase"] != "complete":
            reason = goal.get("blockedReason", {}).get("message", "dsh stopped working on it")
            session.unmet_goal = redact(f"its goal was not reached: {reason}")
        session.settled.set()


def _cause(ending: Params) -> str:
    if error := ending.get("error"):
        return f"{error['code']}: {error['message']}"
    return _ENDINGS.get(ending.get("kind", ""), "the turn did not finish")
