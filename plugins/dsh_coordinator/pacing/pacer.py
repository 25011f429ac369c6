"""Whether to hold requests back on a route, and for how long to hold the next one.

Refusals lead to a forecast, if some limit explains them better than chance does. A request then
waits until the time that it has probably lost outweighs the risk of a refusal. No forecast is
followed for long: when a test is due, requests go whatever it says, until one is refused.
"""

import math

from dsh_coordinator.pacing.traffic import MINUTE, QUIET_MINUTE, Cost, Sent, Traffic

# It loads numpy, which a healthy route should never pay for.
lazy from dsh_coordinator.pacing.forecast import Forecast, make_forecast

PRICE, LONE_PRICE = 1.5, 0.5
"""A refusal is worth the time of so many requests. A lone session has no one else to spare."""
FIRST_TEST, TEST_SHARE, LONGEST_UNTESTED = 15.0, 1 / 6, 2 * MINUTE
"""A test is due after this share of the time for which the limit has held, within these bounds."""
MOST_SURPRISE = 7.0
"""The limit has changed if a run of fates was e to this power less likely than a coin's."""
RENEWED_AFTER, SHORTEST_LIFE = 20, 0.1
"""A forecast lasts so many requests, or fewer risky ones, but at least so many seconds."""
NOISY = 0.1
LATELY = 20
"""The number of requests that show how the route is being used."""


class Pacer:
    def __init__(self, traffic: Traffic) -> None:
        self.forecast: Forecast | None = None
        self.held_since = -math.inf
        self._traffic = traffic
        self._refused_at = self._formed_at = self._held_at = self._checked_until = -math.inf
        self._test_asked_at = math.inf
        self._test_put_off_at = -math.inf
        """When a request that makes no test was last held."""
        self._changed_at = -math.inf
        """Earlier requests met another limit than today's."""
        self._surprise, self._surprised_at = 0.0, -math.inf
        self._first: Sent | None = None
        """The log's oldest request when the forecast was made."""
        self._wear = 0.0
        """At 1, the forecast is made anew."""
        self._regret = 0.0
        """Time that waits have probably lost, and that has not yet been spent on taking risks."""

    # Learning.

    def learn(self, refusal: Sent) -> None:
        lately = self._traffic.log[-LATELY - self._traffic.running :]
        # A lone session that has never been served is left to its own backoff.
        shown = self._traffic.largest_served or not self._is_lone()
        if self.forecast or (shown and sum(sent.refused for sent in lately) > 1):
            if self.waiting_helps(refusal.cost):
                if self._shows_the_limit(refusal):
                    self._refused_at, self._test_asked_at = refusal.ended, math.inf
                self._wear = 1
            self.update(refusal.ended)

    def _shows_the_limit(self, refusal: Sent) -> bool:
        """Where refusals also come at random, it takes two in a row that were foretold."""
        if self.forecast is None or self.forecast.noise < NOISY:
            return True
        before = [sent for sent in self._traffic.log[-LATELY:] if sent.at < refusal.at][-1:]
        return all(sent.refused and (sent.risk or 1) > 0.6 for sent in (*before, refusal))

    def update(self, now: float) -> None:
        """Take in the fates that have become known."""
        if self.forecast:
            self._held_at = now
            self._check(self.forecast, now)
            self._wear += self._traffic.log[0] is not self._first  # Loads count from there.
            if now > max(self._test_at(self.forecast), self._test_put_off_at) + 2 * MINUTE:
                self.forget(now)
        if self._wear >= 1 and now >= self._formed_at + SHORTEST_LIFE:
            if not self.forecast:
                self.held_since = now
            self._wear, self._formed_at, self._first = 0, now, self._traffic.log[0]
            self.forecast = make_forecast(self._traffic, self._judged(self._changed_at, now))

    def reconsider(self) -> None:
        """Some refusals have turned out to say nothing about the route."""
        if self.forecast:
            self._wear = 1

    def forget(self, now: float) -> None:
        self.forecast, self._changed_at, self._surprise, self._wear = None, now, 0, 0
        self._held_at = -math.inf

    def _judged(self, since: float, now: float) -> list[Sent]:
        traffic = self._traffic
        return [
            sent for sent in traffic.since(since) if sent.refused or traffic.accepted(sent, now)
        ]

    def _check(self, forecast: Forecast, now: float) -> None:
        """Compare the new fates with what was foretold."""
        for sent in reversed(self._judged(self._checked_until, now)):
            if not self._surprise:
                self._surprised_at = math.nextafter(sent.at, 0)
            self._checked_until = sent.at
            if sent.risk is not None:
                chance = sent.risk if sent.refused else 1 - sent.risk
                self._surprise = max(0, self._surprise + math.log(0.5 / chance))
                self._wear += max(2.5 * (1 - chance - forecast.noise), 1 / RENEWED_AFTER)
        if self._surprise > MOST_SURPRISE:
            self._changed_at, self._surprise, self._wear = self._surprised_at, 0, 1

    # Holding.

    def ready_at(self, cost: Cost, now: float, may_test: bool) -> float:
        """When requests of this total cost may go. Ask again after any event on the route."""
        traffic, forecast = self._traffic, self.forecast
        # Those that a dropped forecast was holding still go one after another.
        if now > self._held_at + 30 * traffic.verdict_time and not forecast:
            return -math.inf
        last = traffic.log[-1]
        # A burst gathers speed as its requests pass, so that a wrong forecast costs few refusals.
        caution = 4 / (4 + len(traffic.taken_since(last.at - 10 * traffic.verdict_time)))
        if forecast and last.risk and last.risk > forecast.noise + 0.25:
            caution = 1
        spaced = last.at + cost.requests * caution * traffic.verdict_time
        if not forecast:
            return spaced
        if self._wear >= 1:
            return max(spaced, self._formed_at + SHORTEST_LIFE)
        wait = forecast.best_wait(cost, self._price(), self._regret)
        latest = self._test_at(forecast)
        if not may_test:  # But no limit by the minute needs more than a minute's rest.
            taken = traffic.taken_since(now - 2 * MINUTE)
            latest = max(latest, taken[0].at + QUIET_MINUTE if taken else 0)
            if min(last.at + wait, latest) > now:
                self._test_put_off_at = now
        return max(spaced, min(last.at + wait, latest))

    def sending(self, sent: Sent, forecast: Forecast) -> None:
        """Call it before a request enters the log."""
        price, waited = self._price(), max(0, sent.at - self._traffic.log[-1].at)
        sent.risk = forecast.chance_of_refusal(sent.cost, waited)
        held = min(forecast.best_wait(sent.cost, price, self._regret), waited)
        self._regret = min(max(self._regret + forecast.regret(sent.cost, price, held), 0), price)

    def waiting_helps(self, cost: Cost, has_had_its_turn: bool = False) -> bool:
        return self.forecast is None or self.forecast.waiting_helps(cost, has_had_its_turn)

    def test(self, now: float) -> None:
        """Let requests go until one is refused."""
        self._test_asked_at = now

    def is_testing(self, now: float) -> bool:
        return self.forecast is not None and now >= self._test_at(self.forecast)

    def _test_at(self, forecast: Forecast) -> float:
        age = self._refused_at - max(self.held_since, self._changed_at)
        usual = max(FIRST_TEST, TEST_SHARE * age)
        due = self._refused_at + min(usual * forecast.patience, LONGEST_UNTESTED)
        return min(due, self._test_asked_at)

    def _price(self) -> float:
        """Of a refusal, in seconds."""
        log = self._traffic.log[-3 * LATELY :]
        taken = [sent for sent in log if sent.taken]
        usual_gap = (log[-1].at - (taken or log)[0].at) / max(len(taken), 1)
        return usual_gap * (LONE_PRICE if self._is_lone() else PRICE)

    def _is_lone(self) -> bool:
        return len({sent.session for sent in self._traffic.log[-LATELY:]}) == 1
