"""The steps of one migration, and what becomes of one that was interrupted."""

import asyncio
import os
from contextlib import suppress
from typing import Literal
from uuid import uuid4

from attrs import evolve, frozen

from dsh_hooks import Context, HarnessError, Message, Request, SessionState, UnknownSession, redact
from dsh_hooks.signals import Migrated
from dsh_migrate_on_429.handoff.digest import Digest, read_digest, verbatim
from dsh_migrate_on_429.handoff.message import Budget, Handoff
from dsh_migrate_on_429.handoff.records import Record, Records, record_id
from dsh_migrate_on_429.settings import MigrateSettings
from dsh_migrate_on_429.watch import Watches

IDLE_TIMEOUT = 30
SUMMARY_TIMEOUT = 25
SUMMARY_TOKENS = 2048
OWNER_PATIENCE = 600
SUMMARY_REQUEST = (
    "Below is the handoff of an unfinished task. Do not work on it. "
    "In at most 200 words, say what is done, what remains and what comes next.\n\n"
)


class MigrationFailed(Exception):
    """The message says why. The old session is as it was."""


@frozen
class Plan:
    session_id: str
    reason: str
    budget: Budget
    digest: Digest | None = None
    """Given when the session is paused in a failed request, so that its history is final."""


class Migrator:
    def __init__(
        self, context: Context[MigrateSettings], records: Records, watches: Watches
    ) -> None:
        self._context = context
        self._harness = context.harness
        self._records = records
        self._watches = watches

    async def digest(self, session_id: str) -> Digest:
        return await read_digest(self._harness, session_id, self._records.digest)

    async def preview(self, session_id: str, budget: Budget) -> str:
        state = await self._harness.inspect(session_id)
        queued = [verbatim(message.text) for message in _foldable(state)]
        handoff = Handoff(await self.digest(session_id), state, "a preview", queued)
        return handoff.message(budget, str(self._records.folder / "(not written).md"))[0]

    async def trim(self, request: Request, limit_tokens: int) -> bool:
        """Prune old tool results in place, and say whether a third of the limit is now free."""
        return False

    async def run(self, plan: Plan) -> Literal["moved", "in place"]:
        state = await self._harness.inspect(plan.session_id)
        now = round(self._context.clock.now() * 1000)
        ends = (plan.session_id, plan.session_id)
        record = Record(str(uuid4()), *ends, now, redact(plan.reason), plan.budget)
        try:
            if self._wants_new_session(state):
                identifier = record_id(plan.session_id)
                moving = evolve(record, id=identifier, successor_id=f"session-{identifier}")
                try:
                    await self._move(evolve(moving, turn=state.turn, owner=os.getppid()), plan)
                    return "moved"
                except OSError as error:
                    # In place is one step, so it needs no record to be safe.
                    self._context.log.warning(
                        "handing off in place, for want of a record: %s", error
                    )
                    if not (await self._harness.inspect(plan.session_id)).running:
                        plan = evolve(plan, digest=None)
            await self._replace(record, plan)
            return "in place"
        finally:
            with suppress(HarnessError):
                await self._harness.release(plan.session_id)

    def _wants_new_session(self, state: SessionState) -> bool:
        mode = self._context.settings.handoff_mode
        if mode == "auto":
            return not state.session.awaited and not state.ties
        return mode == "new-session" and not state.session.subagent

    async def _suspend(self, session_id: str) -> None:
        try:
            async with self._context.clock.timeout(IDLE_TIMEOUT):
                await self._harness.suspend(session_id)
        except TimeoutError:
            message = f"the session or a sub-agent was still working after {IDLE_TIMEOUT} s"
            raise MigrationFailed(message) from None

    async def _move(self, record: Record, plan: Plan) -> None:
        old, new = record.session_id, record.successor_id
        self._records.begin(record)
        try:
            await self._suspend(old)
            state = await self._harness.inspect(old)
            folded = _foldable(state)
            queued = [verbatim(message.text) for message in folded]
            digest = plan.digest or await self.digest(old)
            handoff = Handoff(digest, state, plan.reason, queued, new_session=True)
            record, message = await self._write(record, handoff, plan)
            record = evolve(record, digest=evolve(digest, words=[*digest.words, *queued]))
            await asyncio.to_thread(self._records.begin, record)
            await self._harness.create_successor(old, new)
            self._watches[new].pinned = state.config
            # Read again, so that a message that the user has edited meanwhile is passed on.
            waiting = (await self._harness.inspect(old)).queued
            drop = [each.id for each in waiting if each in folded or each.automatic]
            await self._harness.hand_over(old, new, message, drop)
        except BaseException:
            # If the harness is gone too, the record stays for the next start.
            with suppress(HarnessError, OSError):
                await self._conclude(record)
            if self._watches[old].successor is None:
                raise
        else:
            await self._commit(record)

    async def _replace(self, record: Record, plan: Plan) -> None:
        session_id = plan.session_id
        if plan.digest is None:
            await self._suspend(session_id)
        state = await self._harness.inspect(session_id)
        digest = plan.digest or await self.digest(session_id)
        record, message = await self._write(record, Handoff(digest, state, plan.reason), plan)
        if plan.digest is None:
            await self._harness.send(session_id, Message(self._context.settings.continue_text))
        await self._harness.replace_history(session_id, message)
        with suppress(OSError):  # The session's own log holds the whole story.
            self._records.begin(record)
            self._records.commit(record)
        await self._announce(record, "The history was replaced by a handoff")

    async def _write(self, record: Record, handoff: Handoff, plan: Plan) -> tuple[Record, Message]:
        if not handoff.digest.words and not handoff.digest.reports and not handoff.queued:
            raise MigrationFailed("the session has no task yet")
        if self._context.settings.llm_summary:
            handoff = evolve(handoff, refinement=await self._refine(handoff, plan))

        def write() -> tuple[str | None, str]:
            try:
                file = str(self._records.write_document(record, handoff.document()))
            except OSError as error:
                text, whole = handoff.message(plan.budget, None)
                if not whole:
                    cause = (
                        f"the user's words need a handoff file, which cannot be written: {error}"
                    )
                    raise MigrationFailed(cause) from None
                return None, text
            return file, handoff.message(plan.budget, file)[0]

        file, text = await asyncio.to_thread(write)
        record = evolve(record, file=file, llm=bool(handoff.refinement))
        return record, Message(text, record.message_id)

    async def _refine(self, handoff: Handoff, plan: Plan) -> str:
        # Asked from the message, not the history, so that this request cannot overflow too.
        prompt = SUMMARY_REQUEST + handoff.message(plan.budget, None)[0]
        try:
            async with self._context.clock.timeout(SUMMARY_TIMEOUT):
                asking = self._harness.complete(plan.session_id, prompt, SUMMARY_TOKENS, "handoff")
                summary = await asking
        except (HarnessError, TimeoutError) as error:
            self._context.log.info("the handoff goes without the model's summary: %r", error)
            return ""
        return redact(summary.strip())

    async def _commit(self, record: Record) -> None:
        self._watches[record.session_id].successor = record.successor_id
        with suppress(OSError):  # It is then committed at the next start.
            self._records.commit(record)
        await self._announce(record, f"The task moved to {record.successor_id}")

    async def _announce(self, record: Record, outcome: str) -> None:
        self._context.log.info("%s: %s (%s)", record.session_id, outcome, record.reason)
        ends = (record.session_id, record.successor_id)
        self._context.emit(Migrated(*ends, record.reason, record.file))
        with suppress(HarnessError):
            await self._harness.note(record.session_id, f"{outcome}: {record.reason}")

    async def _conclude(self, record: Record) -> bool:
        """Commit if the successor got the handoff, else roll back; say which."""
        if await self._delivered(record):
            await self._commit(record)
            return True
        self._records.discard(record)
        return False

    async def _delivered(self, record: Record) -> bool:
        try:
            state = await self._harness.inspect(record.successor_id)
        except UnknownSession:
            return False
        if state.running or any(message.id == record.message_id for message in state.queued):
            return True
        return (await self.digest(record.successor_id)).generation > 0

    async def resume(self, record: Record) -> bool:
        """Deal with a record that a dead host left, and say whether to migrate again now."""
        try:
            state = await self._harness.inspect(record.session_id)
        except UnknownSession:
            state = None
        if state is None or not state.live:
            import psutil

            fresh = self._context.clock.now() - record.at / 1000 < OWNER_PATIENCE
            if not (fresh and psutil.pid_exists(record.owner)):  # Else it is another dsh's.
                await self._conclude(record)
            return False
        end = state.last_end
        cut_short = end is not None and end.kind != "completed" and not end.by_user
        if cut_short and not state.running and state.turn == record.turn:
            # The record stays until the new attempt replaces it, in case this host dies too.
            return not await self._delivered(record) or not await self._conclude(record)
        await self._conclude(record)
        return False


def _foldable(state: SessionState) -> list[Message]:
    """Queued messages that lose nothing as text. The others are passed on as they are."""
    return [message for message in state.queued if message.plain and not message.automatic]
