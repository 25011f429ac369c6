"""A host's side of the journal: it turns what happens to sessions into rows.

A wait or a migration is an entry that stays open until something says how it ended:

| Entry | Ends as | When |
| --- | --- | --- |
| retry | `recovered`, `migrated`, `failed` | a resend passes, the task moves, the turn fails |
| continue | `sent` | a turn starts after its wait |
| hold | `done` | its wait is over |
| migrated | `done`, or is dropped | `Migrated` comes, or the action ends without it |
| any | `cancelled` | the user stops the session or writes in it |
| any | `cut-off` | the session or the host closes. A killed host leaves it open |
"""

import logging
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from uuid import uuid4

from dsh_hooks.host.journal import history
from dsh_hooks.host.journal.database import DamagedJournal, Database, JournalError
from dsh_hooks.host.journal.history import History, Recovery, RecoveryKind, RecoveryOutcome
from dsh_hooks.host.journal.tokens import TokenCounts
from dsh_hooks.host.journal.writer import Writer
from dsh_hooks.model.clock import Clock
from dsh_hooks.model.secrets import redact
from dsh_hooks.model.text import bilingual, chinese, printable
from dsh_hooks.model.values import Action, Outcome, Request, Session, SessionEvent, TurnEnd
from dsh_hooks.signals import CooldownBegan, GaveUp, Migrated, Remedied, Resumed, Waiting

KEPT_IN_MEMORY = 200
SHORTEST_HOLD = 0.5
SENDING_TIME = 60
"""A turn that starts later than this after a continue's wait has another cause."""
PRUNE_EVERY = 2000
READ_TIMEOUT = 0.5
MIGRATING = bilingual("the task was being handed off", "任务正在交接")
_WAIT_KINDS: dict[str, RecoveryKind] = {"retry": "retry", "continue": "continue"}
log = logging.getLogger("dsh_hooks")


class Journal:
    """No method raises because of the disk, and none that records waits for it."""

    SIGNALS = (Waiting, Resumed, Migrated, Remedied, GaveUp, CooldownBegan)
    """The kinds to pass to `observe`."""

    def __init__(self, home: Path, clock: Clock) -> None:
        self._clock = clock
        self._host = uuid4().hex[:16]
        self._numbers = count()
        self._database = Database(home)
        self._history = History(self._database, READ_TIMEOUT)
        self._presence = history.host_presence(self._database, self._host)
        self._writer = Writer(self._database, self._warn, self._show_presence)
        self._tokens = TokenCounts(self._host, self._new_id, self._history, self._writer)
        self._open: defaultdict[str, dict[RecoveryKind, Recovery]] = defaultdict(dict)
        self._latest: deque[Recovery] = deque(maxlen=KEPT_IN_MEMORY)

    # Reading.

    def recent(self, limit: int = 50) -> list[Recovery]:
        """The latest recoveries of every process, newest first, with equal ones folded."""
        entries = {}
        with suppress(JournalError):
            entries = {each.id: each for each in reversed(self._history.latest(4 * limit))}
        entries |= {each.id: each for each in self._latest}
        ordered = sorted(entries.values(), key=lambda each: each.at)
        shown = (each for each in reversed(ordered) if not _is_dropped(each))
        return history.fold_repeats(shown)[:limit]

    def cut_off(self) -> list[Recovery]:
        """For each session of the web page that a host left waiting or migrating, what it left."""
        return list({each.session_id: each for each in self._left(only_interactive=True)}.values())

    def lost_continues(self) -> dict[str, float]:
        """The sessions whose continue was pending when their host ended, and when each is due."""
        left = self._left(only_interactive=False)
        return {each.session_id: each.until or each.at for each in left if each.kind == "continue"}

    def tokens_used(self, task: str) -> int:
        """All the input and output that the task has been billed for, also under earlier hosts."""
        return self._tokens.total(task)

    def _left(self, *, only_interactive: bool) -> list[Recovery]:
        try:
            left = self._history.cut_off(only_interactive=only_interactive)
        except JournalError:
            return []
        return [each for each in left if each.session_id not in self._tokens.open]

    # Recording.

    def dismiss(self, session_id: str) -> None:
        """Take a session out of `cut_off`."""
        self._tokens.note(Session(session_id), urgent=True)

    def session_event(self, session: Session, event: SessionEvent) -> None:
        if event.kind == "closed":
            self._end_all(session.id, "cut-off")
            self._tokens.close(session.id)
            return
        if event.kind == "model-picked":
            return
        self._tokens.note(session)
        if event.kind == "stopped":
            self._end_all(session.id, "cancelled")
        elif event.kind == "user-message":
            self._end(session.id, "continue", "cancelled")
        elif event.kind == "turn-started":
            self._end(session.id, "retry", "cancelled")
            pending = self._entry(session.id, "continue")
            waited_until = pending and pending.ended_at
            sent = waited_until and self._clock.now() - waited_until < SENDING_TIME
            self._end(session.id, "continue", "sent" if sent else "cancelled")

    def request_finished(self, request: Request, outcome: Outcome) -> None:
        succeeded = outcome.succeeded
        self._tokens.add(request, outcome, succeeded)
        if request.session.id not in self._open:
            return
        retry = self._entry(request.session.id, "retry")
        if retry and request.purpose == "agent" and not outcome.cancelled:
            retry.count += 1
            self._save(retry)
            if succeeded:
                self._end(request.session.id, "retry", "recovered")

    def turn_end(self, session: Session, end: TurnEnd) -> None:
        # Where a plugin or dsh's shutdown ended the turn, what follows says how it came out.
        if end.kind != "aborted":
            self._end(session.id, "retry", "failed")
        elif end.by_user:
            self._end(session.id, "retry", "cancelled")

    @contextmanager
    def acting(self, action: Action) -> Iterator[None]:
        """Within the block a plugin carries out an action that was permitted."""
        if action.kind != "migrate":
            yield
            return
        self._tokens.note(action.session)
        self._begin(action.session.id, "migrated", MIGRATING)
        try:
            yield
        finally:
            self._end(action.session.id, "migrated", "cancelled")

    def observe(self, event: object) -> None:
        match event:
            case Waiting(session_id, kind, _, cause, until, code):
                # A provider that keeps a request waiting costs time just as a hold does.
                entry = self._begin(session_id, _WAIT_KINDS.get(kind, "hold"), cause)
                entry.until, entry.code = until, code and printable(code, 100)
                entry.outcome = entry.ended_at = None
                self._save(
                    entry, urgent=kind == "continue" or (kind == "retry" and not entry.count)
                )
            case Resumed(session_id):
                self._wait_ended(session_id)
            case Migrated(session_id, successor_id, reason, file):
                self._end(session_id, "retry", "migrated")
                entry = self._begin(session_id, "migrated", reason)
                entry.successor_id, entry.file = successor_id, file
                self._end(session_id, "migrated", "done")
            case Remedied(session_id, remedy, text):
                self._begin(session_id, "remedy", text).remedy = printable(remedy, 100)
                self._end(session_id, "remedy", "done")
            case GaveUp(session_id, reason):
                self._end(session_id, "retry", "failed")
                self._begin(session_id, "stopped", reason)
                self._end(session_id, "stopped", "done")
            case CooldownBegan(provider, until, reason):
                entry = self._begin("", "cooldown", reason)
                entry.provider, entry.until = printable(provider, 200), until
                self._end("", "cooldown", "done")

    def close(self) -> None:
        """Call it before the plugins stop, or the waits that they drop would seem cancelled."""
        for session_id in list(self._open):
            self._end_all(session_id, "cut-off")
        self._writer.close()
        self._presence.remove()

    def _wait_ended(self, session_id: str) -> None:
        self._end(session_id, "hold", "done")
        if retry := self._entry(session_id, "retry"):
            retry.ended_at = self._clock.now()
            self._save(retry)
        if (pending := self._entry(session_id, "continue")) and pending.outcome is None:
            # No signal says that a continue was dropped, so it was unless a turn now starts.
            pending.outcome, pending.ended_at = "cancelled", self._clock.now()
            self._save(pending)

    def _entry(self, session_id: str, kind: RecoveryKind) -> Recovery | None:
        return self._open[session_id].get(kind) if session_id in self._open else None

    def _begin(self, session_id: str, kind: RecoveryKind, cause: str) -> Recovery:
        """The session's open entry of this kind, or a new one, with this cause."""
        entry = self._entry(session_id, kind)
        if entry is None:
            usage = self._tokens.open.get(session_id)
            task = usage.task if usage else session_id
            now = self._clock.now()
            entry = Recovery(self._new_id(), kind, session_id, task, self._host, now, "", "")
            self._open[session_id][kind] = entry
            if kind != "hold":
                self._latest.append(entry)
        entry.cause = printable(redact(cause))
        entry.cause_zh = (
            entry.cause if chinese(cause) == cause else printable(redact(chinese(cause)))
        )
        if kind == "migrated":
            self._save(entry, urgent=True)
        return entry

    def _end(self, session_id: str, kind: RecoveryKind, outcome: RecoveryOutcome) -> None:
        entry = self._entry(session_id, kind)
        if entry is None:
            return
        del self._open[session_id][kind]
        if not self._open[session_id]:
            del self._open[session_id]
        if not (outcome == "cut-off" and entry.outcome):
            entry.outcome = outcome
        entry.ended_at = entry.ended_at or self._clock.now()
        if _is_dropped(entry):
            self._writer.put(entry.id, history.delete_recovery(entry))
        else:
            self._save(entry, urgent=kind not in ("hold", "retry"))

    def _end_all(self, session_id: str, outcome: RecoveryOutcome) -> None:
        for kind in list(self._open.get(session_id, ())):
            self._end(session_id, kind, outcome)

    def _new_id(self) -> str:
        number = next(self._numbers)
        if number % PRUNE_EVERY == 0:
            for statement in history.PRUNING:
                self._writer.put(statement[0], statement)
        return f"{self._host}-{number}"

    def _save(self, entry: Recovery, *, urgent: bool = False) -> None:
        self._writer.put(entry.id, history.save_recovery(entry), urgent=urgent)

    def _show_presence(self) -> None:
        with suppress(OSError):  # The write that follows fails too, and says why.
            self._database.create_folder()
            self._presence.claim()

    def _warn(self, error: JournalError) -> None:
        if isinstance(error, DamagedJournal):
            log.warning("%s", self._database.replacement_notice(error))
        else:
            log.warning("%s; work goes on, but recoveries and tokens are not recorded", error)


def _is_dropped(entry: Recovery) -> bool:
    """A migration that did not happen and a moment's hold are not worth a row."""
    if entry.kind == "hold":
        return entry.outcome == "done" and entry.waited < SHORTEST_HOLD
    return entry.kind == "migrated" and entry.outcome == "cancelled"
