"""What the plugin remembers of each session and route."""

import asyncio
from collections import deque
from typing import Any

from attrs import Factory, define

from dsh_hooks import Failure, Request, RequestConfig
from dsh_migrate_on_429.handoff.records import Records
from dsh_migrate_on_429.settings import MigrateSettings

COUNTED_CODES = frozenset({"RATE_LIMIT", "QUOTA", "CONTEXT_WINDOW_EXCEEDED"})
LONGEST_THROTTLE = 60
"""A per-minute limit clears within this, so shorter trouble says nothing about size."""
MOST_FAILURES = 100


@define(eq=False)
class Watch:
    successor: str | None = None
    running: bool = False
    failed: bool = False
    """A migration failed, so nothing automatic happens until the user writes."""
    deciding: bool = False
    """A failed request awaits the outcome of a migration."""
    turn_streak: int = 0
    failures: deque[float] = Factory(lambda: deque(maxlen=MOST_FAILURES))
    row: int = 0
    row_began: float = 0
    probes_passed: int = 0
    nothing_to_shed: bool = False
    last_request: Request | None = None
    accepted_history: int = 0
    user_wrote: bool = False
    """The user wrote after the session got its successor, and has not had an answer."""
    pinned: RequestConfig | None = None
    max_tokens: int | None = None
    pending: asyncio.Task[Any] | None = None
    """A continue or a reminder that has yet to fire."""
    migration: asyncio.Task[Any] | None = None

    @property
    def migrating(self) -> bool:
        return self.migration is not None and not self.migration.done()

    @property
    def armed(self) -> bool:
        return self.successor is None and not self.failed and not self.migrating

    def count(self, failure: Failure, now: float) -> None:
        if failure.code not in COUNTED_CODES:
            self.row = self.probes_passed = 0
            return
        if self.row == 0:
            self.row_began = now
        self.row += 1
        self.failures.append(now)

    def clear_requests(self) -> None:
        self.failures.clear()
        self.row = self.probes_passed = 0
        self.nothing_to_shed = False

    def clear(self) -> None:
        self.clear_requests()
        self.turn_streak = 0
        self.drop_pending()

    def drop_pending(self) -> None:
        if self.pending is not None and self.pending is not asyncio.current_task():
            self.pending.cancel()
        self.pending = None

    def recent_failures(self, settings: MigrateSettings, now: float) -> int:
        while self.failures and now - self.failures[0] > settings.window_ms / 1000:
            self.failures.popleft()
        return len(self.failures)

    def stuck_since(self, settings: MigrateSettings, now: float) -> float | None:
        """When the failures began, if they are too many and too long for a mere throttle."""
        if self.row >= settings.request_threshold and now - self.row_began > LONGEST_THROTTLE:
            return self.row_began
        enough = self.recent_failures(settings, now) >= settings.request_threshold
        return self.failures[0] if enough and now - self.failures[0] > LONGEST_THROTTLE else None


class Watches(dict[str, Watch]):
    def __init__(self, records: Records) -> None:
        self._records = records

    def __missing__(self, session_id: str) -> Watch:
        watch = self[session_id] = self.peek(session_id)
        return watch

    def peek(self, session_id: str) -> Watch:
        """A session's watch, without starting to keep one."""
        if session_id in self:
            return self[session_id]
        record = self._records.done(session_id)
        return Watch(successor=record.successor_id if record else None)
