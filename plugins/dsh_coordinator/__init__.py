"""coordinator: sessions that share a provider act together, in one process or in many."""

import os
from collections import defaultdict
from itertools import islice
from typing import Any

from dsh_coordinator.cooldown import Cooldown
from dsh_coordinator.pacing.traffic import Sent
from dsh_coordinator.route import TROUBLE_REMEMBERED_FOR, Route
from dsh_coordinator.settings import CoordinatorSettings
from dsh_coordinator.sharing.background import LEASE, Sharing
from dsh_coordinator.sharing.peers import Peers
from dsh_coordinator.sharing.records import Record, RouteRecord, WaitRow
from dsh_coordinator.status import cooldowns, status
from dsh_hooks import (
    Action,
    Context,
    Cooldowns,
    Defer,
    Hold,
    Outcome,
    Postpone,
    Request,
    Session,
    SessionEvent,
    bilingual,
    hookimpl,
)
from dsh_hooks.signals import CooldownBegan, Resumed, SettingsChanged, Waiting

__all__ = ["Coordinator"]

MUTEX_POLL = 0.25
MOST_ROUTES, MOST_WAITS_SHARED = 200, 500
BURST = bilingual("the provider is limiting several sessions", "服务商正在限流多个会话")
MIGRATED = bilingual("a session has migrated", "有会话刚完成迁移")
BEGUN_ELSEWHERE = bilingual("another process began a cooldown", "另一个进程开始了冷却")
MUTEX_HELD = bilingual("another session is migrating", "另一个会话正在迁移")


class Coordinator:
    Settings = CoordinatorSettings
    priority = -200

    def __init__(self, context: Context[CoordinatorSettings]) -> None:
        self._context = context
        self._routes: dict[tuple[str, str], Peers] = {}
        self._cooldowns: defaultdict[str, Cooldown] = defaultdict(Cooldown)
        self._waiting: dict[str, Waiting] = {}
        self._migrating: Action | None = None
        self._migrated_at = 0.0
        self._latest = context.clock.now()
        self._sharing = Sharing(context, self._write_record, self._read_records)

    @hookimpl
    def plugin_start(self) -> None:
        self._context.on(Waiting, self._began_to_wait)
        self._context.on(Resumed, self._resumed)
        self._context.on(SettingsChanged, self._settings_changed)
        self._sharing.started = True
        self._context.spawn(self._sharing.run)

    def _settings_changed(self, event: SettingsChanged) -> None:
        if event.plugin == self._context.name:
            self._sharing.settings_changed()
            for peers in self._routes.values():
                peers.route.apply_settings()

    def _now(self) -> float:
        """The time. If the clock has been set back, so is all that we remember."""
        now = self._context.clock.now()
        jump, self._latest = now - self._latest, now
        if jump < -1:
            for peers in self._routes.values():
                peers.route.line.shift(jump)
                peers.route.stir()
            for cooldown in self._cooldowns.values():
                cooldown.shift(jump)
        return now

    # Pacing.

    @hookimpl
    def reserve_request(self, request: Request) -> Hold | None:
        self._sharing.poke()
        return self._peers(request.provider, request.model).route.reserve(request, self._now())

    @hookimpl
    def request_answering(self, request: Request) -> None:
        self._peers(request.provider, request.model).route.answering(request)

    @hookimpl
    def request_finished(self, request: Request, outcome: Outcome) -> None:
        self._sharing.poke()
        route = self._peers(request.provider, request.model).route
        sent = route.finish(request, outcome, self._now())
        if sent is not None and request.purpose == "agent":
            self._count(request.provider, sent)

    @hookimpl
    def turn_end(self, session: Session) -> None:
        for peers in self._routes.values():
            peers.route.forget(session.id)

    @hookimpl
    def session_event(self, session: Session, event: SessionEvent) -> None:
        if event.kind in ("stopped", "closed"):
            self.turn_end(session)
            for cooldown in self._cooldowns.values():
                cooldown.settle(session.id)

    def _began_to_wait(self, wait: Waiting) -> None:
        self._sharing.poke()
        self._waiting[wait.session_id] = wait
        if wait.kind == "retry" and wait.until is not None:
            for peers in self._routes.values():
                peers.route.line.backs_off(wait.session_id, wait.until, self._now())
                peers.route.stir()

    def _resumed(self, event: Resumed) -> None:
        self._sharing.poke()
        self._waiting.pop(event.session_id, None)

    def _peers(self, provider: str, model: str) -> Peers:
        peers = self._routes.get((provider, model))
        if peers is None:
            if len(self._routes) >= MOST_ROUTES:
                self._routes = {key: kept for key, kept in self._routes.items() if kept.route.busy}
            peers = self._routes[provider, model] = Peers(
                Route(provider, model, self._context, self._now)
            )
        return peers

    # Cooldowns and the migration mutex.

    def _count(self, provider: str, sent: Sent) -> None:
        cooldown = self._cooldowns[provider]
        if sent.fate == "served":
            cooldown.settle(sent.session)
        elif sent.fate == "refused" and cooldown.is_burst(
            sent.session, sent.ended, self._context.settings, self._waiting
        ):
            self._cool_down(provider, sent.ended + self._cooldown_length, BURST)

    @property
    def _cooldown_length(self) -> float:
        return self._context.settings.global_cooldown_ms / 1000

    def _cool_down(self, provider: str, until: float, reason: str) -> None:
        self._cooldowns[provider].begin(until)
        if until > self._now():
            self._context.emit(CooldownBegan(provider, self._cooldowns[provider].until, reason))

    @hookimpl
    def permit_action(self, action: Action) -> Postpone | Defer[Postpone]:
        async def ask_the_others(_: object) -> Postpone | None:
            # The record that goes out claims the mutex, so of two rivals one at least backs off.
            await self._sharing.sync_now()
            live = self._sharing.live(self._now())
            objection = self._objection(action, any(record.migrating for record in live))
            if objection is None:
                self._cooldowns[action.provider].settle(action.session.id)
            return objection

        if objection := self._objection(action, self._migrating is not None):
            return objection
        if action.kind == "migrate":
            self._migrating = action
        return Defer(ask_the_others)

    def _objection(self, action: Action, mutex_held: bool) -> Postpone | None:
        now, cooldown = self._now(), self._cooldowns[action.provider]
        if cooldown.until > now and not action.urgent:
            reason = bilingual("{name} is in a cooldown", "{name} 正在冷却", name=action.provider)
            objection = Postpone(cooldown.until - now, reason)
        elif mutex_held and action.kind == "migrate":
            self._context.log.info("%s is not migrated yet: another session is", action.session.id)
            objection = Postpone(MUTEX_POLL * self._context.random.uniform(0.8, 1.2), MUTEX_HELD)
        else:
            return None
        cooldown.owe(action.session.id)
        return objection

    @hookimpl
    def action_finished(self, action: Action, succeeded: bool) -> None:
        if action is not self._migrating:
            return
        self._migrating = None
        if succeeded:
            self._migrated_at = self._now()
            self._cool_down(action.provider, self._migrated_at + self._cooldown_length, MIGRATED)
        self._context.spawn(self._sharing.sync_now)

    # Other processes.

    @hookimpl
    def current_cooldowns(self) -> Cooldowns:
        now = self._now()
        return cooldowns(self._all_records(now), self._cooldown_length, now)

    @hookimpl
    def plugin_status(self) -> dict[str, Any]:
        now = self._now()
        records = self._all_records(now)
        kind = "redis" if self._context.settings.store_url.strip() else "sqlite"
        store = {"sharedStore": {"kind": kind, "problem": self._sharing.problem}}
        return status(records, cooldowns(records, self._cooldown_length, now), now) | store

    def _all_records(self, now: float) -> list[Record]:
        sharing = self._sharing
        if sharing.started:
            sharing.poke()
        else:
            sharing.exchange(None, now)
            sharing.close()
        return [*sharing.records.values(), self._write_record(every_route=True)]

    def _write_record(self, every_route: bool = False) -> Record:
        now = self._now()
        waits = islice(self._waiting.values(), MOST_WAITS_SHARED)
        ends = {name: each.until for name, each in self._cooldowns.items() if each.until > now}
        routes = tuple(
            peers.write(now)
            for peers in self._routes.values()
            if every_route or peers.route.troubled(now) or peers.route.line.known
        )
        providers = {*ends, *(route.provider for route in routes)}
        return Record(
            os.getpid(),
            now,
            now + LEASE,
            self._migrating is not None,
            self._migrated_at,
            ends,
            tuple(WaitRow(wait.session_id, wait.kind, wait.cause, wait.until) for wait in waits),
            routes,
            {provider: self._context.harness.account(provider) for provider in providers},
        )

    def _read_records(self, records: dict[str, Record]) -> None:
        now = self._now()
        by_route: defaultdict[Peers, dict[str, tuple[RouteRecord, float | None]]]
        by_route = defaultdict(dict)
        for process, record in records.items():
            for provider, until in record.cooldowns.items():
                # Processes that saw the same burst differ a little on when it was.
                known_until = max(now, self._cooldowns[provider].until + 1)
                if known_until < until <= now + TROUBLE_REMEMBERED_FOR:
                    self._cool_down(provider, until, BEGUN_ELSEWHERE)
            for route in record.routes:
                written_at = record.at if record.lease > now else None
                by_route[self._peers(route.provider, route.model)][process] = route, written_at
        for peers in self._routes.values():
            for sent in peers.read(by_route[peers], now):
                self._count(peers.route.provider, sent)
