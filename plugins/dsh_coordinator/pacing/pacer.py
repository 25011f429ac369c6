"""Whether holding requests back pays on a route, and for how long to hold the next one.

Under a real limit, a request that closely follows a refused one is refused too. Where refusals
are stray or random, it passes. The pacer holds requests only while the first is the rule.

It then keeps to one belief about the limit, which it forms anew at each refusal. No belief is
followed for long: at `test_at` requests go whatever it says, until one of them is refused.
"""

import math
from collections.abc import Sequence
from itertools import groupby, takewhile

from dsh_coordinator.pacing.announced import find_announced
from dsh_coordinator.pacing.beliefs import Belief, find_window, measure_rate
from dsh_coordinator.pacing.cap import Cap
from dsh_coordinator.pacing.steps import LONGEST_BACKOFF
from dsh_coordinator.pacing.traffic import MINUTE, QUIET_MINUTE, Cost, Sent, Traffic
from dsh_hooks import backoff

REQUESTS_REMEMBERED = 600
CLOSELY_AT_MOST = 2.5
# Evidence of a limit goes up by one for a refusal that closely follows another.
ENOUGH_EVIDENCE, FIRM_EVIDENCE, MOST_EVIDENCE, COUNTER_EVIDENCE = 3, 5, 8, 3
USUAL_RUN = 3
"""It is a surprise if more tests than this pass, or fewer requests that the belief allowed."""
TRIES_AT_ONCE, STRAYS_REMEMBERED_FOR = 3, 250
"""After two stray refusals in so many requests, it takes several tries to show the limit."""
PATIENCE_GROWTH = 0.5
"""At first, the time to the next test is this part of the time for which the limit has held."""
FIRM_PATIENCE = 1.0
"""Seconds that are added to it once the evidence is firm."""


class Pacer:
    def __init__(self, traffic: Traffic) -> None:
        self.holding = False
        self.held_since = -math.inf
        self.belief: Belief | None = None
        self.cap = Cap(traffic)
        self._traffic = traffic
        self._refused_at = self._forgotten_until = -math.inf
        self._test_at = self._paused_until = -math.inf
        self._strays: list[Sent] = []
        """The refusals that were closely followed by successes."""
        self._explained_by_cap: set[Sent] = set()

    def is_holding(self, now: float) -> bool:
        """A minute of tests with no refusal ends the holding."""
        if self.holding and now > self._test_at + MINUTE:
            self.forget(now)
        return self.holding

    def forget(self, now: float) -> None:
        self.holding, self.belief, self._forgotten_until = False, None, now

    def ready_at(self, cost: Cost, now: float) -> float:
        """When requests of this total cost may go. Ask again after any event on the route."""
        if not self.is_holding(now):
            return -math.inf
        traffic = self._traffic
        run = traffic.taken_since(self._refused_at)
        tests = [sent for sent in run if sent.test and not sent.probe]
        # A burst gathers speed as its requests pass, so that a wrong belief costs few refusals.
        gap = traffic.verdict_time * 4 / max(3 + len(tests or run), 4)
        spaced = traffic.log[-1].at + cost.requests * gap
        if any(traffic.accepted(sent, now) for sent in tests):
            return spaced
        return max(spaced, min(self._test_at, self._believed_ready_at(cost, now)))

    def is_test(self, cost: Cost, now: float) -> bool:
        return self._believed_ready_at(cost, now) > now

    def _believed_ready_at(self, cost: Cost, now: float) -> float:
        if self.belief is None:
            return math.inf
        return max(self._paused_until, self.belief.ready_at(self._traffic, cost, now))

    def learn(self, refusal: Sent) -> None:
        now, was_holding = refusal.ended, self.is_holding(refusal.at)
        if self.cap.explains(refusal):
            self._explained_by_cap.add(refusal)
        log = self._telling_requests()
        taken = [sent for sent in log if sent.taken]
        lone = len({sent.session for sent in log[-20:]}) == 1
        if refusal not in log or (lone and not taken):
            return
        recent = taken[-100:] or [refusal]
        usual_gap = (now - recent[0].at) / len(recent)
        closely = min(usual_gap / 5, CLOSELY_AT_MOST) + self._traffic.verdict_time
        evidence = self._evidence(log, closely, lone, now)
        self.holding, self.belief = evidence >= (1 if was_holding else ENOUGH_EVIDENCE), None
        if not self.holding:
            return
        if not was_holding:
            self.held_since = now
        refusals = _landmarks(log)
        last = refusals[-1]
        self._refused_at = last.at
        dry = last.at - (taken[-1].at if taken else -math.inf)
        if dry < QUIET_MINUTE:  # After that, no limit by the minute explains a refusal.
            self.belief = self._believe(taken, refusals)
        patience = self._patience(now) + 2 * closely + FIRM_PATIENCE * (evidence >= FIRM_EVIDENCE)
        patience = min(patience, QUIET_MINUTE - dry if dry < QUIET_MINUTE else dry / 6)
        if lone and self.belief:  # It tries about as often as plain backoff would.
            needed = last.cost[self.belief.unit] / self.belief.rate
            patience = min(patience, max(LONGEST_BACKOFF, 3 * needed))
        self._plan_test(log[log.index(last) :: -1], patience, evidence, now)

    def _telling_requests(self) -> list[Sent]:
        """The recent requests that say something about a limit on the rate."""
        log = self._traffic.log[-REQUESTS_REMEMBERED:]
        self._explained_by_cap.intersection_update(log)
        telling = (sent for sent in log if (sent.taken or sent.refused) and not sent.probe)
        return [sent for sent in telling if sent not in self._explained_by_cap]

    def _evidence(self, log: Sequence[Sent], closely: float, lone: bool, now: float) -> int:
        """How firmly the requests that closely followed refusals show a limit."""
        self._strays.clear()
        evidence, largest = 0, self._traffic.largest_served or math.inf
        taken_at = max((sent.at for sent in log if sent.taken), default=now)
        for first, second, third in zip(log, log[1:], [*log[2:], log[-1]], strict=False):
            if not first.refused or first.at <= self._forgotten_until:
                continue
            gap = second.at - first.at
            if second.refused:
                # It may be refused for its size, or as one session among others for its own sake.
                shared = gap <= closely and first.session != second.session
                size = min(first.cost.input, second.cost.input)
                # Sessions in step all set a small record at once. A minute shows if size is why.
                too_soon_to_tell = taken_at < first.at and now < taken_at + QUIET_MINUTE
                fits = size <= largest * (1.05 if too_soon_to_tell else 1)
                evidence += fits and (gap <= CLOSELY_AT_MOST if lone else shared)
            elif gap <= closely and second.test and self._traffic.accepted(third, now):
                # It takes two to count, since one may slip into room that was nearly enough.
                sizes = zip(first.cost[:3], second.cost, third.cost, strict=False)
                if all(one + other >= 1.5 * refused for refused, one, other in sizes):
                    evidence -= COUNTER_EVIDENCE
                    self._strays.append(first)
            evidence = min(max(evidence, 0), MOST_EVIDENCE)
        return evidence

    def _believe(self, taken: Sequence[Sent], refusals: Sequence[Sent]) -> Belief | None:
        rate = measure_rate(taken, refusals)
        uneven = rate is None or not rate.builds_up
        if uneven and (window := find_window(taken, refusals, self._traffic.verdict_time / 2)):
            return window
        # What is announced counts only while nothing but tests is refused.
        trusted = any(sent.test for sent in refusals[-2:])
        return (trusted and find_announced(self._traffic, refusals[-1])) or rate

    def _patience(self, now: float) -> float:
        """A limit that has held for long is tested seldom, but at least once a minute."""
        age = now - self.held_since
        # A late test loses nothing where room builds up, but at a window it delays everyone.
        builds_up = self.belief is not None and self.belief.builds_up
        usual = MINUTE / 2 if builds_up else LONGEST_BACKOFF
        return min(PATIENCE_GROWTH * age, max(usual, age / 6), MINUTE)

    def _plan_test(self, back: list[Sent], patience: float, evidence: int, now: float) -> None:
        """`back` is the log from the last refusal backwards."""
        verdict_time = self._traffic.verdict_time
        row = list(takewhile(lambda sent: sent.refused, back))
        mistakes = sum(not sent.test for sent in row)
        self._paused_until = now + (backoff(mistakes, verdict_time, MINUTE) if mistakes > 1 else 0)
        in_doubt = False
        if run := list(takewhile(lambda sent: sent.taken, back[1:])):
            too_few = len(run) < USUAL_RUN and not back[0].test
            surprised = too_few or sum(sent.test for sent in run) > USUAL_RUN
            in_doubt = surprised or evidence < FIRM_EVIDENCE
        if len(set(self._strays).intersection(back[:STRAYS_REMEMBERED_FOR])) > 1:
            at_once = [sent for sent in row if sent.at > now - 2 * TRIES_AT_ONCE * verdict_time]
            in_doubt, patience = len(at_once) < TRIES_AT_ONCE, min(patience, LONGEST_BACKOFF / 2)
        self._test_at = now if in_doubt else now + patience


def _landmarks(log: Sequence[Sent]) -> list[Sent]:
    """The last of each row of refusals, and the first too if the row lasted."""
    found = []
    for refused, group in groupby(log, lambda sent: sent.refused):
        if refused:
            row = list(group)
            found += [row[0], row[-1]] if row[-1].at - row[0].at > 1 else [row[-1]]
    return found
