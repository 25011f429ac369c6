"""Reading a task's story: the session's own history, after all that the archive has before it."""

import asyncio
import json
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

from attrs import evolve, frozen

from dsh_hooks import Context, Entry, HarnessError, SessionState, redact, write_private
from dsh_migrate_on_429.handoff.archive import UNFINISHED, Archive, session_key
from dsh_migrate_on_429.handoff.digest import Digest, digest_of, opening_handoff
from dsh_migrate_on_429.handoff.items import Item, items_of
from dsh_migrate_on_429.handoff.records import Records
from dsh_migrate_on_429.handoff.transcript import quoted_words

STEPS_AT_EACH_END = 300
"""Of a longer session, the middle is archived in the background, so that nobody waits for it."""
LEAST_READ = 500_000
READ_PER_BYTE_OF_ROOM = 3
WITHHELD = "[withheld"
"""How `Harness.history` begins an entry whose content the provider refuses."""


@frozen
class Story:
    state: SessionState
    digest: Digest
    """Its `sessions` end with this one."""
    entries: Sequence[Entry]
    """This session's own."""
    items: Sequence[Item]
    """The task's beginning and its latest part, and all of the user's words between."""
    archive: Path | None
    """The folder, unless it could not be written."""
    stopped: bool = False
    """The user had stopped the task."""

    @property
    def unanswered_ids(self) -> tuple[str, ...]:
        """Of this session's messages since the model's last answer."""
        since = takewhile(lambda entry: entry.kind != "assistant", reversed(self.entries))
        return tuple(entry.id for entry in since if entry.kind in ("user", "automatic"))


class Stories:
    def __init__(self, context: Context[Any], records: Records) -> None:
        self._context = context
        self._records = records
        self._finishing: set[Path] = set()

    async def _entries(self, session_id: str) -> list[Entry]:
        pages = self._context.harness.history(session_id, STEPS_AT_EACH_END)
        return [entry async for page in pages for entry in page]

    async def digest(self, session_id: str) -> Digest:
        entries = await self._entries(session_id)
        return await asyncio.to_thread(digest_of, entries, self._records.digest)

    async def read(self, session_id: str, room: int, *, save: bool = True) -> Story:
        """Read enough to fill `room` bytes well, and bring the archive up to date."""
        state = await self._context.harness.inspect(session_id)
        entries = await self._entries(session_id)
        return await asyncio.to_thread(self._assemble, state, entries, room, save)

    def _assemble(self, state: SessionState, entries: list[Entry], room: int, save: bool) -> Story:
        digest = digest_of(entries, self._records.digest)
        digest.sessions = [*digest.sessions, session_key(state)]
        archive = Archive(self._records.archives, digest.sessions)
        gaps = [at for at, entry in enumerate(entries) if entry.kind == "gap"]
        ends = [entries[: gaps[0]], entries[gaps[-1] + 1 :]] if gaps else [entries]
        middle_missing = bool(gaps) and not archive.has(ends[1][0])
        for end in ends:
            archive.add(end)
        archived = archive.read_ends(max(LEAST_READ, READ_PER_BYTE_OF_ROOM * room))
        folder: Path | None = archive.folder
        if save:
            try:
                if middle_missing:
                    job = {"session_id": state.session.id, "keys": digest.sessions}
                    job_text = json.dumps(job | {"before": ends[1][0].position})
                    write_private(archive.unfinished, job_text.encode())
                archive.save()
                self._records.make_private()
            except OSError as error:
                self._context.log.warning("the archive cannot be written: %s", error)
                folder = None
        return Story(state, digest, entries, _merged(archived, digest, entries), folder)

    def finish_archives(self) -> None:
        """In the background, archive the middles that were skipped, also by a host that died."""
        for job in set(self._records.archives.glob(f"*{UNFINISHED}")) - self._finishing:
            self._finishing.add(job)
            self._context.spawn(partial(self._finish, job))

    async def _finish(self, path: Path) -> None:
        try:
            written = path.read_bytes()
            await self._archive_all(**json.loads(written))
            with suppress(FileNotFoundError):
                if path.read_bytes() == written:  # Else a later reading has skipped more.
                    path.unlink()
        except (HarnessError, OSError, ValueError, TypeError) as error:
            self._context.log.warning("the archive in %s has a gap: %s", path.parent, error)
        finally:
            self._finishing.remove(path)

    async def _archive_all(self, session_id: str, keys: list[str], before: int) -> None:
        archive = Archive(self._records.archives, keys)

        def store(entries: list[Entry]) -> None:
            archive.add(entries)
            archive.save()

        waiting: list[Entry] = []
        async for page in self._context.harness.history(session_id):
            waiting += (entry for entry in page if entry.position < before)
            # The last step may go on in the next page.
            steps = [at for at, entry in enumerate(waiting) if entry.kind == "assistant"]
            whole = steps[-1] if steps else 0
            await asyncio.to_thread(store, waiting[:whole])
            del waiting[:whole]
        await asyncio.to_thread(store, waiting)


def _merged(archived: list[Item], digest: Digest, entries: Sequence[Entry]) -> list[Item]:
    """The archive's items, with the user's exact words in their places."""
    session, opening = len(digest.sessions), opening_handoff(entries)
    items = {item.order: item for item in archived}
    if any(entry.text.startswith(WITHHELD) for entry in entries):
        # The provider may have refused these only after they were archived.
        items |= {
            item.order: item
            for item in items_of(list(entries), session)
            if item.order in items and (item.text.startswith(WITHHELD) or WITHHELD in item.title)
        }
    # Records hold no credentials, but one that the user gave is still in the last handoff.
    exact = {redact(words): words for words in quoted_words(opening.text)} if opening else {}
    for item in digest.items:
        text = exact.get(item.text, item.text) if item.session < session else item.text
        items[item.order] = evolve(items.get(item.order, item), text=text)
    if opening and session > 1 and not any(item.session < session for item in archived):
        # The archive was deleted, so the last handoff stands in for it.
        stand_in = Item("summary", redact(opening.text), session, opening.position)
        items[stand_in.order] = stand_in
    return [items[order] for order in sorted(items)]
