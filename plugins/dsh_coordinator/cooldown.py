"""When a provider is limiting everyone, and so when a cooldown may begin."""

import math
from collections import deque
from collections.abc import Container

from dsh_coordinator.settings import CoordinatorSettings

MOST_FAILURES, MOST_SESSIONS = 50, 20
# A session is considered at its next failure, so by the one after that it has been.
FAILURES_TO_BE_CONSIDERED = 2


class Cooldown:
    """One provider's cooldown, and the failures that could begin the next."""

    def __init__(self) -> None:
        self.until = 0.0
        self._failures: deque[float] = deque(maxlen=MOST_FAILURES)
        self._sessions: dict[str, float] = {}
        self._owed: dict[str, float] = {}
        """Sessions that the last cooldown kept waiting, with the failures left to each."""

    def begin(self, until: float) -> None:
        self.until = max(self.until, until)
        self._failures.clear()
        self._sessions.clear()

    def is_burst(
        self, session_id: str, now: float, settings: CoordinatorSettings, waiting: Container[str]
    ) -> bool:
        """Count a rate-limit failure, and say whether a cooldown should begin.

        None begins until the sessions that the last one kept waiting have had their turn.
        After a cooldown's length, that holds only for those that are still `waiting`.
        """
        if now < self.until:
            self._owed.setdefault(session_id, FAILURES_TO_BE_CONSIDERED)
            return False
        self._failures.append(now)
        self._sessions.pop(session_id, None)
        self._sessions[session_id] = now
        if len(self._sessions) > MOST_SESSIONS:
            del self._sessions[next(iter(self._sessions))]
        if now >= self.until + settings.global_cooldown_ms / 1000:
            self._owed = {name: left for name, left in self._owed.items() if name in waiting}
        if (left := self._owed.pop(session_id, 0)) > 1:
            self._owed[session_id] = left - 1
        count, sessions = settings.provider_burst_count, settings.provider_burst_sessions
        if self._owed or len(self._failures) < count or len(self._sessions) < sessions:
            return False
        since = now - settings.provider_burst_window_ms / 1000
        return min(self._failures[-count], list(self._sessions.values())[-sessions]) >= since

    def owe(self, session_id: str) -> None:
        """The session's action was put off, so no burst counts until it has asked again."""
        self._owed[session_id] = math.inf

    def shift(self, seconds: float) -> None:
        """Follow a jump of the clock."""
        self.until += seconds
        self._failures.clear()
        self._sessions.clear()

    def settle(self, session_id: str) -> None:
        self._owed.pop(session_id, None)
