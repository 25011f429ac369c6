"""The host: a harness tells it what happens, hooks decide, and it does the waiting."""

import json
import logging
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from random import Random
from typing import Any, Self

from attrs import define, evolve, field
from blinker import Signal

from dsh_hooks.host.guard import Asked
from dsh_hooks.host.loading import installed
from dsh_hooks.host.manager import Registry
from dsh_hooks.host.waiting import Activity
from dsh_hooks.model.clock import Clock, backoff
from dsh_hooks.model.decisions import Decision, Hold, Postpone, Retry, Stop
from dsh_hooks.model.harness import Harness
from dsh_hooks.model.routes import Route
from dsh_hooks.model.secrets import redact
from dsh_hooks.model.text import printable
from dsh_hooks.model.values import (
    Action,
    Failure,
    Outcome,
    Prompt,
    Request,
    RequestConfig,
    Response,
    RetryPolicy,
    Session,
    SessionEvent,
    TurnEnd,
)
from dsh_hooks.settings.files import dsh_home
from dsh_hooks.settings.store import SettingsStore
from dsh_hooks.signals import GaveUp, Waiting

HARNESS = "harness"
REFUSED_CODE = "ABORTED_BY_PLUGIN"
SETTINGS_CHECK_INTERVAL = 0.1
LONGEST_DEADLINE = 86_400
MAX_MESSAGE_LENGTH = 4000
log = logging.getLogger("dsh_hooks")


@define
class _Step:
    """What has happened so far in a session's current step."""

    turn: int
    step: int
    retries: dict[str, Counter[str]] = field(factory=dict)
    timeouts: int = 0
    stop: Stop | None = None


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
        self.settings = SettingsStore(self.home, config or {})
        self.activity = Activity(self.clock, self.emit)
        self._signals: dict[type, Signal] = {}
        self._steps: dict[str, _Step] = {}
        self._checked_at = self.clock.now()
        self.registry = Registry(self, installed() if plugins is None else plugins, faults, trace)
        self.registry.sync()

    async def __aenter__(self) -> Self:
        self.registry.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.registry.close()

    def refresh(self) -> None:
        """Apply changes to the settings files now."""
        self._checked_at = self.clock.now()
        self.settings.refresh()
        self.registry.sync()

    @property
    def _hook(self) -> Any:
        if not 0 <= self.clock.now() - self._checked_at < SETTINGS_CHECK_INTERVAL:
            self.refresh()
        return self.registry.chain.hook

    def chain(self, hook: str) -> list[str]:
        """The plugins that implement a hook, in the order in which they are asked."""
        return [link.plugin.name for link in self.registry.chain.links[hook]]

    # For plugins and observers.

    def signal(self, kind: type) -> Signal:
        """The blinker signal for a kind in `dsh_hooks.signals`. Its sender is the event."""
        if kind not in self._signals:
            self._signals[kind] = Signal()
        return self._signals[kind]

    def emit(self, event: object) -> None:
        self.activity.observe(event)
        if signal := self._signals.get(type(event)):
            signal.send(event)

    def wake(self, session_id: str) -> None:
        """End a session's backoff early. A wait that the provider stated still runs its course."""
        self.activity.wake(session_id)

    @asynccontextmanager
    async def permit(self, action: Action) -> AsyncIterator[Postpone | None]:
        """Ask before acting: do the action inside the block, unless it gives a `Postpone`."""
        succeeded = False
        try:
            caller, arguments = self._hook.permit_action, {"action": action, "context": None}
            objection = await self.registry.chain.decide(caller, arguments, _nobody)
            yield objection
            succeeded = objection is None
        finally:
            self._hook.action_finished(action=action, succeeded=succeeded, context=None)

    def status(self) -> dict[str, Any]:
        """Every plugin's `plugin_status`, merged."""
        merged: dict[str, Any] = {}
        for plugin in self.registry.active.values():
            for part in plugin.tell("plugin_status"):
                if part and plugin.guard.call("its status", json.dumps, part):
                    merged |= part
        return merged

    def routes(self) -> list[Route]:
        declared = self._hook.http_routes(context=None)
        return [route for routes in declared for route in routes if isinstance(route, Route)]

    # For the harness, in the order of a request's life.

    def session_event(self, session: Session, event: SessionEvent) -> None:
        if event.kind == "closed":
            self._steps.pop(session.id, None)
        self._hook.session_event(session=session, event=event, context=None)

    def system_prompt_assemble(self, session: Session, prompt: Prompt) -> Prompt:
        answer = self._hook.system_prompt_assemble(session=session, prompt=prompt, context=None)
        return answer or prompt

    def agent_request(self, session: Session, config: RequestConfig) -> RequestConfig:
        return self._hook.agent_request(session=session, config=config, context=None) or config

    async def admit_request(self, request: Request) -> Failure | None:
        """Return when the request may be sent, or with the failure to give it instead.

        Whatever happens here, even a cancel, `request_finished` must follow.
        """
        answers = self._hook.admit_request(request=request, session=request.session, context=None)
        for answer in answers:
            if isinstance(answer, Stop):
                if request.purpose == "agent":
                    self._step(request).stop = answer
                return Failure(REFUSED_CODE, answer.reason)
        for answer in answers:
            await self._hold(request, answer)
        return None

    async def _hold(self, request: Request, hold: Hold) -> None:
        if plugin := self.registry.active.get(hold.by):
            waiting = Waiting(request.session.id, "hold", hold.by, hold.reason, hold.until)
            await self.activity.hold(waiting, partial(plugin.guard.finish, "a hold", hold.wait))

    def may_transform(self, session: Session) -> bool:
        """Whether the step after this request, if that succeeds, needs the transforming hooks."""
        answers = self._hook.may_transform(session=session, context=None)
        return self.registry.chain.always_transforms or any(answers)

    def first_data_deadline(self, request: Request) -> float | None:
        """How long the request may go without data. It doubles with each timeout in the step."""
        first = self.registry.settings.first_data_timeout_ms / 1000
        step = self._steps.get(request.session.id)
        same_step = step is not None and (step.turn, step.step) == (request.turn, request.step)
        return backoff(step.timeouts if step and same_step else 0, first, LONGEST_DEADLINE) or None

    def classify_failure(
        self, failure: Failure, response: Response | None, provider: str = ""
    ) -> Failure:
        refined: Failure = (
            self._hook.classify_failure(
                failure=failure, response=response, provider=provider, context=None
            )
            or failure
        )
        return evolve(
            refined,
            message=redact(refined.message[: 2 * MAX_MESSAGE_LENGTH])[:MAX_MESSAGE_LENGTH],
            evidence=tuple(redact(str(line)) for line in refined.evidence),
        )

    def request_finished(self, request: Request, outcome: Outcome) -> None:
        if request.purpose == "agent" and outcome.failure and outcome.failure.code == "TIMEOUT":
            self._step(request).timeouts += 1
        self._hook.request_finished(
            request=request, session=request.session, outcome=outcome, context=None
        )

    async def decide(
        self, request: Request, failure: Failure, policy: RetryPolicy | None
    ) -> Decision | None:
        """Ask the chain, and after it the harness's own recoveries. Nothing is waited out."""

        async def recover() -> Retry | None:
            return Retry(by=HARNESS) if await self.harness.recover(request) else None

        arguments = {
            "failure": failure,
            "request": request,
            "session": request.session,
            "retries": self._retries(request),
            "policy": policy,
            "context": None,
        }
        caller = self._hook.agent_request_error
        decision: Decision | None = await self.registry.chain.decide(caller, arguments, recover)
        return decision

    async def agent_request_error(
        self, request: Request, failure: Failure, policy: RetryPolicy | None
    ) -> bool:
        """Decide, wait, and say whether to resend. Cancel the call when the turn is stopped."""
        step = self._step(request)
        decision = step.stop or await self.decide(request, failure, policy)
        if isinstance(decision, Stop):
            step.stop = decision
            log.info("%s: stopped by %s: %s", request.session.id, decision.by, decision.reason)
            self.emit(GaveUp(request.session.id, redact(decision.reason)))
            await self.harness.note(request.session.id, f"Stopped: {decision.reason}")
            return False
        if decision is None or decision.by == HARNESS:
            return decision is not None
        retries = self._retries(request)
        retries[decision.by] += 1
        log.info(
            "%s: %s on %s, turn %d step %d; retry %d by %s in %.1f s (%s)",
            *(request.session.id, failure.code, request.provider, request.turn, request.step),
            *(retries[decision.by], decision.by, decision.delay, printable(failure.message, 200)),
        )
        await self.harness.log_retry(request, failure, decision)
        if decision.by not in self.registry.active:
            return False
        waiting = Waiting(
            request.session.id,
            "retry",
            decision.by,
            printable(failure.message, 200),
            self.clock.now() + decision.delay,
            failure.code,
            retries.total(),
        )
        return await self.activity.back_off(waiting, decision.delay, failure.retry_after or 0)

    def turn_end(self, session: Session, end: TurnEnd) -> None:
        step = self._steps.pop(session.id, None)
        if step is not None and step.stop is not None:
            end = evolve(end, stop_reason=step.stop.reason)
        self._hook.turn_end(session=session, end=end, context=None)
        if end.failure and not end.stop_reason and not self.activity.has_work(session.id):
            self.emit(GaveUp(session.id, f"{end.failure.code}: {end.failure.message}"))

    async def settle(self, session_id: str) -> None:
        """Return once no plugin has background work for the session."""
        await self.activity.settle(session_id)

    def _step(self, request: Request) -> _Step:
        step = self._steps.get(request.session.id)
        if step is None or (step.turn, step.step) != (request.turn, request.step):
            step = self._steps[request.session.id] = _Step(request.turn, request.step)
        return step

    def _retries(self, request: Request) -> Counter[str]:
        by_route = self._step(request).retries
        if request.route not in by_route:
            by_route[request.route] = Counter()
        return by_route[request.route]


async def _nobody() -> None:
    return None
