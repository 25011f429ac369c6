"""Pacing on whole fleets: one seed of each case that the benchmark measures."""

from itertools import pairwise
from random import Random

import pytest

from benchmarks.fleet import Work, floor, run
from benchmarks.providers import STEADY, UNUSUAL, Broken, Case, Noise, drawn, limited
from dsh_hooks.testing import ConcurrencyLimit, Limit, SlidingWindow, Stacked, Status, TokenBucket

OURS = "dsh-hooks"


def play(contender, make, seed=1):
    case = make(Random(seed))
    return case, run(contender, case.work, case.limit, seed)


@pytest.mark.parametrize(
    ("make", "refusals_a_step"),
    [
        # A tenth of what the best plain backoff meets on buckets, and a fifth on the others.
        (STEADY["Token bucket", 8], 0.28),
        (STEADY["Token bucket, refusals charged", 8], 0.28),
        (STEADY["Token bucket, announced", 8], 0.28),
        (STEADY["Fixed window", 8], 0.42),
        (STEADY["Requests a minute", 8], 0.42),
        (STEADY["Concurrency", 8], 0.046),
        (UNUSUAL["Cached input does not count, hidden"], 0.1),
        (UNUSUAL["Cached input does not count, announced"], 0.08),
        (UNUSUAL["2 requests a second, refused with 503"], 0.126),
    ],
)
def test_a_limit_is_used_in_full_with_few_refusals(make, refusals_a_step):
    case, result = play(OURS, make)
    assert result.finished == case.work.sessions
    assert result.seconds <= 1.1 * floor(result, case.work, case.binding)
    assert result.refusals <= refusals_a_step * len(result.accepted)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        UNUSUAL["Pooled accounts, whose headers are passed on"],
        UNUSUAL["One stray 429 that states 3 requests a minute"],
        UNUSUAL["A random 35% are refused"],
        UNUSUAL["A hidden limit is lifted"],
        UNUSUAL["Small sessions beside two of 140,000 tokens"],
        STEADY["Sliding window", 1],
    ],
)
def test_pacing_is_not_slower_than_plain_backoff(make):
    assert play(OURS, make)[1].seconds <= 1.15 * play("always", make)[1].seconds


@pytest.mark.parametrize("status", [500, 503, 429])
def test_sessions_that_always_fail_do_not_slow_a_healthy_one(status):
    alone = run("always", Work(1, 30), Limit(), seed=1)
    beside = run(OURS, Work(1, 30, broken=8), Broken(status), seed=1)
    assert beside.seconds <= 1.05 * alone.seconds
    assert len(beside.calls) < 400


def test_small_requests_do_not_starve_large_ones():
    result = run(OURS, Work(6, 80, tokens=4000, growth=0, large=2), TokenBucket(200_000), seed=1)
    for name in ("large0", "large1"):
        served = [call.at for call in result.accepted if call.session_id == name]
        moments = [result.began, *served, result.began + result.seconds]
        assert max(later - earlier for earlier, later in pairwise(moments)) < 420


def test_a_lone_session_outlasts_refusals_that_are_charged():
    work, limit = Work(1, 40, latency=1), TokenBucket(50_000, charge=0.25)
    result = run(OURS, work, limit, seed=1)
    assert result.seconds <= 1.25 * floor(result, work, limit)


@pytest.mark.slow
@pytest.mark.parametrize("factor", [3, 1 / 3])
def test_a_limit_that_rises_or_falls_is_followed(factor):
    limit = TokenBucket(200_000, burst=60_000)

    def change(seconds):
        limit.limit = 200_000 * (factor if seconds > 200 else 1)

    result = run(OURS, Work(12, 45 if factor > 1 else 20, growth=0), limit, 1, rule=change)
    late = [call for call in result.calls if call.at > result.calls[-1].at - 100][:-12]
    rate = sum(call.tokens for call in late[1:] if not call.fault) / (late[-1].at - late[0].at)
    assert rate * 60 == pytest.approx(200_000 * factor, rel=0.2)
    assert result.refusals <= 0.2 * len(result.accepted)  # A tenth of jittered backoff's.


def test_random_refusals_do_not_hide_a_real_limit():
    def make(random):
        return limited(Work(8, 15), SlidingWindow(150_000), Noise(0.25, random))

    (case, ours), (_, always) = play(OURS, make), play("always", make)
    assert ours.seconds <= 1.1 * floor(ours, case.work, case.binding)
    assert ours.refusals <= always.refusals / 5


def test_a_cap_and_a_rate_are_both_found():
    def make(random):
        limits = [ConcurrencyLimit(4), SlidingWindow(30, unit="requests")]
        return Case(Work(12, 12), Stacked(limits))

    ours, always = (play(contender, make)[1] for contender in (OURS, "always"))
    assert ours.seconds <= 1.05 * always.seconds
    assert ours.refusals <= always.refusals / 5


@pytest.mark.parametrize(("status", "seconds"), [(429, 300), (503, 30)])
def test_a_limited_route_that_refuses_everything_for_a_while_is_soon_back_in_use(status, seconds):
    def rule(at):
        return Status(status) if 200 < at < 200 + seconds else None

    result = run(OURS, Work(8, 14), TokenBucket(150_000), seed=1, rule=rule)
    assert result.finished == 8
    assert max(result.lags(200 + seconds)) < 20


@pytest.mark.slow
def test_a_large_request_gets_its_turn_after_the_start_of_the_limit_is_forgotten():
    limit = TokenBucket(1_200_000)

    class LateAndLarge(Work):
        def plans(self, seed):
            plans = super().plans(seed)
            plans["s0"][100:] = [300_000]
            return plans

    work = LateAndLarge(16, 160, growth=0, latency=1)
    result = run(OURS, work, limit, seed=1)
    large = [call for call in result.calls if call.tokens == 300_000]
    assert result.calls.index(large[0]) > 1500
    assert len(large) <= 3
    assert large[-1].at < result.began + result.seconds - 30
    assert result.seconds <= 1.1 * floor(result, work, limit)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_pacing_is_not_slower_than_plain_backoff_on_a_provider_drawn_at_random(seed):
    def make(random):
        return drawn(random)[1]

    case, ours = play(OURS, make, seed)
    always = play("always", make, seed)[1]
    assert ours.finished == case.work.sessions
    assert always.finished < ours.finished or ours.seconds <= 1.15 * always.seconds
