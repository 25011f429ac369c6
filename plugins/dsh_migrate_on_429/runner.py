"""Running migrations in the background, with permission, and telling the user how it went."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Literal, TypeAlias

from dsh_hooks import Action, Context, HarnessError, Postpone, Retry, SessionState, Stop, redact
from dsh_hooks.signals import GaveUp, Resumed, Waiting
from dsh_migrate_on_429.handoff.migration import MigrationFailed, Migrator, Plan
from dsh_migrate_on_429.handoff.records import Record, Records
from dsh_migrate_on_429.settings import MigrateSettings
from dsh_migrate_on_429.watch import Watch, Watches

SHORTEST_PAUSE = 0.05
Outcome: TypeAlias = Retry | Stop | Postpone | None
"""In place, failed, put off, or moved to a new session."""


def urgent_migration(state: SessionState) -> Action:
    return Action("migrate", state.session, state.config.provider if state.config else "", True)


class Runner:
    def __init__(self, context: Context[MigrateSettings]) -> None:
        self.records = Records(context.home)
        self.watches = Watches(self.records)
        self.migrator = Migrator(context, self.records, self.watches)
        self._context = context
        self._resuming: dict[str, asyncio.Task[None]] = {}

    def start(
        self, action: Action, plan: Plan, *, patient: bool, on_permit: Callable[[], object] = tuple
    ) -> asyncio.Task[Outcome]:
        """If the migration is put off, a `patient` one waits its turn."""
        watch = self.watches[plan.session_id]

        async def migrate() -> Outcome:
            # An interrupted attempt has the same record, and must not discard this one's.
            if resuming := self._resuming.get(plan.session_id):
                await asyncio.wait([resuming])
            while True:
                async with self._context.host.permit(action) as objection:
                    if objection is None:
                        on_permit()
                        return await self._carry_out(watch, plan)
                if not patient:
                    self._context.log.info(
                        "%s: not yet migrated: %s", plan.session_id, objection.reason
                    )
                    return objection
                await self.pause(plan.session_id, objection)

        async def migrate_or_report() -> Outcome:
            try:
                return await migrate()
            except (MigrationFailed, HarnessError, OSError) as error:
                return await self._failed(watch, plan, error)

        watch.migration = self._context.spawn(migrate_or_report, session_id=plan.session_id)
        return watch.migration

    async def _carry_out(self, watch: Watch, plan: Plan) -> Retry | None:
        outcome = await self.migrator.run(plan)
        watch.clear()
        watch.max_tokens, watch.user_wrote = None, False
        return Retry() if outcome == "in place" else None

    async def _failed(self, watch: Watch, plan: Plan, error: Exception) -> Stop:
        watch.failed = True
        stop = Stop(f"{plan.reason}, and the handoff failed: {error}")
        # A request that still awaits this decision reports it itself.
        if not watch.deciding:
            await self.give_up(plan.session_id, stop.reason)
        return stop

    def resume(self) -> None:
        """Finish, or roll back, each migration that a dead host began."""
        for record in self.records.pending():
            work, session_id = partial(self._resume, record), record.session_id
            self._resuming[session_id] = self._context.spawn(work, session_id=session_id)

    async def _resume(self, record: Record) -> None:
        try:
            if not await self.migrator.resume(record):
                return
            state = await self._context.harness.inspect(record.session_id)
        except (HarnessError, OSError) as error:
            self._context.log.warning("%s stays half migrated: %s", record.session_id, error)
            return
        if self.watches[record.session_id].armed:
            plan = Plan(record.session_id, record.reason, record.budget)
            self.start(urgent_migration(state), plan, patient=True)

    async def pause(self, session_id: str, pause: Postpone, code: str | None = None) -> None:
        """Wait visibly: for a continue after a failure with this code, or else for a migration."""
        context = self._context
        until = context.clock.now() + pause.delay
        kind: Literal["continue", "hold"] = "continue" if code else "hold"
        context.emit(Waiting(session_id, kind, context.name, pause.reason, until, code))
        try:
            await context.clock.sleep(max(pause.delay, SHORTEST_PAUSE))
        finally:
            context.emit(Resumed(session_id))

    async def give_up(self, session_id: str, reason: str) -> None:
        self._context.log.info("%s: stopped: %s", session_id, reason)
        self._context.emit(GaveUp(session_id, redact(reason)))
        with suppress(HarnessError):
            await self._context.harness.note(session_id, f"Stopped: {reason}")
