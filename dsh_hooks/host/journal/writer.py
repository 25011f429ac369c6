"""Writing the journal in a thread, so that no request waits for the disk."""

import threading
from collections.abc import Callable, Hashable

from dsh_hooks.host.journal.database import DamagedJournal, Database, JournalError, Statement

DELAY = 1
MAX_UNWRITTEN = 50_000


class Writer:
    """Gathers statements and writes them together. What cannot be written is tried again.

    `warn` is called, from any thread, once for each kind of trouble.
    """

    def __init__(
        self,
        database: Database,
        warn: Callable[[JournalError], object],
        before_writing: Callable[[], object] | None = None,
    ) -> None:
        self._database = database
        self._warn = warn
        self._before_writing = before_writing
        self._warned: set[str] = set()
        self.waiting: dict[Hashable, Statement] = {}
        """What the next flush will write. To look here is much cheaper than to `put` again."""
        self._batch: dict[Hashable, Statement] = {}
        """What is being written."""
        self._changing = threading.Lock()
        self._writing = threading.Lock()
        self._hurry = threading.Event()
        self._thread: threading.Thread | None = None
        self._closed = False

    def put(self, key: Hashable, statement: Statement, *, urgent: bool = False) -> None:
        """Write within a second, or at once if `urgent`. A later put with the key replaces it."""
        with self._changing:
            if self._closed:
                return
            self.waiting[key] = statement
            if len(self.waiting) > MAX_UNWRITTEN:
                del self.waiting[next(iter(self.waiting))]
            if self._thread is None:
                self._thread = threading.Thread(target=self._work, name="journal", daemon=True)
                self._thread.start()
        if urgent:
            self._hurry.set()

    def unwritten(self) -> list[Statement]:
        """All that was put and may not be on disk yet."""
        with self._changing:
            return [*self._batch.values(), *self.waiting.values()]

    def flush(self) -> bool:
        """Write now, and say whether all that was put is on disk."""
        with self._writing:
            with self._changing:
                self._batch, self.waiting = self.waiting, {}
            try:
                if self._batch:
                    self._write(list(self._batch.values()))
            except JournalError as error:
                with self._changing:
                    self.waiting = self._batch | self.waiting
                self._warn_once(error)
                return False
            finally:
                self._batch = {}
        return True

    def close(self) -> bool:
        """Flush for the last time."""
        with self._changing:
            self._closed = True
        self._hurry.set()
        return self.flush()

    def _write(self, statements: list[Statement]) -> None:
        if self._before_writing is not None:
            self._before_writing()
        try:
            self._database.write(statements)
        except DamagedJournal as error:
            self._database.set_aside()
            self._warn_once(error)
            self._database.write(statements)

    def _warn_once(self, error: JournalError) -> None:
        if str(error) not in self._warned:
            self._warned.add(str(error))
            self._warn(error)

    def _work(self) -> None:
        """Ends when there is nothing to write, so that an idle host has no thread."""
        while True:
            self._hurry.wait(DELAY)
            self._hurry.clear()
            with self._changing:
                if self._closed or not self.waiting:
                    self._thread = None
                    return
            self.flush()
