"""Limits that the provider gives in headers, or in the text of a refusal."""

from dsh_coordinator.pacing.traffic import MINUTE
from dsh_hooks import Outcome, RateBucket, read_rate_headers


def read_buckets(outcome: Outcome, now: float) -> tuple[RateBucket, ...]:
    """The announced limits that are partly used, which are those whose rate can be told."""
    buckets, failure = read_rate_headers(outcome.headers, now), outcome.failure
    if not buckets and failure and failure.limit and failure.unit in ("tokens", "requests"):
        used = failure.limit if failure.used is None else min(failure.used, failure.limit)
        reset = (failure.window or MINUTE) * used / failure.limit
        buckets = [RateBucket("", failure.unit, failure.limit, failure.limit - used, reset)]
    return tuple(bucket for bucket in buckets if bucket.remaining < (bucket.limit or 0))
