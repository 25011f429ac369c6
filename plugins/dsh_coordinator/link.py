"""Reads and writes records in a store, whatever state that is in. Use it from a thread."""

import json
import threading
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from dsh_coordinator.records import VERSION, Record
from dsh_coordinator.stores import FILE, RedisStore, SqliteStore, Store
from dsh_hooks import converter, printable, redact


class StoreError(Exception):
    """The store cannot be used just now. The message holds no credentials."""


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
                text = record and json.dumps({"version": VERSION, "record": record})
                texts = self._store.exchange(self._process, text, now)
            except Exception as error:  # Each library has errors of its own.
                self.close()
                place = "the Redis store" if url else str(self._home / FILE)
                # The complaint about a malformed URL may quote a part of its password.
                cause = "its URL is malformed" if isinstance(error, ValueError) else str(error)
                raise StoreError(f"{place} cannot be used: {printable(redact(cause))}") from None
            known = self._read
            self._read = {t: known[t] if t in known else _parse(t) for t in texts.values()}
            return {name: found for name, text in texts.items() if (found := self._read[text])}

    def close(self) -> None:
        with self._lock, suppress(Exception):
            store, self._store = self._store, None
            if store is not None:
                store.close()


def _parse(text: str) -> Record | None:
    """A record that is damaged, or of a later version, is passed over."""
    with suppress(Exception):
        stored = json.loads(text, parse_constant=_not_a_number)
        if stored["version"] == VERSION:
            return converter.structure(stored["record"], Record)
    return None


def _not_a_number(text: str) -> NoReturn:
    raise ValueError(text)
