"""Limits that the provider gives in headers, or in the text of a refusal."""

import math
from itertools import pairwise
from statistics import median

from attrs import frozen

from dsh_coordinator.pacing.traffic import (
    INPUT,
    MINUTE,
    OUTPUT,
    REQUESTS,
    UNIT_NAMES,
    UNITS,
    Cost,
    Sent,
    ShownLimit,
    Traffic,
    Unit,
)
from dsh_hooks import Outcome, RateBucket, read_rate_headers

RESPONSES_COMPARED = 20


def read_buckets(outcome: Outcome, now: float) -> tuple[RateBucket, ...]:
    """The announced limits that are partly used, which are those whose rate can be told."""
    buckets, failure = read_rate_headers(outcome.headers, now), outcome.failure
    if not buckets and failure and failure.limit and failure.unit in ("tokens", "requests"):
        used = failure.limit if failure.used is None else min(failure.used, failure.limit)
        reset = (failure.window or MINUTE) * used / failure.limit
        buckets = [RateBucket("", failure.unit, failure.limit, failure.limit - used, reset)]
    return tuple(bucket for bucket in buckets if bucket.remaining < (bucket.limit or 0))


@frozen
class Announced:
    """One announced bucket. Each response that names it says anew how much room is left."""

    unit: Unit
    bucket: RateBucket
    builds_up = True

    @property
    def rate(self) -> float:
        return _rate(self.bucket)

    def ready_at(self, traffic: Traffic, cost: Cost, now: float) -> float:
        # Costs are estimates, and it loses nothing to leave a little in a bucket that holds much.
        needed = cost[self.unit] * (2 if 4 * cost[self.unit] < (self.bucket.limit or 0) else 1)
        for sent in reversed(traffic.log):
            if bucket := _same(self.bucket, sent):
                return sent.at + (needed - bucket.remaining) / self.rate + traffic.verdict_time / 2
            needed += sent.cost[self.unit] * sent.taken
        return -math.inf

    def shown(self) -> ShownLimit:
        limit = self.bucket.limit or 0
        return ShownLimit(UNIT_NAMES[self.unit], limit, round(limit / self.rate), "provider")


def find_announced(traffic: Traffic, refusal: Sent) -> Announced | None:
    """The bucket, if any, that by the refusal's own numbers had no room for it."""
    beliefs = (Announced(_unit(bucket, traffic), bucket) for bucket in refusal.buckets)
    lacking = [each for each in beliefs if each.bucket.remaining < refusal.cost[each.unit]]
    return max(lacking, key=lambda each: refusal.cost[each.unit] / each.rate, default=None)


def _unit(bucket: RateBucket, traffic: Traffic) -> Unit:
    """What the bucket counts: the unit in which requests cost what they were seen to take."""
    if bucket.unit == "requests":
        return REQUESTS
    taken = [sent for sent in traffic.log[-2 * RESPONSES_COMPARED :] if sent.taken]
    took = []
    for earlier, later in pairwise(taken):
        if (before := _same(bucket, earlier)) and (after := _same(bucket, later)):
            refill = (later.at - earlier.at) * _rate(bucket)
            room = min(before.remaining + refill, bucket.limit or 0)
            took.append((room - after.remaining, later.cost))
    if not took:
        return OUTPUT if "output" in bucket.header else INPUT
    return min(UNITS, key=lambda unit: median(abs(seen - cost[unit]) for seen, cost in took))


def _same(bucket: RateBucket, sent: Sent) -> RateBucket | None:
    return next((each for each in sent.buckets if each.header == bucket.header), None)


def _rate(bucket: RateBucket) -> float:
    limit = bucket.limit or 0
    return (limit - bucket.remaining) / bucket.reset if bucket.reset else limit / MINUTE
