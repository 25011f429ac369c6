"""A cap on the requests in flight, for a route that refuses only when many are."""

import math
from bisect import bisect, insort

from dsh_coordinator.pacing.beliefs import dividing_load
from dsh_coordinator.pacing.traffic import MINUTE, Sent, Traffic

REQUESTS_COMPARED, REFUSALS_COMPARED = 100, 6
FIRST_TEST_AFTER = 4.0


class Cap:
    def __init__(self, traffic: Traffic) -> None:
        self.limit = math.inf
        self._traffic = traffic
        self._patience = FIRST_TEST_AFTER
        self._test_at = math.inf

    def explains(self, refusal: Sent) -> bool:
        """Learn from a refusal, and say whether too many requests in flight explain it."""
        loads = self._loads(refusal.ended)
        load = loads.get(refusal, 0)
        refused = [each for sent, each in loads.items() if sent.refused][-REFUSALS_COMPARED:]
        accepted = [each for sent, each in loads.items() if not sent.refused]
        if load > self.limit >= max(accepted[-10:], default=0):
            if refusal.ended < self._test_at:
                return True
            self._patience = min(3 * self._patience, MINUTE)
        else:
            explained, dividing = dividing_load(refused, accepted)
            # A request may be refused for its size, and one session for its own sake.
            largest = self._traffic.largest_served or math.inf
            fitting = (sent for sent in loads if sent.refused and sent.cost.input <= largest)
            sessions = {sent.session for sent in fitting if loads[sent] > dividing}
            if load < dividing or explained < max(2, 0.75 * len(refused)) or len(sessions) < 2:
                if sum(each <= self.limit for each in refused) > 2:
                    self.limit = math.inf
                return False
            self.limit = min(each for each in refused if each > dividing) - 1
            self._patience = FIRST_TEST_AFTER
        self._test_at = refusal.ended + self._patience
        return True

    def _loads(self, now: float) -> dict[Sent, int]:
        """How many requests were in flight with each recent one, itself included."""
        traffic, loads = self._traffic, {}
        ends: list[float] = []  # Kept sorted, so that counting stays quick with many in flight.
        for sent in traffic.log[-REQUESTS_COMPARED - traffic.running :]:
            del ends[: bisect(ends, sent.at)]
            if sent.refused:
                loads[sent] = 1 + len(ends)
            elif traffic.accepted(sent, now):
                # One that ended a moment later may have made room before this one arrived.
                loads[sent] = 1 + len(ends) - bisect(ends, sent.at + traffic.verdict_time)
            if sent.taken:
                insort(ends, sent.ended)
        return loads

    def ready_at(self, requests: int, now: float) -> float:
        """When so many more may go, unless a request ends first."""
        traffic = self._traffic
        if traffic.running + requests <= self.limit:
            return -math.inf
        if now < self._test_at:
            return self._test_at
        if traffic.running > self.limit + 1:  # Two tests have passed.
            self.limit = math.inf
        return traffic.log[-1].at + requests * traffic.verdict_time
