"""The hookimpls: counting, pinning the model, and keeping a migrated session still."""

from collections.abc import Generator
from contextlib import suppress
from functools import partial
from typing import Any

from attrs import evolve

from dsh_hooks import (
    Context,
    Decision,
    Defer,
    Failure,
    HarnessError,
    Hold,
    Outcome,
    Prompt,
    Request,
    RequestConfig,
    Route,
    Section,
    Session,
    SessionEvent,
    Stop,
    TurnEnd,
    hookimpl,
)
from dsh_migrate_on_429.evidence import Evidence
from dsh_migrate_on_429.http import Api
from dsh_migrate_on_429.recovery import OVERFLOW, Recovery
from dsh_migrate_on_429.runner import Runner
from dsh_migrate_on_429.settings import MigrateSettings
from dsh_migrate_on_429.watch import COUNTED_CODES

MOVED = Section(
    "migrate-on-429",
    "The task in this conversation was handed to another session, which has carried on with it. "
    "Do not resume it here. Do only what the user's newest message asks.",
)


class MigrateOn429:
    Settings = MigrateSettings
    priority = -100

    def __init__(self, context: Context[MigrateSettings]) -> None:
        self._context = context
        self._runner = Runner(context)
        self._watches = self._runner.watches
        self._evidence = Evidence(context)
        self._api = Api(context, self._runner)
        self._recovery = partial(Recovery, context, self._runner, self._evidence)

    @hookimpl
    def plugin_start(self) -> None:
        self._runner.resume()
        self._context.spawn(self._reconcile)

    async def _reconcile(self) -> None:
        await self._context.clock.sleep(self._context.settings.reconcile_delay_ms / 1000)
        with suppress(HarnessError):
            if added := await self._context.harness.reconcile_workspaces():
                self._context.log.info("%d stray sessions joined their workspaces", added)

    @hookimpl
    def http_routes(self) -> list[Route]:
        return self._api.routes()

    @hookimpl
    def plugin_status(self) -> dict[str, Any]:
        return {"recentMigrations": self._runner.records.recent()}

    @hookimpl
    def session_event(self, session: Session, event: SessionEvent) -> None:
        watch = self._watches[session.id]
        if event.kind in ("turn-started", "user-message") and not session.subagent:
            self._api.active_session = session.id
        if event.kind == "turn-started":
            watch.running = True
            watch.drop_pending()
        elif event.kind == "user-message":
            watch.clear()
            watch.failed, watch.user_wrote = False, True
        elif event.kind == "model-picked":
            watch.pinned = watch.max_tokens = None
        else:
            watch.clear()
            if watch.migration is not None and not watch.migration.cancelling():
                watch.migration.cancel()
            if event.kind == "closed":
                del self._watches[session.id]

    @hookimpl(wrapper=True, trylast=True)
    def system_prompt_assemble(self, session: Session) -> Generator[None, Prompt, Prompt]:
        prompt = yield
        watch = self._watches[session.id]
        if watch.pinned is not None:
            model = {"provider": watch.pinned.provider, "model": watch.pinned.model}
            prompt = evolve(prompt, variables={**prompt.variables, **model})
        if watch.successor is not None:
            prompt = evolve(prompt, sections=(*prompt.sections, MOVED))
        return prompt

    @hookimpl(wrapper=True, trylast=True)
    def agent_request(self, session: Session) -> Generator[None, RequestConfig, RequestConfig]:
        config = yield
        watch = self._watches[session.id]
        config = watch.pinned or config
        return evolve(config, max_tokens=watch.max_tokens) if watch.max_tokens else config

    @hookimpl
    def may_transform(self, session: Session) -> bool:
        watch = self._watches[session.id]
        return bool(watch.pinned or watch.successor or watch.max_tokens)

    @hookimpl
    def admit_request(self, request: Request, session: Session) -> Hold | Stop | None:
        watch = self._watches[session.id]
        watch.running |= request.purpose == "agent"  # This host may have started in mid-turn.
        if watch.successor is None or request.purpose != "agent":
            return None
        if not watch.user_wrote:  # A late report or a finished job has woken it.
            return Stop(f"the task of this session moved to {watch.successor}")
        heir = self._watches[watch.successor]
        while heir.successor is not None:
            heir = self._watches[heir.successor]
        if not (heir.running or heir.migrating or heir.pending):
            return None
        reason = "waiting until the session that took over this task is idle"
        return Hold(partial(self._successors_idle, watch.successor), reason)

    async def _successors_idle(self, session_id: str | None) -> None:
        while session_id is not None:
            with suppress(HarnessError):
                await self._context.harness.wait_idle(session_id)
            await self._context.host.settle(session_id)
            session_id = self._watches[session_id].successor

    @hookimpl
    def request_finished(self, request: Request, outcome: Outcome) -> None:
        if request.purpose != "agent" or outcome.cancelled:
            return
        watch, now = self._watches[request.session.id], self._context.clock.now()
        earlier, watch.last_request = watch.last_request or request, request
        if earlier.route != request.route:
            watch.clear_requests()
        if earlier.route != request.route or request.history_tokens < earlier.history_tokens:
            watch.max_tokens = None  # There may be room again; if not, one refusal says so.
        if outcome.failure is not None:
            watch.count(outcome.failure, now)
            return
        watch.clear_requests()
        watch.accepted_history = request.history_tokens
        if request.session.awaited:
            watch.turn_streak = 0
        self._evidence.accepted(request)

    @hookimpl(tryfirst=True)
    def agent_request_error(self, failure: Failure, request: Request) -> Defer[Decision] | None:
        settings = self._context.settings
        if failure.code not in COUNTED_CODES or not settings.active:
            return None
        if failure.oversized or failure.code == OVERFLOW:
            first = "let dsh compact, or " if failure.code == OVERFLOW else ""
            purpose = f"lower max_tokens if that is enough, else {first}hand the task off"
            return Defer(self._recovery(request, failure).too_large, purpose)
        watch = self._watches[request.session.id]
        stuck = watch.stuck_since(settings, self._context.clock.now()) is not None
        if watch.armed and (stuck or request.session.awaited):
            purpose = "hand the task off, if failures persist while small requests get through"
            return Defer(self._recovery(request, failure).unexplained, purpose)
        return None

    @hookimpl
    def turn_end(self, session: Session, end: TurnEnd) -> None:
        watch = self._watches[session.id]
        watch.running = False
        if watch.successor is not None and end.kind != "aborted":
            self._context.spawn(partial(self._answered, session.id))
        failure, request = end.failure, watch.last_request
        if failure is None or failure.code not in COUNTED_CODES or request is None:
            watch.clear()
        elif (
            watch.armed
            and self._context.settings.active
            and not (session.awaited or end.stop_reason)
        ):
            work = self._recovery(request, failure).after_failed_turn
            watch.drop_pending()
            watch.pending = self._context.spawn(work, session_id=session.id)

    async def _answered(self, session_id: str) -> None:
        with suppress(HarnessError):
            state = await self._context.harness.inspect(session_id)
            if not state.running and not state.queued:
                self._watches[session_id].user_wrote = False
