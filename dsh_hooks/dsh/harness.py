"""The `Harness` protocol, as commands to the bridge."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

from attrs import evolve

from dsh_hooks.dsh.abilities import MissingAbilities
from dsh_hooks.dsh.accounts import Accounts
from dsh_hooks.dsh.history import USER_SOURCES, HistoryReader, queued_message
from dsh_hooks.dsh.peer import Peer, PeerError
from dsh_hooks.host.tasks import Tasks
from dsh_hooks.model.decisions import Retry
from dsh_hooks.model.experiments import EXPERIMENT_MARK, NOTICES, PADDING, Item, Mend, Variant
from dsh_hooks.model.harness import (
    Entry,
    HarnessError,
    Message,
    RequestFailed,
    SessionState,
    UnknownSession,
)
from dsh_hooks.model.secrets import redact
from dsh_hooks.model.text import chinese
from dsh_hooks.model.values import Failure, Request, RequestConfig, Session
from dsh_hooks.model.wire import camel_case, converter

DEFAULT_PROVIDER = "deepseek-official"
ITEM_KINDS = {"assistant": "assistant", "tool": "result"}


class DshHarness:
    tasks: Tasks
    """The host's, once there is one."""

    def __init__(self, peer: Peer) -> None:
        self.accounts = Accounts(DEFAULT_PROVIDER)
        self._peer = peer
        self._missing = MissingAbilities()
        self._readers = count(1)
        self._sessions: dict[str, tuple[Mapping[str, Any], Session]] = {}

    def session(self, facts: Mapping[str, Any]) -> Session:
        """What the bridge's facts about a session come to."""
        known = self._sessions.get(facts["id"])
        if known is None or known[0] != facts:
            subagent = facts.get("origin") == "subagent"
            interactive = facts["hasPage"] and not subagent
            session = Session(
                facts["id"],
                # The page and our own commands can follow a task to another session. Others cannot.
                awaited=subagent or not (interactive or facts["followed"]),
                subagent=subagent,
                interactive=interactive,
                # A fork has a parent too, but is a task of its own.
                parent=facts.get("parentSession") if subagent else None,
            )
            known = self._sessions[session.id] = facts, self.tasks.identify(session)
        return known[1]

    def forget(self, session_id: str) -> None:
        self._sessions.pop(session_id, None)

    async def command(self, name: str, **arguments: object) -> Any:
        params = {camel_case(key): converter.unstructure(each) for key, each in arguments.items()}
        try:
            return await self._peer.call(name, params)
        except PeerError as error:
            if error.code == "UNSUPPORTED":
                raise self._missing.error(str(error)) from None
            kind = UnknownSession if error.code == "UNKNOWN_SESSION" else HarnessError
            raise kind(str(error)) from None

    def account(self, provider: str) -> str:
        return self.accounts.label(provider)

    async def inspect(self, session_id: str) -> SessionState:
        state = await self.command("inspect", session_id=session_id)
        return evolve(
            converter.structure(state, SessionState),
            session=self.session(state["session"]),
            queued=tuple(map(queued_message, state["queued"])),
        )

    async def history(
        self, session_id: str, ends: int | None = None
    ) -> AsyncIterator[Sequence[Entry]]:
        reader, more, log = next(self._readers), True, HistoryReader()
        read = partial(
            self.command, "readHistory", session_id=session_id, reader_id=reader, ends=ends
        )
        reading = asyncio.create_task(read())
        try:
            while more:
                page = await reading
                if more := page["more"]:
                    # Asked for now, so that dsh prepares the next page while this one is read.
                    reading = asyncio.create_task(read())
                    await asyncio.sleep(0)
                yield log.entries(page)
        finally:
            reading.cancel()
            await asyncio.gather(reading, return_exceptions=True)
            with suppress(HarnessError):
                await self.command("closeHistory", reader_id=reader)

    async def shown_results(self, session_id: str) -> Mapping[int, int]:
        return dict(await self.command("shownResults", session_id=session_id))

    async def rewrite_results(self, session_id: str, texts: Mapping[int, str]) -> None:
        await self.command("rewriteResults", session_id=session_id, texts=list(texts.items()))

    async def send(self, session_id: str, message: Message) -> None:
        await self.command("send", session_id=session_id, message=message)

    async def tell(self, session_id: str, message: Message) -> None:
        await self.command("tell", session_id=session_id, message=message)

    async def cancel(self, session_id: str) -> None:
        await self.command("cancel", session_id=session_id)

    async def wait_idle(self, session_id: str) -> None:
        await self.command("waitIdle", session_id=session_id)

    async def suspend(self, session_id: str) -> None:
        await self.command("suspend", session_id=session_id)

    async def release(self, session_id: str) -> None:
        await self.command("release", session_id=session_id)

    async def create_successor(self, session_id: str, successor_id: str) -> None:
        self.tasks.join(successor_id, session_id)
        await self.command("createSuccessor", session_id=session_id, successor_id=successor_id)

    async def hand_over(
        self,
        session_id: str,
        successor_id: str,
        message: Message,
        drop: Sequence[str],
        stopped: bool = False,
    ) -> None:
        ends = {"session_id": session_id, "successor_id": successor_id}
        await self.command("handOver", **ends, message=message, drop=drop, stopped=stopped)

    async def discard_queued(self, session_id: str, ids: Sequence[str]) -> None:
        await self.command("discardQueued", session_id=session_id, ids=ids)

    async def replace_history(self, session_id: str, message: Message) -> None:
        await self.command("replaceHistory", session_id=session_id, message=message)

    async def note(self, session_id: str, text: str) -> None:
        await self.command(
            "note", session_id=session_id, text=redact(text), zh=chinese(redact(text))
        )

    async def complete(
        self,
        session_id: str,
        prompt: str,
        max_tokens: int,
        purpose: str,
        config: RequestConfig | None = None,
    ) -> str:
        answer = await self.command(
            "complete",
            session_id=session_id,
            prompt=prompt,
            max_tokens=max_tokens,
            purpose=purpose,
            config=config,
        )
        if answer["failure"]:
            raise RequestFailed(converter.structure(answer["failure"], Failure))
        return str(answer["text"])

    async def request_items(self, session_id: str) -> Sequence[Item]:
        messages = await self.command("requestItems", session_id=session_id)
        for message in messages:
            own = message["role"] == "user" and message.get("source") in USER_SOURCES
            message["kind"] = "user" if own else ITEM_KINDS.get(message["role"], "other")
        # The system prompt may have no id, and is never mended.
        return converter.structure([each for each in messages if "id" in each], list[Item])

    async def experiment(self, session_id: str, variant: Variant) -> None:
        words = {"notices": NOTICES, "padding": PADDING, "mark": EXPERIMENT_MARK}
        failure = await self.command("experiment", session_id=session_id, variant=variant, **words)
        if failure is not None:
            raise RequestFailed(converter.structure(failure, Failure))

    async def mend(self, session_id: str, mends: Mapping[str, Sequence[Mend]]) -> None:
        await self.command("mend", session_id=session_id, mends=mends, notices=NOTICES)

    async def reconcile_workspaces(self) -> int:
        return int(await self.command("reconcileWorkspaces"))

    async def recover(self, request: Request) -> bool:
        return bool(await self.command("recover", request_id=request.id))

    async def log_retry(self, request: Request, failure: Failure, retry: Retry) -> None:
        await self.command("logRetry", request_id=request.id, failure=failure, retry=retry)
