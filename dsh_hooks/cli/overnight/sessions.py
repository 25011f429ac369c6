"""The commands that `bridge/tasks.js` carries out for a run."""

import asyncio
from itertools import count
from typing import Any

from dsh_hooks.dsh.peer import Peer, PeerError
from dsh_hooks.host.journal.runs import TaskPlan
from dsh_hooks.model.harness import Message

OWNED_ELSEWHERE = "SessionAlreadyOwnedError"
OPEN_ATTEMPTS = 40
OPEN_PAUSE = 0.25


class Sessions:
    """Set `peer` once dsh is up. Methods raise `PeerError`; if dsh dies, they must be cancelled."""

    peer: Peer

    def __init__(self) -> None:
        self._numbers = count()
        self._replies: dict[int, asyncio.Future[Any]] = {}
        self.handlers = {"dsh-hooks.reply": self._reply}

    async def check_route(self, provider: str, model: str) -> None:
        await self._call("checkRoute", provider=provider, model=model)

    async def settle(self, session_id: str) -> None:
        await self._call("settle", sessionId=session_id)

    async def open(self, session_id: str, plan: TaskPlan) -> bool:
        """Load or create a session, and say whether it has been given its task before."""
        place = {"cwd": plan.cwd, "provider": plan.provider, "model": plan.model}
        # The dsh of a run that was just killed takes a moment to notice, and to let go.
        for _ in range(OPEN_ATTEMPTS):
            try:
                return bool(await self._call("open", sessionId=session_id, **place))
            except PeerError as error:
                if error.code != OWNED_ELSEWHERE:
                    raise
            await asyncio.sleep(OPEN_PAUSE)
        raise PeerError(f"another dsh has its session {session_id} open")

    async def send(self, session_id: str, message: Message) -> None:
        await self._call(
            "send", sessionId=session_id, message={"id": message.id, "text": message.text}
        )

    async def close(self, session_id: str) -> None:
        await self._call("close", sessionId=session_id)

    async def catch_up(self) -> None:
        """Wait while dsh still holds many closed sessions in memory."""
        await self._call("catchUp")

    async def recorded(self, successor_id: str) -> None:
        """Let a handoff go on, now that the journal has its successor's id."""
        await self._call("recorded", sessionId=successor_id)

    async def _call(self, name: str, **params: object) -> Any:
        number = next(self._numbers)
        reply = self._replies[number] = asyncio.get_running_loop().create_future()
        try:
            self.peer.notify("dsh-hooks.command", {"id": number, "name": name, "params": params})
            return await reply
        finally:
            del self._replies[number]

    def _reply(self, params: Any) -> None:
        reply = self._replies.get(params["id"])
        if reply is None or reply.done():
            return
        if error := params.get("error"):
            reply.set_exception(PeerError(error["message"], error.get("code")))
        else:
            reply.set_result(params["result"])
