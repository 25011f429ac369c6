"""fallback: moves to a backup model while a session's own is failing, and back afterwards."""

import asyncio
from collections import defaultdict
from collections.abc import Generator
from functools import partial
from typing import Any

from attrs import evolve, frozen

from dsh_hooks import (
    Context,
    Decision,
    Defer,
    Failure,
    Outcome,
    Request,
    RequestConfig,
    Rest,
    Retry,
    Session,
    SessionEvent,
    bilingual,
    hookimpl,
    printable,
    probe,
)
from dsh_hooks.signals import SettingsChanged
from dsh_hooks_fallback._health import WORTH_RESENDING, Health
from dsh_hooks_fallback._settings import FallbackSettings

__all__ = ["Fallback"]

# The harness or migrate-on-429 mends these by changing the request, on whichever model.
MENDED_ELSEWHERE = ("ABORTED", "CONTEXT_WINDOW_EXCEEDED", "IMAGE_OFFLOAD_REQUIRED")
BAD_REQUEST = ("INVALID_REQUEST", "INVALID_ARGS", "INVALID_REPLAY_STATE", "UNSUPPORTED_")


@frozen
class _Choice:
    own: RequestConfig
    used: RequestConfig


class Fallback:
    Settings = FallbackSettings

    def __init__(self, context: Context[FallbackSettings]) -> None:
        self._context = context
        self._health: defaultdict[str, Health] = defaultdict(Health)
        self._choices: dict[str, _Choice] = {}

    @hookimpl
    def plugin_start(self) -> None:
        self._context.on(SettingsChanged, self._forget_removed_backups)

    def _forget_removed_backups(self, _: SettingsChanged) -> None:
        for route in self._health.keys() - {each.route for each in self._context.settings.backups}:
            self._context.set_problem(route, None)

    @hookimpl(wrapper=True)
    def agent_request(
        self, session: Session, config: RequestConfig
    ) -> Generator[None, RequestConfig, RequestConfig]:
        own = yield
        before = self._choices.pop(session.id, _Choice(own, own))
        if not self._context.settings.models:
            return own
        used = self._best(own)
        self._choices[session.id] = _Choice(own, used)
        if used.route != before.used.route and own.route == before.own.route:
            self._announce(session.id, own, used)
        for better in self._candidates(own):
            if self._is_up(better, own):
                break
            if better != used:
                self._probe_if_due(session.id, better)
        if used is own or own.max_tokens == config.max_tokens:
            return used
        # Another model's options may not suit a backup, but a limit that a plugin set stands.
        return evolve(used, max_tokens=own.max_tokens)

    @hookimpl
    def request_finished(self, request: Request, outcome: Outcome) -> None:
        if (choice := self._choice_behind(request)) is None:
            return
        health = self._health[request.route]
        if outcome.succeeded:
            health.answered()
        elif outcome.failure and _counts(outcome.failure, choice):
            health.failed(outcome.failure, self._context.clock.now(), self._context.settings)

    @hookimpl(tryfirst=True)
    def agent_request_error(self, request: Request, failure: Failure) -> Defer[Decision] | None:
        choice = self._choice_behind(request)
        if choice is None or not _counts(failure, choice):
            return None
        if failure.code in WORTH_RESENDING and not self._health[request.route].down:
            return None
        return Defer(partial(self._switch, request, failure, choice.own))

    @hookimpl
    def session_event(self, session: Session, event: SessionEvent) -> None:
        if event.kind == "closed":
            self._choices.pop(session.id, None)

    @hookimpl
    def plugin_status(self) -> dict[str, Any]:
        return {"modelsDown": sorted(route for route, each in self._health.items() if each.down)}

    def _choice_behind(self, request: Request) -> _Choice | None:
        """Nothing if the request is no step, or if another plugin overruled this one."""
        choice = self._choices.get(request.session.id)
        ours = choice and request.purpose == "agent" and choice.used.route == request.route
        return choice if ours else None

    def _candidates(self, own: RequestConfig) -> list[RequestConfig]:
        return [own, *(each for each in self._context.settings.backups if each.route != own.route)]

    def _is_up(self, model: RequestConfig, own: RequestConfig) -> bool:
        health = self._health[model.route]
        return not health.down and (health.proven or model is own)

    def _best(self, own: RequestConfig) -> RequestConfig:
        """The first model that is up or, with all down, the first that waiting may mend."""
        now = self._context.clock.now()

        def prospect(model: RequestConfig) -> tuple[int, float]:
            health = self._health[model.route]
            if self._is_up(model, own):
                return 0, 0
            return (
                (1, max(now, health.stated_until))
                if health.proven and not health.hopeless
                else (2, 0)
            )

        return min(self._candidates(own), key=prospect)

    async def _switch(
        self, request: Request, failure: Failure, own: RequestConfig, _: Rest[Decision]
    ) -> Retry | None:
        for model in self._candidates(own):
            untried = model.route != request.route and not self._health[model.route].proven
            if untried and (probing := self._probe_if_due(request.session.id, model)):
                await asyncio.wait([probing])
            if self._is_up(model, own):
                break
        best = self._best(own)
        health = self._health[best.route]
        if best.route == request.route:
            # If it answered another session meanwhile, a final failure must not end this task.
            revived = failure.code not in WORTH_RESENDING and not health.hopeless
            return Retry(1) if revived else None
        wait = health.stated_until - self._context.clock.now()
        return Retry(0 if health.hopeless else max(0, wait))

    def _probe_if_due(self, session_id: str, model: RequestConfig) -> asyncio.Task[object] | None:
        """All sessions share one probe of a model."""
        health = self._health[model.route]
        if health.probe is None and health.probe_at <= self._context.clock.now():
            health.probe = self._context.spawn(partial(self._probe, session_id, model))
        return health.probe

    async def _probe(self, session_id: str, model: RequestConfig) -> None:
        context, health = self._context, self._health[model.route]
        failure = await probe(context, session_id, model)
        health.probe = None
        if failure is None or failure.code == "EMPTY_RESPONSE":
            health.passed_probe()
            context.set_problem(model.route, None)
            return
        problem = bilingual(
            "{model} is not usable: {code} ({cause})",
            "{model} 不可用：{code}（{cause}）",
            model=model.route,
            code=failure.code,
            cause=printable(failure.message, 200),
        )
        if model in context.settings.backups:
            context.set_problem(model.route, problem)
        else:
            context.log.info("%s", problem)
        health.down = True
        health.failed(failure, context.clock.now(), context.settings)
        health.put_down(context.clock.now(), context.settings)

    def _announce(self, session_id: str, own: RequestConfig, used: RequestConfig) -> None:
        words = ("Using {used} while {own} fails", "{own} 出现故障，暂时改用 {used}")
        if used is own:
            words = ("Back on {own}", "已换回 {own}")
        text = bilingual(*words, own=own.route, used=used.route)
        self._context.spawn(partial(self._context.host.report_remedy, session_id, "fallback", text))


def _counts(failure: Failure, choice: _Choice) -> bool:
    """Whether a failure is the model's. A backup that refuses the request is of no use either."""
    if failure.oversized or failure.code.startswith(MENDED_ELSEWHERE):
        return False
    return choice.used is not choice.own or not failure.code.startswith(BAD_REQUEST)
