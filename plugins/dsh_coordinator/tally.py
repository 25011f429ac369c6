"""How a route's requests have fared lately, and so how bold the next may be."""

import math
from collections import deque

from dsh_coordinator.traffic import Sent
from dsh_hooks import backoff

FIRST_RISK, LEAST_RISK = 0.35, 0.02
FIRST_RUN, LONGEST_RUN = 5, 50
"""Requests accepted in a row, after which the limit is put to the test. It doubles each round."""
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 15.0
ROUNDS_OF_PRACTICE, ROUNDS_AFTER_SURPRISE = 3, 2
FIRST_WAIT, STRETCH = 3.0, 1.4


class Tally:
    def __init__(self, began: float) -> None:
        self.running: list[Sent] = []
        self.refused_at = -math.inf
        self._accepted_at = began
        self._run = 0
        """Requests accepted since the last refusal."""
        self._rounds = 0
        """How often a refusal has ended such a run."""
        self._dry = 0
        """Tries in a row that were refused. Requests that overlap are one try."""
        self._stated_wait = 0.0
        self._too_short = 0.0
        """The longest time since an accepted request after which one was still refused."""
        self._tokens = 0
        self._run_ends: deque[tuple[float, int]] = deque(maxlen=8)
        """When the latest runs ended, and the tokens accepted by then."""

    def add(self, sent: Sent, transit: float) -> int:
        """Count a request, and say how many were in flight beside it."""
        self.running = [other for other in self.running if other.ended > sent.at]
        beside = len(self.running)
        if sent.counts:
            # One that ended a moment later may have left its slot before this one arrived.
            beside = sum(other.ended > sent.at + transit for other in self.running)
            self.running.append(sent)
            self._tokens += sent.tokens
            self._run, self._dry, self._accepted_at = self._run + 1, 0, sent.at
        elif sent.fate == "refused":
            if self._run:
                self._run_ends.append((sent.at, self._tokens))
            self._rounds += self._run > 0 and self.refused_at > -math.inf
            self._dry += sent.at > self.refused_at or not self._dry
            self._run, self.refused_at, self._stated_wait = 0, sent.ended, sent.wait
            self._too_short = max(self._too_short, sent.at - self._accepted_at)
        return beside

    def surprise(self) -> None:
        """The limit seems to have changed, so it is worth some refusals to learn it again."""
        self._rounds = min(self._rounds, ROUNDS_AFTER_SURPRISE)

    @property
    def _longest_run(self) -> float:
        return backoff(self._rounds, FIRST_RUN, LONGEST_RUN)

    @property
    def practised(self) -> bool:
        return self._rounds >= ROUNDS_OF_PRACTICE

    @property
    def outgrown(self) -> bool:
        """So much has been accepted, unchecked, that the limit seems to be gone."""
        return self._run > 2 * self._longest_run

    def risk(self, expected_run: float, haste: float) -> float:
        """The chance of a refusal that is worth taking.

        It falls as the limit becomes known. It rises to certainty in a long run with no refusal,
        which is how a limit that has risen or ended is noticed.
        """
        progress = haste * max(self._run, expected_run) / self._longest_run
        return max(FIRST_RISK * FIRST_RUN / self._longest_run, LEAST_RISK, min(progress, 1) ** 4)

    def earliest(self, fluke: float) -> float:
        """Whatever the guesses say, more refusals in a row than chance gives slow the tries."""
        beyond_chance = self._dry - 1 - int(12 * fluke)
        if beyond_chance <= 0:
            return -math.inf
        pause = backoff(beyond_chance, FIRST_PAUSE, LONGEST_PAUSE)
        return self.refused_at + max(pause, self._stated_wait)

    def latest(self) -> float:
        """Whatever the guesses say, no wait is much longer than one that has proved too short."""
        since = min(self._accepted_at, self._due_at_proven_pace())
        return since + FIRST_WAIT + STRETCH * self._too_short

    def _due_at_proven_pace(self) -> float:
        """When this run would have come so far, at the pace of the runs before it."""
        if not self._run_ends:
            return math.inf
        (began, before), (ended, after) = self._run_ends[0], self._run_ends[-1]
        if after == before:
            return math.inf
        return self.refused_at + (self._tokens - after) * (ended - began) / (after - before)
