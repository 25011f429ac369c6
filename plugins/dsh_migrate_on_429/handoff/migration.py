"""The steps of one migration, and what becomes of one that was interrupted."""

import asyncio
import os
from contextlib import suppress
from functools import partial
from hashlib import sha256
from typing import Literal
from uuid import uuid4

from attrs import evolve, frozen
lazy import psutil

from dsh_hooks import (
    Context,
    HarnessError,
    Message,
    Request,
    SessionState,
    UnknownSession,
    bilingual,
    redact,
)
from dsh_hooks.signals import Migrated
from dsh_migrate_on_429.handoff.digest import Digest, verbatim
from dsh_migrate_on_429.handoff.items import Item
from dsh_migrate_on_429.handoff.message import Handoff
from dsh_migrate_on_429.handoff.records import Record, Records, record_id
from dsh_migrate_on_429.handoff.story import Stories, Story
from dsh_migrate_on_429.handoff.summary import summarise
from dsh_migrate_on_429.handoff.trimming import trim
from dsh_migrate_on_429.settings import MigrateSettings
from dsh_migrate_on_429.sizing import Budget
from dsh_migrate_on_429.state import Sessions

IDLE_TIMEOUT = 30
OWNER_PATIENCE = 600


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
        self, context: Context[MigrateSettings], records: Records, sessions: Sessions
    ) -> None:
        self._context = context
        self._harness = context.harness
        self._records = records
        self._sessions = sessions
        self.stories = Stories(context, records)

    async def digest(self, session_id: str) -> Digest:
        return await self.stories.digest(session_id)

    async def preview(self, session_id: str, budget: Budget) -> str:
        story = await self.stories.read(session_id, budget.details, save=False)
        story = evolve(story, stopped=_stopped(story.state))
        file, queued = str(self._records.folder / "(not written).md"), _quotable(story.state)
        return Handoff(story, budget, "a preview", file, _as_items(story, queued)).message()

    async def trim(self, request: Request, limit_tokens: int) -> bool:
        """Prune old tool results in place, and say whether a third of the limit is now free.

        If pruning cannot free that much, nothing is changed.
        """
        return await trim(
            self._context, self.stories, request, limit_tokens * 2 // 3, limit_tokens // 2
        )

    async def run(self, plan: Plan) -> Literal["moved", "in place"]:
        state = await self._harness.inspect(plan.session_id)
        record, stopped = self._new_record(plan), _stopped(state)
        try:
            if self._wants_new_session(state):
                identifier = record_id(plan.session_id)
                moving = evolve(record, id=identifier, successor_id=f"session-{identifier}")
                # On Windows, the host's parent is a launcher.
                owner = int(os.environ.get("DSH_HOOKS_HARNESS_PID") or os.getppid())
                try:
                    await self._move(evolve(moving, turn=state.turn, owner=owner), stopped)
                    return "moved"
                except OSError as error:
                    # In place is one step, so it needs no record to be safe.
                    self._context.log.warning(
                        "handing off in place, for want of a record: %s", error
                    )
                    if not (await self._harness.inspect(plan.session_id)).running:
                        plan = evolve(plan, digest=None)
            if plan.digest is None:
                await self._suspend(plan.session_id)
            record, message = await self._prepare(record, stopped, summary=True)
            if plan.digest is None and not stopped:
                go_on = Message(self._context.settings.continue_text)
                await self._harness.send(plan.session_id, go_on)
            await self._replace(record, message)
            return "in place"
        finally:
            with suppress(HarnessError):
                await self._harness.release(plan.session_id)

    async def replace_while_held(self, plan: Plan) -> None:
        """Hand off in place, with no request of its own, while the session's step is held back."""
        await self._replace(*await self._prepare(self._new_record(plan), False, summary=False))

    def _new_record(self, plan: Plan) -> Record:
        now, ends = round(self._context.clock.now() * 1000), (plan.session_id, plan.session_id)
        return Record(str(uuid4()), *ends, now, redact(plan.reason), plan.budget)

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
            raise MigrationFailed(
                bilingual(
                    "the session or a sub-agent was still working after {seconds} s",
                    "{seconds} 秒后会话或其子代理仍在运行",
                    seconds=IDLE_TIMEOUT,
                )
            ) from None

    async def _move(self, record: Record, stopped: bool) -> None:
        old, new = record.session_id, record.successor_id
        self._records.begin(record)
        try:
            await self._suspend(old)
            before = (await self._harness.inspect(old)).queued
            record, message = await self._prepare(record, stopped, summary=True)
            await asyncio.to_thread(self._records.begin, record)
            await self._harness.create_successor(old, new)
            state = await self._harness.inspect(old)
            self._sessions[new].pin(state.config)
            # A message that the user has edited meanwhile is passed on, though it was quoted.
            drop = [m.id for m in state.queued if m.automatic or _mark(m) in record.quoted]
            if stopped and set(state.queued) <= set(before):
                await self._harness.hand_over(old, new, message, drop, stopped=True)
            else:
                await self._harness.hand_over(old, new, message, drop)
        except BaseException:
            # If the harness is gone too, the record stays for the next start.
            with suppress(HarnessError, OSError):
                await self._conclude(record)
            if self._sessions[old].successor is None:
                raise
        else:
            await self._commit(record)

    async def _replace(self, record: Record, message: Message) -> None:
        await self._harness.replace_history(record.session_id, message)
        with suppress(OSError):  # The session's own log holds the whole story.
            self._records.begin(record)
            self._records.commit(record)
        outcome = bilingual("The history was replaced by a handoff", "历史已由交接消息取代")
        await self._announce(record, outcome)

    async def _prepare(
        self, record: Record, stopped: bool, *, summary: bool
    ) -> tuple[Record, Message]:
        """Archive the session, write the handoff's file, and give the message."""
        session_id, moving = record.session_id, record.successor_id != record.session_id
        story = evolve(await self.stories.read(session_id, record.budget.details), stopped=stopped)
        file = str(self._records.document(record))
        build = partial(Handoff, story, record.budget, record.reason, file, new_session=moving)
        quoted = _quotable(story.state) if moving else []
        if not quoted and not any(item.kind in ("user", "report") for item in story.items):
            raise MigrationFailed(bilingual("the session has no task yet", "该会话还没有任务"))
        handoff = await asyncio.to_thread(build, _as_items(story, quoted))
        summarised = ""
        if summary and self._context.settings.llm_summary:
            summarised = await summarise(self._context, session_id, handoff)
            # The user may have written while the model did.
            if moving and (now := _quotable(await self._harness.inspect(session_id))) != quoted:
                quoted, handoff = now, await asyncio.to_thread(build, _as_items(story, now))
        text = await asyncio.to_thread(handoff.message, summarised)
        record = evolve(record, file=file, llm=bool(summarised))
        try:
            await asyncio.to_thread(self._records.write_document, record, handoff.document(text))
        except OSError as error:
            if handoff.cut_words:
                raise MigrationFailed(
                    bilingual(
                        "the user's words need a handoff file, which cannot be written: {error}",
                        "用户的原话需要存入交接文件，但无法写入：{error}",
                        error=error,
                    )
                ) from None
            record = evolve(record, file=None)
        if moving:
            digest = evolve(story.digest, items=[*story.digest.items, *_as_items(story, quoted)])
            record = evolve(record, digest=digest, quoted=list(map(_mark, quoted)))
        return record, Message(text, record.message_id, attachments_of=story.unanswered_ids)

    async def _commit(self, record: Record) -> None:
        self._sessions[record.session_id].moved_to(record.successor_id)
        with suppress(OSError):  # It is then committed at the next start.
            self._records.commit(record)
        moved = bilingual("The task moved to {new}", "任务已转到 {new}", new=record.successor_id)
        await self._announce(record, moved)

    async def _announce(self, record: Record, outcome: str) -> None:
        self._context.log.info("%s: %s (%s)", record.session_id, outcome, record.reason)
        ends = (record.session_id, record.successor_id)
        self._context.emit(Migrated(*ends, record.reason, record.file))
        self.stories.finish_archives()
        note = bilingual("{outcome}: {why}", "{outcome}：{why}", outcome=outcome, why=record.reason)
        with suppress(HarnessError):
            await self._harness.note(record.session_id, note)

    async def _conclude(self, record: Record) -> bool:
        """Commit if the successor got the handoff, else roll back; say which."""
        delivered = await self._delivered(record)
        with suppress(HarnessError):
            await self._keep_one_queue(record, delivered)
        if delivered:
            await self._commit(record)
        else:
            self._records.discard(record)
        return delivered

    async def _keep_one_queue(self, record: Record, delivered: bool) -> None:
        """A kill between copying the queue and emptying it leaves it in both sessions."""
        old, new = record.session_id, record.successor_id
        waiting = (await self._harness.inspect(old)).queued
        copies = {message.id for message in (await self._harness.inspect(new)).queued}
        if not delivered:
            if copies:
                await self._harness.discard_queued(new, list(copies))
        elif waiting:
            copies |= {entry.id async for page in self._harness.history(new) for entry in page}
            moved = [m.id for m in waiting if m.id in copies or _mark(m) in record.quoted]
            await self._harness.discard_queued(old, moved + [m.id for m in waiting if m.automatic])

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


def _stopped(state: SessionState) -> bool:
    return not state.running and state.last_end is not None and state.last_end.by_user


def _quotable(state: SessionState) -> list[Message]:
    """Queued messages that lose nothing as text. The others are passed on as they are."""
    return [message for message in state.queued if message.plain and not message.automatic]


def _mark(message: Message) -> str:
    """Stands for a message in a record, and changes when the message is edited."""
    return sha256(ascii((message.id, message.text)).encode()).hexdigest()[:16]


def _as_items(story: Story, queued: list[Message]) -> list[Item]:
    session, end = len(story.digest.sessions), story.entries[-1].position if story.entries else 0
    return [Item("user", verbatim(m.text), session, at) for at, m in enumerate(queued, end + 1)]
