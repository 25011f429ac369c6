"""The host: a harness tells it what happens, hooks decide, and it does the waiting."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from random import Random
from typing import Any, Self

from attrs import evolve
from blinker import Signal

from dsh_hooks.host.answers import AnswerChecks
from dsh_hooks.host.context import PluginContext
from dsh_hooks.host.dispatch import Asked
from dsh_hooks.host.events import Signals
from dsh_hooks.host.guard import Guard
from dsh_hooks.host.journal import Journal
from dsh_hooks.host.loading import installed
from dsh_hooks.host.logs import log
from dsh_hooks.host.manager import PluginManager
from dsh_hooks.host.plugins import Plugins
from dsh_hooks.host.retrying import Retrying
from dsh_hooks.host.steps import Steps
from dsh_hooks.host.tasks import Tasks
from dsh_hooks.host.tracing import tracer
from dsh_hooks.host.waiting import Activity
from dsh_hooks.model.clock import Clock, backoff
from dsh_hooks.model.decisions import Hold, Postpone, Stop
from dsh_hooks.model.harness import Harness, HarnessError
from dsh_hooks.model.routes import Route
from dsh_hooks.model.secrets import redact
from dsh_hooks.model.text import bilingual, clip
from dsh_hooks.model.values import (
    Action,
    Failure,
    Outcome,
    Prompt,
    Request,
    RequestConfig,
    Response,
    Session,
    SessionEvent,
    TurnEnd,
)
from dsh_hooks.settings.fields import about
from dsh_hooks.settings.files import dsh_home
from dsh_hooks.settings.store import PluginSettings, SettingsStore
from dsh_hooks.signals import GaveUp, Remedied, SettingsChanged, Waiting

REFUSED_CODE = "ABORTED_BY_PLUGIN"
SETTINGS_CHECK_INTERVAL = 0.1
LONGEST_DEADLINE = 86_400
MAX_MESSAGE_LENGTH = 4000
type Held = Callable[[], Awaitable[None]]
"""Call and await it for the rest of an admission."""


class Host:
    """Runs plugins for one harness. Use it as `async with Host(harness) as host`.

    `plugins` maps names to modules, classes or objects, and defaults to those installed.
    `config` maps plugin names to settings. A `faults` list makes the host strict: a plugin's
    error is added to it and raised. A `trace` list receives each question and its answer.
    """

    def __init__(
        self,
        harness: Harness,
        plugins: Mapping[str, object] | None = None,
        *,
        home: Path | None = None,
        config: Mapping[str, Any] | None = None,
        clock: Clock | None = None,
        random: Random | None = None,
        faults: list[BaseException] | None = None,
        trace: list[Asked] | None = None,
    ) -> None:
        self.harness = harness
        self.home = home or dsh_home()
        self.clock = clock or Clock()
        self.random = random or Random()
        self.settings = SettingsStore(self.home, config or {}, self._announce_changes)
        self._signals = Signals()
        self.emit = self._signals.emit
        self.activity = Activity(self.clock, self._signals)
        self.journal = Journal(self.home, self.clock)
        for kind in Journal.SIGNALS:
            self._signals[kind].connect(self.journal.observe)
        self.tasks = Tasks(lambda session_id: self.hook.previous_session(session_id=session_id))
        self.answers = AnswerChecks(lambda: self.hook)
        self._steps = Steps()
        self._faults = faults
        self._manager = PluginManager(tracer(trace))
        self._loop: asyncio.AbstractEventLoop | None = None
        self._settings_in_force: dict[str, object] = {}
        self._checked_at = self.clock.now()
        sources = installed() if plugins is None else plugins
        self.plugins = Plugins(
            self._manager, sources, self.settings, self._context_for, strict=faults is not None
        )
        retrying = Retrying(
            hook=lambda: self.hook,
            active=self.plugins.active,
            harness=harness,
            clock=self.clock,
            steps=self._steps,
            activity=self.activity,
            give_up=self.give_up,
        )
        self.decide = retrying.decide
        self.agent_request_error = retrying.agent_request_error
        self.compaction_error = retrying.compaction_error
        self.refresh()

    def _context_for(self, name: str, section: PluginSettings | None) -> PluginContext[Any]:
        return PluginContext(
            name=name,
            host=self,
            harness=self.harness,
            clock=self.clock,
            random=self.random,
            home=self.home,
            guard=Guard(name, self._faults),
            section=section,
            signals=self._signals,
            activity=self.activity,
        )

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.plugins.start()

    async def __aenter__(self) -> Self:
        self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.journal.close()
        await self.plugins.close()
        await self.activity.drain()

    def refresh(self) -> None:
        """Apply changes to the settings files now."""
        self._checked_at = self.clock.now()
        self.settings.refresh()
        self.plugins.sync()
        self._announce_changes()

    def _announce_changes(self) -> None:
        before = self._settings_in_force
        self._settings_in_force = {n: each.value for n, each in self.settings.sections.items()}
        for name, value in self._settings_in_force.items():
            if self._loop and before.get(name, value) is not value and before[name] != value:
                # On the loop, so that a receiver may spawn work whoever saved the settings.
                self._loop.call_soon(self.emit, SettingsChanged(name))

    @property
    def hook(self) -> Any:
        """pluggy's hook relay, with the settings files applied."""
        if not 0 <= self.clock.now() - self._checked_at < SETTINGS_CHECK_INTERVAL:
            self.refresh()
        return self._manager.hook

    # For observers.

    def chain(self, hook: str) -> list[str]:
        """The plugins that implement a hook, in the order in which they are asked."""
        return self.plugins.names(hook)

    def signal(self, kind: type) -> Signal:
        """The blinker signal for a kind in `dsh_hooks.signals`. Its sender is the event."""
        return self._signals[kind]

    def status(self) -> dict[str, Any]:
        return self.plugins.status()

    def problems(self) -> dict[str, list[str]]:
        """What is wrong just now, by plugin, as they have said through `set_problem`."""
        active = self.plugins.active.items()
        return {name: [*each.problems.values()] for name, each in active if each.problems}

    def routes(self) -> list[Route]:
        declared = self.hook.http_routes()
        return [route for routes in declared for route in routes if isinstance(route, Route)]

    # For plugins. `HostServices` documents these.

    def wake(self, session_id: str) -> None:
        self.activity.wake(session_id)

    async def settle(self, session_id: str) -> None:
        await self.activity.settle(session_id)

    def tokens_used(self, task: str) -> int:
        return self.journal.tokens_used(task)

    def lost_continues(self) -> dict[str, float]:
        return self.journal.lost_continues()

    @asynccontextmanager
    async def permit(self, action: Action) -> AsyncIterator[Postpone | None]:
        succeeded = False
        try:
            objection = await self.hook.permit_action(action=action)
            with self.journal.acting(action) if objection is None else nullcontext():
                yield objection
            succeeded = objection is None
        finally:
            self.hook.action_finished(action=action, succeeded=succeeded)

    async def report_remedy(self, session_id: str, kind: str, text: str) -> None:
        text = redact(text)
        log.info("%s: %s", session_id, text)
        self.emit(Remedied(session_id, kind, text))
        with suppress(HarnessError):
            await self.harness.note(session_id, text)

    async def give_up(self, session_id: str, reason: str, by: str = "") -> None:
        reason = redact(reason)
        log.info("%s: stopped%s: %s", session_id, by and f" by {by}", reason)
        self.emit(GaveUp(session_id, reason))
        with suppress(HarnessError):
            await self.harness.note(session_id, bilingual("Stopped: {r}", "已停止：{r}", r=reason))

    # For the harness, in the order of a request's life.

    def session_event(self, session: Session, event: SessionEvent) -> None:
        self.journal.session_event(session, event)
        self.hook.session_event(session=session, event=event)
        if event.kind == "closed":
            self._steps.end(session.id)
            self.tasks.forget(session.id)
            self.activity.log.forget(session.id)

    def system_prompt_assemble(self, session: Session, prompt: Prompt) -> Prompt:
        changed: Prompt = self.hook.system_prompt_assemble(session=session, prompt=prompt)
        return changed

    def agent_request(self, session: Session, config: RequestConfig) -> RequestConfig:
        changed: RequestConfig = self.hook.agent_request(session=session, config=config)
        return changed

    async def admit_request(self, request: Request) -> Failure | None:
        """Return when the request may be sent, or with the failure to give it instead.

        Whatever happens here, even a cancel, `request_finished` must follow.
        """
        admission = self.begin_admission(request)
        if not callable(admission):
            return admission
        await admission()
        return None

    def begin_admission(self, request: Request) -> Failure | Held | None:
        """`admit_request` as far as it goes with no waiting, for a caller that has no task yet."""
        holds = self.hook.admit_request(request=request, session=request.session)
        for answer in holds:
            if isinstance(answer, Stop):
                if request.purpose == "agent":
                    self._steps.of(request).stop = answer
                return Failure(REFUSED_CODE, answer.reason)
        if holds:
            return partial(self._wait_and_reserve, request, holds)
        turns = self._manager.hook.reserve_request(request=request, session=request.session)
        return partial(self._wait, request, turns) if turns else None

    async def _wait_and_reserve(self, request: Request, holds: list[Hold]) -> None:
        await self._wait(request, holds)
        # Last, because a share of a limit that is taken before another hold would go stale.
        turns = self._manager.hook.reserve_request(request=request, session=request.session)
        await self._wait(request, turns)

    async def _wait(self, request: Request, holds: list[Hold]) -> None:
        for hold in holds:
            if holder := self.plugins.active.get(hold.by):
                waiting = Waiting(request.session.id, "hold", hold.by, hold.reason, hold.until)
                await self.activity.hold(waiting, partial(holder.guard.finish, "a hold", hold.wait))

    def may_transform(self, session: Session) -> bool:
        """Whether the step after this request, if that succeeds, needs the transforming hooks."""
        answers = self._manager.hook.may_transform(session=session)
        return True in answers or len(answers) < self.plugins.refusals_to_spare_a_step

    def first_data_deadline(self, request: Request) -> float | None:
        """How long the request may go without data. It doubles with each timeout in the step."""
        first = self.plugins.settings.first_data_timeout_ms / 1000
        timeouts = self._steps.timeouts(request)
        return (backoff(timeouts, first, LONGEST_DEADLINE) if timeouts else first) or None

    def awaits_recovery(self, request: Request) -> bool:
        """Whether the request's first output is news, since its route last failed."""
        return request.route in self._steps.failing_routes

    def request_answering(self, request: Request) -> None:
        """The request's first output has come. Call it always, or where `awaits_recovery`."""
        if self.awaits_recovery(request):
            self.hook.request_answering(request=request, session=request.session)

    def classify_failure(
        self, failure: Failure, response: Response | None, provider: str = ""
    ) -> Failure:
        given = evolve(failure, harness_code=failure.harness_code or failure.code)
        answer = self.hook.classify_failure(failure=given, response=response, provider=provider)
        refined: Failure = answer or given
        return evolve(
            refined,
            # Masked before the last cut, after which a key could not be recognised.
            message=clip(redact(clip(refined.message, 8 * MAX_MESSAGE_LENGTH)), MAX_MESSAGE_LENGTH),
            evidence=tuple(redact(str(line)) for line in refined.evidence),
            # These are facts, which a plugin that builds its own `Failure` must not lose.
            billed=refined.billed or given.billed,
            address=given.address,
        )

    def request_finished(self, request: Request, outcome: Outcome) -> None:
        self._steps.finished(request, outcome)
        self.journal.request_finished(request, outcome)
        if outcome.succeeded and request.purpose == "agent":
            self.activity.log.step_succeeded(request.session.id)
        hook = self._manager.hook
        hook.request_finished(request=request, session=request.session, outcome=outcome)

    def turn_end(self, session: Session, end: TurnEnd) -> None:
        step = self._steps.end(session.id)
        if step is not None and step.stop is not None:
            end = evolve(end, stop_reason=step.stop.reason)
        self.journal.turn_end(session, end)
        self.hook.turn_end(session=session, end=end)
        if end.failure and not end.stop_reason and not self.activity.has_work(session.id):
            self.emit(GaveUp(session.id, about(end.failure.code, end.failure.message)))
