"""Telling whether a host or a run is still alive.

Each holds a lock on a file. The system frees it however the process ends, which a process id
could not show after a reboot or from another machine.
"""

from contextlib import suppress
from pathlib import Path

lazy from filelock import BaseFileLock, FileLock


class Presence:
    def __init__(self, folder: Path, name: str) -> None:
        self._path = folder / f"{name}.lock"
        self._held: BaseFileLock | None = None

    def claim(self, timeout: float = 0) -> None:
        """Raises `TimeoutError` if another process holds it, and `OSError` for other trouble."""
        if self._held is None:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = self._lock()
            lock.acquire(timeout=timeout)
            self._held = lock

    def release(self) -> None:
        if self._held is not None:
            self._held.release()
            self._held = None

    def is_alive(self) -> bool:
        try:
            if self._path.exists():
                with self._lock().acquire(timeout=0):
                    pass
        except TimeoutError:
            return True
        except OSError:
            pass
        return False

    def remove(self) -> None:
        """Only for a name that nobody will claim again."""
        self.release()
        with suppress(OSError):
            self._path.unlink()

    def _lock(self) -> BaseFileLock:
        return FileLock(self._path, mode=0o600, thread_local=False)
