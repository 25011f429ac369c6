"""Limits that the user has set, which are kept to and never tested."""

import math

from dsh_coordinator.pacing.traffic import INPUT, MINUTE, REQUESTS, Cost, ShownLimit, Traffic
from dsh_coordinator.settings import KnownLimit

TRANSIT = 0.25
"""Added to the minute, as requests take varying times to arrive."""


def known_ready_at(known: KnownLimit, traffic: Traffic, cost: Cost, now: float) -> float:
    if 0 < known.concurrent < traffic.running + cost.requests:
        return math.inf
    moment = -math.inf
    for unit, limit in ((INPUT, known.tokens_per_minute), (REQUESTS, known.requests_per_minute)):
        if cost.requests > 1 and 0 < limit < cost[unit]:  # Those ahead of it must go first.
            return math.inf
        if limit:
            moment = max(moment, traffic.room_at(unit, limit - cost[unit], MINUTE + TRANSIT, now))
    return moment


def shown(known: KnownLimit) -> list[ShownLimit]:
    limits = (
        ("tokens", known.tokens_per_minute, MINUTE),
        ("requests", known.requests_per_minute, MINUTE),
        ("concurrent", known.concurrent, None),
    )
    return [
        ShownLimit(unit, limit, seconds, "settings") for unit, limit, seconds in limits if limit
    ]
