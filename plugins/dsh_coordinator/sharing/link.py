"""Reads and writes records in a store, whatever state that is in. Use it from a thread."""

import threading
from contextlib import suppress
from pathlib import Path

from dsh_coordinator.sharing.records import Record, read_record, write_record
from dsh_coordinator.sharing.stores import FILE, RedisStore, SqliteStore, Store
from dsh_hooks import bilingual, printable, redact


class StoreError(Exception):
    """The store cannot be used just now. `problem` says why, and holds no credentials."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.problem = problem


class Link:
    def __init__(self, home: Path, process: str) -> None:
        self._home = home
        self._process = process
        self._url = ""
        self._store: Store | None = None
        self._read: dict[str, Record | None] = {}
        self._lock = threading.RLock()

    def exchange(self, url: str, record: Record | None, now: float) -> dict[str, Record]:
        """Give the other processes' records. One that has not changed is the same object."""
        with self._lock:
            try:
                if self._store is None or url != self._url:
                    self.close()
                    self._store = RedisStore(url) if url else SqliteStore(self._home)
                    self._url = url
                texts = self._store.exchange(self._process, record and write_record(record), now)
            except Exception as error:  # Each library has errors of its own.
                self.close()
                raise StoreError(self._problem(url, error)) from None
            known = self._read
            self._read = {t: known[t] if t in known else read_record(t) for t in texts.values()}
            return {name: found for name, text in texts.items() if (found := self._read[text])}

    def _problem(self, url: str, error: Exception) -> str:
        place = bilingual("the Redis store", "Redis 存储") if url else self._home / FILE
        cause = printable(redact(str(error)))
        if isinstance(error, ImportError) and url:
            command = "pip install redis"
            cause = bilingual("it needs {command}", "需要先运行 {command}", command=command)
        elif isinstance(error, ValueError):  # The complaint may quote a part of the password.
            cause = bilingual("its URL is malformed", "地址格式有误")
        return bilingual(
            "{place} cannot be used: {cause}", "{place} 无法使用：{cause}", place=place, cause=cause
        )

    def close(self) -> None:
        with self._lock, suppress(Exception):
            store, self._store = self._store, None
            if store is not None:
                store.close()
