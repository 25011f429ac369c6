"""A `Harness` for agents that run in this process: sessions, queues and turns, but no model."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from itertools import count
from uuid import uuid4

from attrs import evolve

from dsh_hooks.host.host import Host
from dsh_hooks.local.experiments import items_of, prompt_for
from dsh_hooks.local.session import LocalSession
from dsh_hooks.model.decisions import Retry
from dsh_hooks.model.experiments import Item, Mend, Variant
from dsh_hooks.model.harness import (
    WITHHELD,
    Entry,
    HarnessError,
    Message,
    RequestFailed,
    SessionState,
    UnknownSession,
)
from dsh_hooks.model.values import (
    Failure,
    Outcome,
    Prompt,
    Request,
    RequestConfig,
    SessionEvent,
    TurnEnd,
)

PAGE_SIZE = 2000
DEFAULT_MAX_TOKENS = 2048


class LocalHarness(ABC):
    """Subclass it with `run_turn` and `complete`, and set `host` before the first message."""

    host: Host
    rewrites_results = False
    """Set it if `run_turn` builds each request from `LocalSession.shown`."""

    def __init__(self) -> None:
        self.sessions: dict[str, LocalSession] = {}
        self._prefix = uuid4().hex[:8]
        self._request_numbers = count(1)

    @abstractmethod
    async def run_turn(self, local: LocalSession) -> str | None:
        """Answer the last entry, and add what happens to `entries`. Raises `RequestFailed`.

        Return the kind of the turn's end, such as `max-tokens`, unless it is `completed`.
        """

    @abstractmethod
    async def complete(
        self,
        session_id: str,
        prompt: str,
        max_tokens: int,
        purpose: str,
        config: RequestConfig | None = None,
    ) -> str:
        """See `Harness.complete`."""

    def open(self, local: LocalSession) -> LocalSession:
        self.sessions[local.session.id] = local
        if local.parent is not None:
            above = local.parent.session
            local.session = evolve(local.session, parent=above.id, task=above.task)
            local.parent.children.append(local)
        return local

    def close(self, session_id: str) -> None:
        """Forget an idle session."""
        self.host.session_event(self.sessions.pop(session_id).session, SessionEvent("closed"))

    def get(self, session_id: str) -> LocalSession:
        if session_id not in self.sessions:
            raise UnknownSession(f"there is no session {session_id}")
        return self.sessions[session_id]

    def new_request(self, local: LocalSession, config: RequestConfig) -> Request:
        """A request with a fresh id; `attrs.evolve` adds the step, size and purpose."""
        return Request(
            f"{self._prefix}-{next(self._request_numbers)}",
            local.session,
            config.provider,
            config.model,
            local.turn,
            max_tokens=config.max_tokens,
        )

    def step_prompt(self, local: LocalSession, prompt: Prompt) -> Prompt:
        """The system prompt of the next step, as the plugins leave it."""
        spared = local.spared_under == self.host.plugins.revision
        return prompt if spared else self.host.system_prompt_assemble(local.session, prompt)

    def step_config(self, local: LocalSession) -> RequestConfig:
        """The model and options of a step's next attempt, as the plugins leave them.

        What they have told the model since the last attempt is added to `entries`.
        """
        while local.told:
            local.add_message(local.told.pop(0))
        spared, local.spared_under = local.spared_under == self.host.plugins.revision, None
        config = local.config if spared else self.host.agent_request(local.session, local.config)
        local.last_config = config
        return config

    def lone_request(
        self,
        session_id: str,
        prompt: str,
        max_tokens: int,
        purpose: str,
        config: RequestConfig | None,
    ) -> Request:
        """The request for a call of `complete`."""
        local = self.get(session_id)
        request = self.new_request(local, config or local.last_config or local.config)
        tokens = len(prompt.encode(errors="replace")) // 4 + 1
        return evolve(request, tokens=tokens, max_tokens=max_tokens, purpose=purpose)

    async def attempt[T](
        self, request: Request, send: Callable[[], Awaitable[tuple[T, Outcome]]]
    ) -> T:
        """Admit, send and report one request. A failed outcome raises `RequestFailed`."""
        outcome = Outcome(cancelled=True)
        if request.purpose == "agent":
            self.get(request.session.id).last_request = request
        try:
            if refusal := await self.host.admit_request(request):
                raise RequestFailed(refusal)
            # As on dsh, so that a plugin whose `may_transform` is wrong fails its tests here too.
            spared = request.purpose == "agent" and not self.host.may_transform(request.session)
            revision = self.host.plugins.revision
            result, outcome = await send()
            if spared and outcome.succeeded:
                self.get(request.session.id).spared_under = revision
        finally:
            self.host.request_finished(request, outcome)
        if outcome.failure is not None:
            raise RequestFailed(outcome.failure)
        return result

    async def follow(self, session_id: str) -> LocalSession:
        """Wait until a task is over, through continues and migrations; give its last session."""
        local = self.get(session_id)
        while True:
            await self.wait_idle(local.session.id)
            await self.host.settle(local.session.id)
            if not any(member.running for member in local.family()):
                if local.successor is None:
                    return local
                local = local.successor

    def _wake(self, local: LocalSession) -> None:
        local.wake_wanted = True
        self._resume(local)

    def _resume(self, local: LocalSession) -> None:
        if local.wake_wanted and local.queue and not local.running and not local.suspended:
            local.wake_wanted = local.stopped_by_user = False
            local.driver = asyncio.create_task(self._drive(local))
            local.driver.add_done_callback(lambda _: self._resume(local))

    async def _drive(self, local: LocalSession) -> None:
        while local.queue:
            local.wake_wanted, local.spared_under = False, None
            local.turn += 1
            self.host.session_event(local.session, SessionEvent("turn-started"))
            local.add_message(local.queue.pop(0))
            try:
                end = TurnEnd(await self.run_turn(local) or "completed", local.turn)
            except asyncio.CancelledError:
                end = TurnEnd("aborted", local.turn, by_user=local.stopped_by_user)
            except RequestFailed as error:
                end = TurnEnd("error", local.turn, error.failure)
            except Exception as error:
                end = TurnEnd("error", local.turn, Failure("UNKNOWN", repr(error)))
            local.last_end, local.told = end, []
            self.host.turn_end(local.session, end)
            if end.kind != "completed":
                return

    def _abort(self, local: LocalSession) -> None:
        local.wake_wanted = False
        if local.driver is not None and not local.driver.cancelling():
            local.driver.cancel()

    def account(self, provider: str) -> str:
        return ""

    async def inspect(self, session_id: str) -> SessionState:
        local = self.get(session_id)
        return SessionState(
            local.session,
            local.config,
            local.cwd,
            permissions=local.permissions,
            running=local.running,
            ties=("sub-agents",) if any(each.running for each in local.family()[1:]) else (),
            turn=local.turn,
            last_end=local.last_end,
            queued=tuple(local.queue),
            created=local.created,
        )

    async def history(
        self, session_id: str, ends: int | None = None
    ) -> AsyncIterator[Sequence[Entry]]:
        entries = self.get(session_id).entries
        for start in range(0, len(entries), PAGE_SIZE):
            page = enumerate(entries[start : start + PAGE_SIZE], start)
            yield [evolve(entry, position=position) for position, entry in page]
            await asyncio.sleep(0)

    async def shown_results(self, session_id: str) -> Mapping[int, int]:
        shown = self.get(session_id).shown() if self.rewrites_results else {}
        results = {at: entry.text for at, entry in shown.items() if entry.kind == "result"}
        return {at: len(text.encode(errors="replace")) for at, text in results.items()}

    async def rewrite_results(self, session_id: str, texts: Mapping[int, str]) -> None:
        local = self.get(session_id)
        local.rewritten.update(texts)
        for at, text in texts.items():
            if text.startswith(WITHHELD):
                local.entries[at] = evolve(local.entries[at], text=text)

    async def send(self, session_id: str, message: Message) -> None:
        local = self.get(session_id)
        local.queue.append(message)
        if not message.automatic:
            self.host.session_event(local.session, SessionEvent("user-message"))
        self._wake(local)

    async def tell(self, session_id: str, message: Message) -> None:
        self.get(session_id).told.append(message)

    async def cancel(self, session_id: str) -> None:
        local = self.get(session_id)
        local.stopped_by_user, local.suspended = True, False
        self._abort(local)
        self.host.session_event(local.session, SessionEvent("stopped"))

    async def wait_idle(self, session_id: str) -> None:
        local = self.get(session_id)
        while drivers := [each.driver for each in local.family() if each.driver and each.running]:
            await asyncio.wait(drivers)

    async def suspend(self, session_id: str) -> None:
        local = self.get(session_id)
        local.suspended = True
        for member in local.family():
            self._abort(member)
        await self.wait_idle(session_id)

    async def release(self, session_id: str) -> None:
        local = self.get(session_id)
        local.suspended = False
        self._resume(local)

    async def create_successor(self, session_id: str, successor_id: str) -> None:
        old = self.get(session_id)
        if successor_id not in self.sessions:
            session = evolve(old.session, id=successor_id, parent=session_id)
            self.open(LocalSession(session, old.config, old.cwd, old.permissions))

    async def hand_over(
        self,
        session_id: str,
        successor_id: str,
        message: Message,
        drop: Sequence[str],
        stopped: bool = False,
    ) -> None:
        old, new = self.get(session_id), self.get(successor_id)
        if not old.suspended:
            raise HarnessError("the session is no longer suspended")
        new.queue += [message, *(queued for queued in old.queue if queued.id not in drop)]
        old.queue, old.successor = [], new
        if stopped:
            new.add_message(new.queue.pop(0))
            new.turn, new.last_end = 1, TurnEnd("aborted", 1, by_user=True)
        else:
            self._wake(new)

    async def discard_queued(self, session_id: str, ids: Sequence[str]) -> None:
        local = self.get(session_id)
        local.queue = [message for message in local.queue if message.id not in ids]

    async def replace_history(self, session_id: str, message: Message) -> None:
        local = self.get(session_id)
        local.visible_from = len(local.entries)
        local.add_message(message)

    async def note(self, session_id: str, text: str) -> None:
        self.get(session_id).notes.append(text)

    async def request_items(self, session_id: str) -> Sequence[Item]:
        local = self.get(session_id)
        rewritable = await self.shown_results(session_id)
        return items_of(local.entries[local.visible_from :]) if rewritable else ()

    async def experiment(self, session_id: str, variant: Variant) -> None:
        local = self.get(session_id)
        if (request := local.last_request) is None:
            raise HarnessError("the session has no request under way")
        fixed = request.tokens - request.history_tokens
        prompt = prompt_for(variant, local.entries[local.visible_from :], request.tokens, fixed)
        max_tokens = variant.max_tokens or request.max_tokens or DEFAULT_MAX_TOKENS
        await self.complete(session_id, prompt, max_tokens, "experiment")

    async def mend(self, session_id: str, mends: Mapping[str, Sequence[Mend]]) -> None:
        """Only results can be withheld here, and `rewrite_results` does that."""
        self.get(session_id)

    async def reconcile_workspaces(self) -> int:
        return 0

    async def recover(self, request: Request) -> bool:
        return False

    async def log_retry(self, request: Request, failure: Failure, retry: Retry) -> None:
        return None
