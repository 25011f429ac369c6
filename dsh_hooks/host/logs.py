"""The log on stderr."""

import logging
import os

from dsh_hooks.model.secrets import redact
from dsh_hooks.model.text import printable

LOG_PREFIX = "dsh-hooks: "


class _SafeFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"{LOG_PREFIX}{printable(redact(record.getMessage()), 2000)}"


def log_to_stderr(level: int) -> None:
    """Log each record as one printable line with no credentials."""
    handler = logging.StreamHandler()
    handler.setFormatter(_SafeFormatter())
    logger = logging.getLogger("dsh_hooks")
    logger.handlers = [handler]
    logger.propagate = False
    chosen = os.environ.get("DSH_HOOKS_LOG", "").strip().upper()
    logger.setLevel(logging.getLevelNamesMapping().get(chosen, level))
