"""The hookimpls: each passes what happens on to the session's state, or asks it."""

from collections import defaultdict
from collections.abc import Generator
from contextlib import suppress
from functools import partial
from typing import Any

from attrs import evolve

from dsh_hooks import (
    Attempts,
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
    bilingual,
    hookimpl,
)
from dsh_hooks.signals import SettingsChanged
from dsh_migrate_on_429.continuing import Continues
from dsh_migrate_on_429.diagnosis.case import Case
from dsh_migrate_on_429.diagnosis.routes import RouteFacts
from dsh_migrate_on_429.handoff.throttling import Throttling
from dsh_migrate_on_429.http import Api
from dsh_migrate_on_429.recovery import Recovery
from dsh_migrate_on_429.runner import Runner
from dsh_migrate_on_429.settings import MigrateSettings
from dsh_migrate_on_429.state import COUNTED_CODES, Event, Phase
lazy from dsh_migrate_on_429.handoff.cleaning import clean_command

SESSION_EVENTS = {
    "turn-started": Event.TURN_STARTED,
    "user-message": Event.USER_WROTE,
    "stopped": Event.STOPPED,
    "closed": Event.STOPPED,
}
SUCCESSOR_BUSY = bilingual(
    "waiting until the session that took over this task is idle", "正在等待接手该任务的会话空闲"
)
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
        self._sessions = self._runner.sessions
        self._routes: defaultdict[str, RouteFacts] = defaultdict(RouteFacts)
        self._continues = Continues(context, self._runner)
        self._throttling = Throttling(context, self._runner.migrator)
        self._api = Api(context, self._runner)

    @hookimpl
    def plugin_start(self) -> None:
        self._runner.resume()
        self._runner.migrator.stories.finish_archives()
        self._continues.resume()
        self._context.on(SettingsChanged, self._settings_changed)
        self._context.spawn(self._reconcile)

    def _settings_changed(self, change: SettingsChanged) -> None:
        if change.plugin != self._context.name:
            return
        if self._context.settings.active:
            self._runner.wake_failing_sessions()
            return
        for state in self._sessions.values():
            state.handle(Event.CONTINUE_OVER)

    async def _reconcile(self) -> None:
        await self._context.clock.sleep(self._context.settings.reconcile_delay_ms / 1000)
        with suppress(HarnessError):
            if added := await self._context.harness.reconcile_workspaces():
                self._context.log.info("%d stray sessions joined their workspaces", added)

    @hookimpl
    def http_routes(self) -> list[Route]:
        return self._api.routes()

    @hookimpl
    def cli_commands(self) -> list[Any]:
        return [clean_command(self._context.home)]

    @hookimpl
    def plugin_status(self) -> dict[str, Any]:
        return {"recentMigrations": self._runner.records.recent()}

    @hookimpl
    def previous_session(self, session_id: str) -> str | None:
        return self._runner.records.predecessor(session_id)

    @hookimpl
    def session_event(self, session: Session, event: SessionEvent) -> None:
        if event.kind in ("turn-started", "user-message") and not session.subagent:
            self._api.active_session = session.id
        if event.kind == "model-picked":
            self._sessions[session.id].pin(None)
        else:
            self._sessions[session.id].handle(SESSION_EVENTS[event.kind])
        if event.kind == "closed":
            del self._sessions[session.id]
            self._throttling.forget(session.id)

    @hookimpl(wrapper=True, trylast=True)
    def system_prompt_assemble(self, session: Session) -> Generator[None, Prompt, Prompt]:
        prompt = yield
        state = self._sessions[session.id]
        if state.pinned is not None:
            model = {"provider": state.pinned.provider, "model": state.pinned.model}
            prompt = evolve(prompt, variables={**prompt.variables, **model})
        if state.successor is not None:
            prompt = evolve(prompt, sections=(*prompt.sections, MOVED))
        return prompt

    @hookimpl(tryfirst=True, specname="agent_request")
    def keep_inherited_model(self, session: Session) -> RequestConfig | None:
        return self._sessions[session.id].pinned

    # The outermost wrapper, so that the cap is that of the model which is finally chosen.
    @hookimpl(wrapper=True, tryfirst=True)
    def agent_request(self, session: Session) -> Generator[None, RequestConfig, RequestConfig]:
        config = yield
        caps = [self._sessions[session.id].max_tokens, self._routes[config.route].max_tokens]
        if not any(caps):
            return config
        return evolve(config, max_tokens=min(filter(None, [*caps, config.max_tokens])))

    @hookimpl
    def may_transform(self, session: Session) -> bool:
        state = self._sessions[session.id]
        for route in self._routes.values():
            if route.max_tokens:
                return True
        return bool(state.pinned or state.successor or state.max_tokens)

    @hookimpl
    def admit_request(self, request: Request, session: Session) -> Hold | Stop | None:
        state = self._sessions[session.id]
        if not state.in_turn and request.purpose == "agent":
            state.handle(Event.TURN_STARTED)  # This host has started in mid-turn.
        if state.successor is None:
            return self._throttling.admit(request)
        if request.purpose != "agent":
            return None
        if state.phase is Phase.REVISITED:
            wait = partial(self._successors_idle, state.successor)
            return Hold(wait, SUCCESSOR_BUSY) if self._sessions.heir_is_busy(session.id) else None
        # A late report or a finished job has woken it.
        moved = ("the task of this session moved to {to}", "该会话的任务已迁移到 {to}")
        return Stop(bilingual(*moved, to=state.successor))

    async def _successors_idle(self, session_id: str | None) -> None:
        while session_id is not None:
            with suppress(HarnessError):
                await self._context.harness.wait_idle(session_id)
            await self._context.host.settle(session_id)
            session_id = self._sessions.peek(session_id).successor

    @hookimpl
    def request_finished(self, request: Request, outcome: Outcome) -> None:
        if request.purpose != "agent" or outcome.cancelled:
            return
        state, now = self._sessions[request.session.id], self._context.clock.now()
        self._throttling.finished(request, outcome, now)
        if outcome.failure is None:
            route = self._routes[request.route]
            route.passed(request.tokens, now)
            last = state.last_request if state.trouble.last_code == "INVALID_REQUEST" else None
            if last and (last.tokens, last.max_tokens) == (request.tokens, request.max_tokens):
                route.cast_doubt()  # It has refused a request as invalid, and then taken it.
        state.request_ended(request, outcome.failure, now)

    @hookimpl(tryfirst=True)
    def agent_request_error(
        self, failure: Failure, request: Request, attempts: Attempts
    ) -> Defer[Decision] | None:
        route = self._routes[request.route]
        if not (attempts.confirmed or route.refusal or failure.code in COUNTED_CODES):
            return None
        recovery = Recovery(self._context, self._runner, Case(request, failure, attempts, route))
        purpose = (
            "if resends fail, find the cause; then lower max_tokens, trim or hand the task off"
        )
        return Defer(recovery.decide, purpose) if recovery.has_a_part() else None

    @hookimpl
    def turn_end(self, session: Session, end: TurnEnd) -> None:
        state = self._sessions[session.id]
        state.handle(Event.TURN_ENDED)
        if state.phase is Phase.REVISITED and end.kind != "aborted":
            self._context.spawn(partial(self._answered, session.id))
        failure, request = end.failure, state.last_request
        if failure is None or failure.code not in COUNTED_CODES or request is None:
            state.turn_recovered()
        elif session.awaited or end.stop_reason:
            return
        elif state.may_act and self._context.settings.active:
            self._continues.after_failed_turn(request, failure)

    async def _answered(self, session_id: str) -> None:
        with suppress(HarnessError):
            now = await self._context.harness.inspect(session_id)
            if not now.running and not now.queued:
                self._sessions[session_id].handle(Event.ANSWERED)
