"""coordinator: sessions that share a provider act together."""

from collections import defaultdict
from typing import Any

from dsh_coordinator._cooldown import Cooldown
from dsh_coordinator._settings import CoordinatorSettings
from dsh_hooks import Action, Context, Outcome, Postpone, Request, Session, SessionEvent, hookimpl
from dsh_hooks.signals import CooldownBegan

__all__ = ["Coordinator"]

MUTEX_POLL = 0.25


class Coordinator:
    Settings = CoordinatorSettings
    priority = -200

    def __init__(self, context: Context[CoordinatorSettings]) -> None:
        self._context = context
        self._cooldowns: defaultdict[str, Cooldown] = defaultdict(Cooldown)
        self._migrating: Action | None = None
        self._migrated_at = 0.0

    @hookimpl(tryfirst=True)
    def agent_request_error(self) -> None:
        return None

    @hookimpl
    def request_finished(self, request: Request, outcome: Outcome) -> None:
        if request.purpose != "agent":
            return
        cooldown, failure = self._cooldowns[request.provider], outcome.failure
        if outcome.succeeded:
            cooldown.settle(request.session.id)
        elif failure and failure.code == "RATE_LIMIT" and not failure.oversized:
            now = self._context.clock.now()
            if cooldown.is_burst(request.session.id, now, self._context.settings):
                self._begin(request.provider, "the provider is limiting several sessions")

    @hookimpl
    def session_event(self, session: Session, event: SessionEvent) -> None:
        if event.kind in ("stopped", "closed"):
            for cooldown in self._cooldowns.values():
                cooldown.settle(session.id)

    @hookimpl
    def permit_action(self, action: Action) -> Postpone | None:
        cooldown = self._cooldowns[action.provider]
        left = cooldown.until - self._context.clock.now()
        if left > 0 and not action.urgent:
            cooldown.owe(action.session.id)
            return Postpone(left, f"{action.provider} is in a cooldown")
        if action.kind == "migrate":
            if self._migrating is not None:
                cooldown.owe(action.session.id)
                self._context.log.info("%s: another session is migrating", action.session.id)
                return Postpone(MUTEX_POLL, "another session is migrating")
            self._migrating = action
        cooldown.settle(action.session.id)
        return None

    @hookimpl
    def action_finished(self, action: Action, succeeded: bool) -> None:
        if action is self._migrating:
            self._migrating = None
            if succeeded:
                self._migrated_at = self._context.clock.now()
                self._begin(action.provider, "a session has migrated")

    @hookimpl
    def plugin_status(self) -> dict[str, Any]:
        now = self._context.clock.now()
        active = {
            provider: round(cooldown.until * 1000)
            for provider, cooldown in self._cooldowns.items()
            if cooldown.until > now
        }
        return {
            "globalCooldown": {
                "active": bool(active),
                "until": max(active.values(), default=0),
                "cooldownMs": self._context.settings.global_cooldown_ms,
                "inflight": self._migrating is not None,
                "lastMigrationAt": round(self._migrated_at * 1000),
                "providers": active,
            }
        }

    def _begin(self, provider: str, reason: str) -> None:
        cooldown = self._cooldowns[provider]
        cooldown.begin(self._context.clock.now() + self._context.settings.global_cooldown_ms / 1000)
        self._context.emit(CooldownBegan(provider, cooldown.until, reason))
