"""The log on stderr, and the lines in it about waiting sessions."""

import logging
import os

from dsh_hooks.model.secrets import redact
from dsh_hooks.model.text import printable

LOG_PREFIX = "dsh-hooks: "
log = logging.getLogger("dsh_hooks")


class _SafeFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        lines = [printable(redact(record.getMessage()), 2000)]
        if record.exc_info:
            for line in redact(self.formatException(record.exc_info)).splitlines():
                lines.append(" " * (2 + len(line) - len(line.lstrip())) + printable(line))
        return "\n".join(LOG_PREFIX + line for line in lines)


def log_to_stderr(level: int) -> None:
    """Log each record as one printable line with no credentials, and then any traceback."""
    handler = logging.StreamHandler()
    handler.setFormatter(_SafeFormatter())
    log.handlers = [handler]
    log.propagate = False
    chosen = os.environ.get("DSH_HOOKS_LOG", "").strip().upper()
    log.setLevel(logging.getLevelNamesMapping().get(chosen, level))


class StateLog:
    """One line for each change in why a session waits, however often it waits for that."""

    def __init__(self) -> None:
        self._told: dict[str, set[str]] = {}
        self._waited: set[str] = set()

    def is_news(self, session_id: str, cause: str) -> bool:
        self._waited.add(session_id)
        told = self._told.setdefault(session_id, set())
        news = cause not in told
        told.add(cause)
        return news

    def step_succeeded(self, session_id: str) -> None:
        """Once a step has gone through with no wait, the next trouble is news again."""
        if session_id in self._waited:
            self._waited.remove(session_id)
        else:
            self._told.pop(session_id, None)

    def forget(self, session_id: str) -> None:
        self._told.pop(session_id, None)
        self._waited.discard(session_id)
