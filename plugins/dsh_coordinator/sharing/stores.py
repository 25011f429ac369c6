"""Where processes leave records for each other. Every call blocks, so make it in a thread."""

from contextlib import suppress
from pathlib import Path
from typing import Protocol
lazy import sqlite3

FILE = "dsh-hooks-coordinator.sqlite"
REDIS_KEY = "dsh-hooks:coordinator"
KEPT_FOR = 660
"""A record outlasts its process by more than the longest cooldown."""
TIMEOUT = 1.0


class Store(Protocol):
    def exchange(self, process: str, record: str | None, now: float) -> dict[str, str]:
        """Write this process's record, if one is given, and then read those of the others.

        Of two processes that write at once, at least one sees the other's record.
        """

    def close(self) -> None: ...


class SqliteStore:
    def __init__(self, home: Path) -> None:
        self._path = home / FILE
        self._database: sqlite3.Connection | None = None
        self._inode = 0

    def exchange(self, process: str, record: str | None, now: float) -> dict[str, str]:
        if not self._path.exists():
            self.close()
            if record is None:
                return {}
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path.touch(0o600)
        database = self._open()
        if record is not None:
            with database:
                database.execute("DELETE FROM records WHERE expires < ?", (now,))
                database.execute(
                    "REPLACE INTO records VALUES (?, ?, ?)", (process, now + KEPT_FOR, record)
                )
        others = "SELECT process, record FROM records WHERE expires >= ? AND process != ?"
        return dict(database.execute(others, (now, process)))

    def _open(self) -> sqlite3.Connection:
        inode = self._path.stat().st_ino
        if self._database is None or inode != self._inode:
            self.close()
            self._inode = inode
            self._database = sqlite3.connect(self._path, timeout=TIMEOUT, check_same_thread=False)
            # WAL needs shared memory, which machines that share a home do not have. Records
            # are of use for minutes only, so they are not worth a wait for the disk.
            self._database.executescript(
                "PRAGMA synchronous = OFF;"
                "CREATE TABLE IF NOT EXISTS records"
                " (process TEXT PRIMARY KEY, expires REAL, record TEXT)"
            )
            # A file in WAL mode stays so until no other process has it open.
            with suppress(sqlite3.OperationalError):
                self._database.execute("PRAGMA journal_mode = TRUNCATE")
        return self._database

    def close(self) -> None:
        if self._database is not None:
            self._database.close()
            self._database = None


class RedisStore:
    """A hash of records, and a sorted set of the moments at which they expire."""

    def __init__(self, url: str) -> None:
        from redis import Redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        scheme, _, rest = url.partition(":")
        self._redis = Redis.from_url(
            f"{scheme.lower()}:{rest}",
            socket_timeout=TIMEOUT,
            socket_connect_timeout=TIMEOUT,
            retry=Retry(NoBackoff(), 0),
            decode_responses=True,
            encoding_errors="replace",
        )

    def exchange(self, process: str, record: str | None, now: float) -> dict[str, str]:
        expiries = f"{REDIS_KEY}:expires"
        steps = self._redis.pipeline()
        if record is not None:
            steps.hset(REDIS_KEY, process, record)
            steps.zadd(expiries, {process: now + KEPT_FOR})
            steps.expire(REDIS_KEY, KEPT_FOR)
            steps.expire(expiries, KEPT_FOR)
        steps.zrangebyscore(expiries, "-inf", now)
        steps.hgetall(REDIS_KEY)
        *_, expired, records = steps.execute()
        if expired:
            steps.hdel(REDIS_KEY, *expired)
            steps.zrem(expiries, *expired)
            steps.execute()
        return {name: text for name, text in records.items() if name not in (process, *expired)}

    def close(self) -> None:
        self._redis.close()
