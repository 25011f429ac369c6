"""The rows that hosts write, recoveries and token counts, and the queries on them."""

import json
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from operator import attrgetter
from typing import Literal

from attrs import define, evolve, fields

from dsh_hooks.host.journal.database import LOCK_TIMEOUT, Database, Statement
from dsh_hooks.host.journal.presence import Presence

MAX_ROWS = 50_000
type RecoveryKind = Literal[
    "retry", "continue", "hold", "migrated", "remedy", "stopped", "cooldown"
]
type RecoveryOutcome = Literal[
    "recovered", "migrated", "failed", "sent", "cancelled", "cut-off", "done"
]


@define
class Recovery:
    """One thing that was done about a failure. A whole run of retries is one."""

    id: str
    kind: RecoveryKind
    session_id: str
    task: str
    host: str
    """The id of the host that recorded it."""
    at: float
    cause: str
    cause_zh: str
    outcome: RecoveryOutcome | None = None
    """None while it is under way. `cut-off` means that dsh or the host ended meanwhile."""
    ended_at: float | None = None
    until: float | None = None
    """When the wait was due to end."""
    count: int = 0
    """How many retries were sent."""
    code: str | None = None
    remedy: str | None = None
    successor_id: str | None = None
    file: str | None = None
    provider: str | None = None
    repeats: int = 1
    """How many equal entries it stands for. This is not stored."""

    @property
    def is_advice(self) -> bool:
        """It tells the user what would help, and changed nothing."""
        return self.remedy == "advice"

    @property
    def waited(self) -> float:
        return 0 if self.ended_at is None else self.ended_at - self.at


@define
class Usage:
    """The tokens that one host saw one session use."""

    id: str
    session_id: str
    task: str
    host: str
    interactive: bool = False
    input: int = 0
    """Cached input included."""
    cached: int = 0
    output: int = 0
    lost: int = 0
    """Input and output of attempts that were billed and gave no usable answer."""

    @property
    def total(self) -> int:
        return self.input + self.output + self.lost

    def __iter__(self) -> Iterator[object]:
        return iter(_usage_row(self))


_recovery_row = attrgetter(*(each.name for each in fields(Recovery)[:-1]))
_usage_row = attrgetter(*(each.name for each in fields(Usage)))
_SAVE_RECOVERY = f"REPLACE INTO recoveries VALUES ({','.join('?' * (len(fields(Recovery)) - 1))})"
_SAVE_USAGE = f"REPLACE INTO usage VALUES ({','.join('?' * len(fields(Usage)))})"
_OF_TASKS = "WHERE task IN (SELECT value FROM json_each(?))"

# Holds are many under pacing, so they have a bound of their own and push out nothing else.
PRUNING: list[Statement] = [
    (
        f"DELETE FROM {table} WHERE rowid IN"
        f" (SELECT rowid FROM {table} WHERE {which} ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
        [MAX_ROWS],
    )
    for table, which in [
        ("recoveries", "kind = 'hold'"),
        ("recoveries", "kind != 'hold'"),
        ("usage", "true"),
    ]
]


def save_recovery(recovery: Recovery) -> Statement:
    return _SAVE_RECOVERY, _recovery_row(recovery)


def delete_recovery(recovery: Recovery) -> Statement:
    return "DELETE FROM recoveries WHERE id = ?", [recovery.id]


def save_usage(usage: Usage) -> Statement:
    """It writes the counts as they are when it is carried out."""
    return _SAVE_USAGE, usage


def fold_repeats(newest_first: Iterable[Recovery]) -> list[Recovery]:
    """Make one entry of those that follow each other in a session and say the same."""
    said = attrgetter("kind", "cause", "outcome", "code", "provider", "successor_id", "file")
    folded: list[Recovery] = []
    latest: dict[str, Recovery] = {}
    for entry in newest_first:
        newer = latest.get(entry.session_id)
        if newer is not None and said(newer) == said(entry):
            newer.repeats += 1
            newer.count += entry.count
        else:
            latest[entry.session_id] = evolve(entry)
            folded.append(latest[entry.session_id])
    return folded


class History:
    """Reads what all hosts have written. Its methods raise `JournalError`."""

    def __init__(self, database: Database, timeout: float = LOCK_TIMEOUT) -> None:
        self._database = database
        self._timeout = timeout

    def latest(self, limit: int) -> list[Recovery]:
        return self._recoveries("WHERE kind != 'hold' ORDER BY at DESC LIMIT ?", limit)

    def recoveries_of(self, tasks: Collection[str]) -> list[Recovery]:
        return self._recoveries(f"{_OF_TASKS} ORDER BY at", json.dumps(list(tasks)))

    def usage_of(self, tasks: Collection[str]) -> list[Usage]:
        rows = self._database.read(f"SELECT * FROM usage {_OF_TASKS}", [json.dumps(list(tasks))])
        return [Usage(*row) for row in rows]

    def cut_off(self, *, only_interactive: bool) -> list[Recovery]:
        """What was under way when its host ended, in sessions that no host has seen since."""
        unfinished = self._recoveries(
            """WHERE coalesce(outcome, 'cut-off') = 'cut-off' AND (
                SELECT usage.host = recoveries.host AND interactive >= ? FROM usage
                WHERE usage.session_id = recoveries.session_id ORDER BY rowid DESC LIMIT 1
            ) ORDER BY at""",
            only_interactive,
        )
        return [each for each in unfinished if each.outcome == "cut-off"]

    def tokens_by_row(self, task: str) -> dict[str, int]:
        query = "SELECT id, input + output + lost FROM usage WHERE task = ?"
        return dict(self._database.read(query, [task], timeout=self._timeout))

    def _recoveries(self, clauses: str, *parameters: object) -> list[Recovery]:
        query = f"SELECT * FROM recoveries {clauses}"
        rows = self._database.read(query, parameters, timeout=self._timeout)
        entries = [Recovery(*row) for row in rows]
        is_alive = cache(lambda host: host_presence(self._database, host).is_alive())
        for entry in entries:
            if entry.outcome is None and not is_alive(entry.host):
                entry.outcome = "cut-off"
        return entries


def host_presence(database: Database, host: str) -> Presence:
    return Presence(database.folder / "hosts", host)
