"""The journal's file: its tables, its version, and what becomes of a damaged one."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

lazy from filelock import FileLock

VERSION = 1
LOCK_TIMEOUT = 5
MOST_PARAMETERS = 999
"""In one statement, as SQLite before 3.32 allows."""
TABLES = (
    """CREATE TABLE recoveries (
        id TEXT PRIMARY KEY, kind, session_id, task, host, at, cause, cause_zh, outcome, ended_at,
        until, count, code, remedy, successor_id, file, provider
    )""",
    "CREATE INDEX recoveries_by_time ON recoveries (at) WHERE kind != 'hold'",
    "CREATE INDEX recoveries_by_task ON recoveries (task)",
    "CREATE INDEX unfinished ON recoveries (at) WHERE coalesce(outcome, 'cut-off') = 'cut-off'",
    """CREATE TABLE usage (
        id TEXT PRIMARY KEY, session_id, task, host, interactive, input, cached, output, lost
    )""",
    "CREATE INDEX usage_by_session ON usage (session_id)",
    "CREATE INDEX usage_by_task ON usage (task)",
    "CREATE TABLE runs (id TEXT PRIMARY KEY, began_at, finished, size, options)",
    "CREATE TABLE tasks (run, number, plan, PRIMARY KEY (run, number))",
    "CREATE TABLE progress (run, number, progress, PRIMARY KEY (run, number))",
)

type Statement = tuple[str, Iterable[object]]


class JournalError(Exception):
    """The journal cannot be read or written, for the reason in the message."""


class DamagedJournal(JournalError):
    """The file is not a sound SQLite database."""


class Database:
    """Each call opens the file anew, so a journal that was replaced or deleted is no trouble.

    It keeps SQLite's rollback journal: WAL does not work where machines share the home.
    """

    def __init__(self, home: Path) -> None:
        self.folder = home / "journal"
        self.path = self.folder / "journal.sqlite"
        self.damaged_path = self.folder / "damaged.sqlite"

    def read(
        self, query: str, parameters: Sequence[object] = (), *, timeout: float = LOCK_TIMEOUT
    ) -> list[Any]:
        """The rows of a query. A journal that was never written has none, and is not created."""
        with self._explaining("read"):
            if not self.path.exists():
                return []
            with self._connect(timeout) as connection:
                if self._version(connection) == 0:
                    return []
                return connection.execute(query, _storable(parameters)).fetchall()

    def write(self, statements: Iterable[Statement]) -> None:
        """Carry out all of the statements or none."""
        with self._explaining("written"):
            self.create_folder()
            # Not touched if it exists: closing a file drops this process's SQLite locks on it.
            if not self.path.exists():
                self.path.touch(mode=0o600)
            with self._connect(LOCK_TIMEOUT) as connection:
                connection.execute("PRAGMA secure_delete = ON")
                connection.execute("BEGIN IMMEDIATE")
                if self._version(connection) == 0:
                    for table in (*TABLES, f"PRAGMA user_version = {VERSION}"):
                        connection.execute(table)
                for statement, parameters in _merged(statements):
                    connection.execute(statement, parameters)
                connection.execute("COMMIT")

    def create_folder(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def replacement_notice(self, error: DamagedJournal) -> str:
        return (
            f"{error}; it was moved to {self.damaged_path.name} and a new one begun, "
            "so earlier runs cannot be resumed or reported"
        )

    def set_aside(self) -> None:
        """Make room for a new journal, unless another process has just done so."""
        with self._explaining("replaced"), FileLock(self.folder / "lock", timeout=LOCK_TIMEOUT):
            try:
                if self.read("PRAGMA integrity_check(1)") in ([], [("ok",)]):
                    return
            except DamagedJournal:
                pass
            self.path.replace(self.damaged_path)

    def _connect(self, timeout: float) -> closing[sqlite3.Connection]:
        return closing(sqlite3.connect(self.path, timeout=timeout, isolation_level=None))

    def _version(self, connection: sqlite3.Connection) -> int:
        version: int = connection.execute("PRAGMA user_version").fetchone()[0]
        if version > VERSION:
            raise JournalError(
                f"the journal {self.path} has version {version}, and this release reads {VERSION}"
            )
        return version

    @contextmanager
    def _explaining(self, done: str) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise DamagedJournal(f"the journal {self.path} is damaged ({error})") from None
            raise JournalError(f"the journal {self.path} cannot be {done} ({error})") from None


def _merged(statements: Iterable[Statement]) -> Iterator[tuple[str, list[object]]]:
    """Rows that follow each other into one table go in together.

    After each statement the thread must win back Python's lock, which takes milliseconds in a busy
    host. Written one by one, rows would pile up in memory.
    """
    for statement, alike in groupby(statements, itemgetter(0)):
        rows = [_storable(parameters) for _, parameters in alike]
        head, inserts, marks = statement.partition(" VALUES ")
        most = MOST_PARAMETERS // len(rows[0]) if inserts else 1
        for start in range(0, len(rows), most):
            some = rows[start : start + most]
            yield head + inserts + ",".join([marks] * len(some)), [*chain.from_iterable(some)]


def _storable(parameters: Iterable[object]) -> list[object]:
    """SQLite refuses text with half a surrogate pair, which a file's name can hold."""
    return [
        each.encode(errors="replace").decode() if isinstance(each, str) else each
        for each in parameters
    ]
