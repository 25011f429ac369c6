"""coordinator: sessions that share a provider act together, in one process or in many."""

import os
from collections import defaultdict
from functools import partial
from itertools import islice
from typing import Any

from attrs import evolve

from dsh_coordinator.cooldown import Cooldown
from dsh_coordinator.peers import Peers
from dsh_coordinator.queue import Queue
from dsh_coordinator.records import Record, WaitRow
from dsh_coordinator.route import FORGOTTEN_AFTER
from dsh_coordinator.settings import CoordinatorSettings
from dsh_coordinator.sharing import LEASE, Sharing
from dsh_coordinator.status import status
from dsh_coordinator.traffic import Sent
from dsh_hooks import (
    Action,
    Context,
    Decision,
    Defer,
    Failure,
    Hold,
    Outcome,
    Postpone,
    Request,
    Rest,
    Retry,
    Session,
    SessionEvent,
    hookimpl,
)
from dsh_hooks.signals import CooldownBegan, Resumed, Waiting

__all__ = ["Coordinator"]

MUTEX_POLL = 0.25
BACK_IN_LINE_AFTER = 1.0
MOST_ROUTES, MOST_WAITS_SHARED = 200, 500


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
        self._sharing = Sharing(context, self._tell, self._hear)

    @hookimpl
    def plugin_start(self) -> None:
        self._context.on(Waiting, self._follow)
        self._context.on(Resumed, self._follow)
        self._sharing.started = True
        self._context.spawn(self._sharing.run)

    # Pacing.

    @hookimpl
    def reserve_request(self, request: Request) -> Hold | None:
        self._sharing.poke()
        queue = self._route(request.provider, request.model).queue
        return queue.admit(request, self._context.clock.now())

    @hookimpl
    def request_finished(self, request: Request, outcome: Outcome) -> None:
        self._sharing.poke()
        queue = self._route(request.provider, request.model).queue
        sent = queue.finish(request, outcome, self._context.clock.now())
        if sent is not None and request.purpose == "agent":
            self._count(request.provider, sent)

    @hookimpl(tryfirst=True)
    def agent_request_error(self, failure: Failure, request: Request) -> Defer[Decision] | None:
        route = self._routes.get((request.provider, request.model))
        if route is None or not route.queue.keeps_place(request.session.id):
            return None
        return Defer(partial(_back_in_line, max(failure.retry_after or 0, BACK_IN_LINE_AFTER)))

    @hookimpl
    def turn_end(self, session: Session) -> None:
        for route in self._routes.values():
            route.queue.forget(session.id)

    @hookimpl
    def session_event(self, session: Session, event: SessionEvent) -> None:
        if event.kind in ("stopped", "closed"):
            self.turn_end(session)
            for cooldown in self._cooldowns.values():
                cooldown.settle(session.id)

    def _route(self, provider: str, model: str) -> Peers:
        route = self._routes.get((provider, model))
        if route is None:
            if len(self._routes) >= MOST_ROUTES:
                self._routes = {key: kept for key, kept in self._routes.items() if kept.queue.busy}
            queue = Queue(f"{provider}/{model}", self._context)
            route = self._routes[provider, model] = Peers(queue, provider, model)
        return route

    # Cooldowns and the migration mutex.

    def _count(self, provider: str, sent: Sent) -> None:
        cooldown = self._cooldowns[provider]
        if sent.fate == "served":
            cooldown.settle(sent.session)
        elif sent.fate == "refused":
            settings = self._context.settings
            if cooldown.is_burst(sent.session, sent.ended, settings):
                until = sent.ended + settings.global_cooldown_ms / 1000
                self._cool_down(provider, until, "the provider is limiting several sessions")

    def _cool_down(self, provider: str, until: float, reason: str) -> None:
        self._cooldowns[provider].begin(until)
        if until > self._context.clock.now():
            self._context.emit(CooldownBegan(provider, self._cooldowns[provider].until, reason))

    @hookimpl
    def permit_action(self, action: Action) -> Postpone | Defer[Postpone]:
        async def ask_the_others(_: object) -> Postpone | None:
            # The record that goes out claims the mutex, so of two rivals one at least backs off.
            await self._sharing.sync_now()
            live = self._sharing.live(self._context.clock.now())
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
        context, cooldown = self._context, self._cooldowns[action.provider]
        left = cooldown.until - context.clock.now()
        if left > 0 and not action.urgent:
            objection = Postpone(left, f"{action.provider} is in a cooldown")
        elif mutex_held and action.kind == "migrate":
            context.log.info("%s is not migrated yet: another session is", action.session.id)
            delay = MUTEX_POLL * context.random.uniform(0.8, 1.2)
            objection = Postpone(delay, "another session is migrating")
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
            self._migrated_at = self._context.clock.now()
            until = self._migrated_at + self._context.settings.global_cooldown_ms / 1000
            self._cool_down(action.provider, until, "a session has migrated")
        self._context.spawn(self._sharing.sync_now)

    # Other processes.

    @hookimpl
    def plugin_status(self) -> dict[str, Any]:
        now, sharing, settings = self._context.clock.now(), self._sharing, self._context.settings
        if sharing.started:
            sharing.poke()
        else:
            sharing.exchange(None, now)
            sharing.close()
        records = [*sharing.records.values(), self._tell(now, every_route=True)]
        store = {"kind": "redis" if settings.store_url.strip() else "sqlite"}
        return status(records, settings.global_cooldown_ms, now) | {
            "sharedStore": store | {"problem": sharing.problem}
        }

    def _follow(self, event: Waiting | Resumed) -> None:
        self._sharing.poke()
        if isinstance(event, Waiting):
            self._waiting[event.session_id] = event
        else:
            self._waiting.pop(event.session_id, None)

    def _tell(self, now: float, every_route: bool = False) -> Record:
        waits = islice(self._waiting.values(), MOST_WAITS_SHARED)
        cooldowns = {name: each.until for name, each in self._cooldowns.items() if each.until > now}
        routes = tuple(
            route.tell(now)
            for route in self._routes.values()
            if every_route
            or now - route.queue.troubled_at < FORGOTTEN_AFTER
            or route.queue.route.known_limit()
            or route.queue.route.announced
        )
        providers = {*cooldowns, *(route.provider for route in routes)}
        return Record(
            os.getpid(),
            now,
            now + LEASE,
            self._migrating is not None,
            self._migrated_at,
            cooldowns,
            tuple(WaitRow(wait.session_id, wait.kind, wait.cause, wait.until) for wait in waits),
            routes,
            {provider: self._context.harness.account(provider) for provider in providers},
        )

    def _hear(self, records: dict[str, Record], now: float) -> None:
        heard: defaultdict[Peers, dict[str, Any]] = defaultdict(dict)
        for process, record in records.items():
            for provider, until in record.cooldowns.items():
                # Processes that saw the same burst differ a little on when it was.
                if max(now, self._cooldowns[provider].until + 1) < until <= now + FORGOTTEN_AFTER:
                    self._cool_down(provider, until, "another process began a cooldown")
            for route in record.routes:
                written_at = record.at if record.lease > now else None
                heard[self._route(route.provider, route.model)][process] = route, written_at
        for peers in self._routes.values():
            peers.hear(heard[peers], now, self._count)


async def _back_in_line(longest: float, rest: Rest[Decision]) -> Decision | None:
    """The queue decides when the request goes, so a long backoff would only keep others waiting."""
    decision = await rest()
    if isinstance(decision, Retry) and decision.delay > longest:
        return evolve(decision, delay=longest)
    return decision
