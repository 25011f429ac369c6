"""Learns a route's limit from which requests were refused, and says when the next will fit."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from operator import attrgetter
from random import Random
from statistics import fmean

from dsh_coordinator.guesses import WINDOWS, Answer, Bucket, Guess
from dsh_coordinator.search import KEPT, Search, merit
from dsh_coordinator.tally import Tally
from dsh_coordinator.traffic import MINUTE, Demand, Limit, Sent, Timing, counted_since

TELLING, TELLING_FOR = 200, 150.0
"""Guesses are judged by this many answers, or more if they come quickly."""
LONG_LOG = 1000
"""A log this long may have lost its beginning."""
SURPRISING, MEMORY_OF_SURPRISE, DARES_TO_DOUBT = 0.01, 0.3, 4
OVERLAPPING_RISK = 0.08
"""The most that is risked while another request's fate is still unknown."""
PRICE, HIGHEST_PRICE = 0.1, 15.0
"""A refusal is worth a second of waiting, plus this share of the time spent learning."""
RAMP = 5
SEARCHES, SENDS_PER_SEARCH = 40, 8
"""Searches cost tens of milliseconds, so they are rationed."""


class Learner:
    def __init__(self, log: Sequence[Sent], random: Random) -> None:
        self._log = log
        self._random = random
        self._typical = fmean(sent.tokens for sent in log[-TELLING:]) or 1
        self._guesses: list[Guess] = []
        self._weighted: list[tuple[Guess, float]] = []
        self._last: Sent | None = None
        self._stale = True
        self._search_due = True
        self._searches: float = SEARCHES
        self._unsettled = Demand(0, 0)
        self._settles_at = math.inf
        self._transit = 0.0
        self._doubtful = False
        self._since = log[-1].at
        self._surprises: deque[float] = deque(maxlen=8)
        self._telling = TELLING
        self._doubt = 0.0
        self._at = -math.inf
        self._dared: deque[float] = deque(maxlen=256)
        self.tally = Tally(log[0].at)

    def revise(self, sent: Sent) -> None:
        """A request's fate has become known, and it may have been taken for accepted."""
        if sent.fate in ("refused", "misfit"):
            self._search_due = True
            self._dared.clear()
        self._stale |= self._last is not None and sent.at <= self._last.at

    def ready_at(self, demand: Demand, now: float, timing: Timing, trusted: bool) -> float:
        """When to send. A request counts as accepted once it has been out for `settling`.

        While the provider's own numbers are `trusted`, the guesses hold nothing back.
        """
        self._read(now, timing.settling, trusted)
        if self._doubtful and not trusted:
            return self._settles_at
        fluke = sum(guess.shape.fluke * weight for guess, weight in self._weighted)
        paused_until = self.tally.earliest(fluke)
        if trusted or now < paused_until:
            return paused_until
        lately = sum(1 for _ in counted_since(self._log, now - RAMP * timing.settling))
        if self._unsettled.requests and 3 * self._unsettled.requests >= lately:
            # However sure the guesses are, a burst builds up, so that a wrong one costs little.
            return self._settles_at
        # Guesses that are too timid are never refuted, so time counts too, at the usual pace.
        first, last = self._log[0].at, self._log[-1].at
        overdue = last - self.tally.refused_at - 2 * MINUTE
        # A window has a length and a start to be wrong about, so it is tested twice as often.
        haste = 1 + sum(weight for guess, weight in self._weighted if type(guess) in WINDOWS)
        risk = self.tally.risk(len(self._log) * overdue / (last - first + MINUTE), haste)
        overlaps = demand.requests > 1 or self._unsettled.requests > 0
        moment = self._safe_at(demand, min(risk, OVERLAPPING_RISK if overlaps else 0.9), overlaps)
        moment += timing.jitter
        if not self._unsettled.requests and demand.requests == 1 and moment < math.inf:
            moment = min(moment, self.tally.latest())
        if moment > now and risk >= 1 and demand.requests == 1:
            unanswered = sum(at > now - timing.settling for at in self._dared)
            if unanswered <= len(self._dared) // 4:
                self._dare(now)
                return now
        return min(moment, self._settles_at)

    def _dare(self, now: float) -> None:
        """A request goes against the guesses. If several pass, the limit is not what it was."""
        self._dared.append(now)
        unbounded = sum(weight for guess, weight in self._weighted if guess.high == math.inf)
        if len(self._dared) == DARES_TO_DOUBT and unbounded > 0.5:
            self._surprises.append(self._dared[0])
            self._stale = self._search_due = True

    def _safe_at(self, demand: Demand, risk: float, overlaps: bool) -> float:
        """The first moment that is safe enough, or when waiting has cost more than a refusal."""
        requests = demand.requests + self._unsettled.requests
        size = (demand.tokens + self._unsettled.tokens) / self._typical
        running = sum(sent.fate == "open" for sent in self.tally.running) + requests
        moments = sorted(
            (math.inf if running > guess.slots else guess.ready_at(requests, size, risk), weight)
            for guess, weight in self._weighted
        )
        last = self._log[-1].at
        price = math.inf if overlaps else min(1 + PRICE * (last - self._since), HIGHEST_PRICE)
        fits = idle = 0.0
        moment = -math.inf
        for following, weight in moments:
            if 1 - fits <= risk:
                break
            if fits and (enough := (price * (1 - fits) + idle) / fits) < following:
                return max(enough, moment)
            moment = following
            fits += weight
            idle += weight * max(following, last)
        return moment

    def _read(self, now: float, settling: float, trusted: bool) -> None:
        """Show the guesses the answers that have settled, from the start if an old one changed."""
        log, self._transit = self._log, settling / 2
        start = len(log)
        while start and log[start - 1] is not self._last:
            start -= 1
        if self._stale:
            start = 0
        end = len(log)
        for place in range(len(log) - 1, start - 1, -1):
            if log[place].at + settling <= now:
                break
            if log[place].fate == "open":
                end = place
        pending = [sent for sent in log[end:] if sent.counts]
        self._doubtful = any(sent.fate == "refused" for sent in log[end:])
        self._unsettled = Demand(len(pending), sum(sent.tokens for sent in pending))
        self._settles_at = pending[0].at + settling if pending else math.inf
        searching = self._search_due and self._searches >= 1 and not (trusted or self._doubtful)
        if not end or (end == start and not searching):
            return
        self._last = log[end - 1]
        if start:
            for sent in _as_arrived(log[start:end], settling):
                self._observe(self._answer(sent, True))
        if searching or not start:
            self.tally, self._at = Tally(log[0].at), -math.inf
            recent = end - bisect_left(log, self._last.at - TELLING_FOR, key=attrgetter("at"))
            self._telling = max(TELLING, recent)
            arrived = enumerate(_as_arrived(log[:end], settling))
            answers = [self._answer(sent, end - at <= self._telling) for at, sent in arrived]
            self._stale = False
            self._refit(answers, searching)
        self._weigh()

    def _observe(self, answer: Answer) -> None:
        chances = {guess: guess.observe(answer) for guess in self._guesses}
        chance = sum(chances[guess] * weight for guess, weight in self._weighted)
        self._doubt = 0.9 * self._doubt + (chance < SURPRISING)
        if chance < SURPRISING and self._doubt > 1.3:  # One alone may be a matter of timing.
            self._surprises.append(answer.at)
            self.tally.surprise()
        self._searches = min(self._searches + TELLING / self._telling / SENDS_PER_SEARCH, SEARCHES)

    def _answer(self, sent: Sent, recent: bool) -> Answer:
        beside = self.tally.add(sent, self._transit)
        memory = 1 - 1 / self._telling
        if sent.at in self._surprises:
            memory = MEMORY_OF_SURPRISE
            self.tally.surprise()
        telling = recent and (sent.counts or sent.fate == "refused")
        size = sent.tokens / self._typical
        self._at = max(self._at, sent.at)
        return Answer(self._at, size, beside, sent.counts, telling * memory)

    def _refit(self, answers: list[Answer], searching: bool) -> None:
        midway = len(answers) >= min(self._telling + 1, LONG_LOG)
        search = Search(answers, midway, self._random)
        self._guesses = [search.replay(type(guess), guess.shape) for guess in self._guesses]
        if searching and any(answer.memory for answer in answers):
            self._search_due = False
            self._searches -= 1
            self._guesses = [
                guess
                for kind in KEPT
                for guess in search.improve(kind, [g for g in self._guesses if type(g) is kind])
            ]

    def _weigh(self) -> None:
        merits = [merit(guess) - math.log(KEPT[type(guess)]) for guess in self._guesses]
        best = max(merits, default=0)
        weights = [math.exp(each - best) for each in merits]
        total = sum(weight for weight in weights if weight > 1e-3)
        pairs = zip(self._guesses, weights, strict=True)
        self._weighted = [(guess, weight / total) for guess, weight in pairs if weight > 1e-3]

    def describe(self) -> list[Limit]:
        """The limits of the best guess."""
        if not self._weighted:
            return []
        guess = max(self._weighted, key=lambda pair: pair[1])[0]
        shape, limits = guess.shape, []
        if type(guess) is not Guess:
            unit, each = ("requests", 1.0) if shape.flat > 0.5 else ("tokens", self._typical)
            limit, seconds = guess.low, shape.seconds
            if type(guess) is Bucket:
                limit, seconds = MINUTE / shape.seconds, MINUTE
            limits.append(Limit(unit, round(limit * each), round(seconds, 1), "refusals"))
        if guess.slots < math.inf:
            limits.append(Limit("concurrent", round(guess.slots), None, "refusals"))
        return limits


def _as_arrived(sends: Sequence[Sent], settling: float) -> list[Sent]:
    """Requests that leave together arrive in any order, and the refused most likely came last."""
    return sorted(sends, key=lambda sent: sent.at + (0 if sent.counts else settling / 3))
