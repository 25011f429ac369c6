"""Running migrations in the background, with permission, and telling the user how it went."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Literal

from dsh_hooks import (
    Action,
    Context,
    Decision,
    HarnessError,
    Postpone,
    Retry,
    SessionState,
    Stop,
    bilingual,
)
from dsh_hooks.signals import Resumed, Waiting
from dsh_migrate_on_429 import wording
from dsh_migrate_on_429.handoff.migration import MigrationFailed, Migrator, Plan
from dsh_migrate_on_429.handoff.records import Record, Records
from dsh_migrate_on_429.settings import MigrateSettings
from dsh_migrate_on_429.state import Event, Sessions

SHORTEST_PAUSE = 0.05
type MigrationResult = Retry | Stop | Postpone | None
"""In place, failed, put off, or moved to a new session."""


def urgent_migration(state: SessionState) -> Action:
    return Action("migrate", state.session, state.config.provider if state.config else "", True)


class Runner:
    def __init__(self, context: Context[MigrateSettings]) -> None:
        self.records = Records(context.home)
        self.sessions = Sessions(self._successor_of)
        self.migrator = Migrator(context, self.records, self.sessions)
        self._context = context
        self._resuming: dict[str, asyncio.Task[None]] = {}

    def _successor_of(self, session_id: str) -> str | None:
        record = self.records.done(session_id)
        return record.successor_id if record else None

    def wake_failing_sessions(self) -> None:
        """Their failures may have a remedy now, so they need not sit out a backoff."""
        for session_id, state in self.sessions.items():
            if state.trouble.last_code:
                self._context.host.wake(session_id)

    async def decide_by_migrating(self, action: Action, plan: Plan) -> Decision | None:
        """Migrate a session whose failed request awaits a decision, and give that decision."""
        decision: asyncio.Future[Decision | None] = asyncio.get_running_loop().create_future()

        def decide(result: MigrationResult = None) -> bool:
            awaited = not decision.done()
            if awaited:
                decision.set_result(None if isinstance(result, Postpone) else result)
            return awaited

        # A task of its own: moving to a new session cancels this very turn, and outlives it.
        migration = self.start(action, plan, patient=True, deliver=decide)
        migration.add_done_callback(lambda _: decide())
        return await decision

    def start(
        self,
        action: Action,
        plan: Plan,
        *,
        patient: bool,
        on_permit: Callable[[], object] | None = None,
        deliver: Callable[[MigrationResult], bool] | None = None,
    ) -> asyncio.Task[MigrationResult]:
        """If the migration is put off, a `patient` one waits its turn.

        The user is told of a failure, unless `deliver` says that it has passed the result on.
        """
        session_id, state = plan.session_id, self.sessions[plan.session_id]

        async def migrate() -> MigrationResult:
            try:
                result = await self._when_permitted(action, plan, patient, on_permit)
                state.handle(Event.MIGRATION_OVER)
            except (MigrationFailed, HarnessError, OSError) as error:
                state.handle(Event.MIGRATION_FAILED)
                why = wording.handoff_impossible(error)
                result = Stop(
                    bilingual("{cause}. {why}", "{cause}。{why}", cause=plan.reason, why=why)
                )
            if not (deliver and deliver(result)) and isinstance(result, Stop):
                await self._context.host.give_up(session_id, result.reason)
            return result

        migration = self._context.spawn(migrate, session_id=session_id)
        state.begin_migration(migration)
        return migration

    async def _when_permitted(
        self, action: Action, plan: Plan, patient: bool, on_permit: Callable[[], object] | None
    ) -> MigrationResult:
        # An interrupted attempt has the same record, and must not discard this one's.
        if resuming := self._resuming.get(plan.session_id):
            await asyncio.wait([resuming])
        while True:
            async with self._context.host.permit(action) as objection:
                if objection is None:
                    if on_permit is not None:
                        on_permit()
                    place = await self.migrator.run(plan)
                    self.sessions[plan.session_id].history_shrank()
                    return Retry() if place == "in place" else None
            if not patient:
                self._context.log.info(
                    "%s: not yet migrated: %s", plan.session_id, objection.reason
                )
                return objection
            await self.pause(plan.session_id, objection)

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
        if self.sessions[record.session_id].may_act:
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
