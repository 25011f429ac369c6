"""An outage that several sessions share, in which one request at a time tests the route."""

import math
from collections.abc import Sequence

from dsh_coordinator.traffic import Sent

CODES = frozenset({"SERVER", "TRANSPORT", "TIMEOUT"})
FAILURES, LOOK_BACK = 3, 8
SHORTEST_GAP, USUAL_GAP, LONGEST_GAP = 0.5, 3.0, 15.0
LONGEST_PATIENCE = 30.0
FORGOTTEN_AFTER = 120.0
JITTER_KEPT_FOR = 300.0
# To wait out rare stalls would cost more in lag than a wrong wake does in requests.
LONGEST_ALLOWANCE = 3.0


def shared(log: Sequence[Sent]) -> bool:
    """Whether the latest requests, of more than one session, all found the provider down."""
    sessions: list[str] = []
    for sent in reversed(log[-LOOK_BACK:]):
        if sent.fate == "served" or (sent.fate == "open" and sessions):
            break
        if sent.fate == "down":
            sessions.append(sent.session)
    return len(sessions) >= FAILURES and len(set(sessions)) > 1


class Jitter:
    """How long a failure may take on a route. It outlives an outage that was wrongly ended."""

    def __init__(self) -> None:
        self.allowance = 0.0
        self._seen_at = 0.0

    def failed(self, sent: Sent) -> None:
        allowance = 1.5 * (sent.ended - sent.at)
        stale = sent.ended - self._seen_at > JITTER_KEPT_FOR
        if allowance <= LONGEST_ALLOWANCE and (stale or allowance > self.allowance):
            self.allowance, self._seen_at = allowance, sent.ended


class Outage:
    def __init__(self, failed: Sent, jitter: Jitter) -> None:
        self.since = failed.ended
        self._jitter = jitter
        self._failed = failed

    def failed(self, sent: Sent) -> None:
        if sent.at >= self._failed.at:
            self._failed = sent

    def ends_at(self, log: Sequence[Sent], lag: float) -> float:
        """A probe that outlasts recent failures well is being answered: no need to see it end."""
        failed = self._failed
        usual = max(2 * (failed.ended - failed.at), self._jitter.allowance)
        patience = min(usual + 0.2 + lag, LONGEST_PATIENCE)
        moment = failed.ended + FORGOTTEN_AFTER
        for sent in reversed(log[-LOOK_BACK:]):
            if sent is failed:
                break
            if sent.counts:
                moment = min(moment, sent.at + patience, sent.ended)
        return moment

    def probe_at(self, log: Sequence[Sent]) -> float:
        last = log[-1]
        if last.fate == "open":
            return math.inf
        lasted = last.ended - self.since
        gap = min(max(min(lasted + SHORTEST_GAP, USUAL_GAP), lasted / 200), LONGEST_GAP)
        return last.ended + gap
