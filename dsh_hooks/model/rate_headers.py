"""The headers in which a provider announces its rate limits."""

import re
from collections.abc import Mapping
from typing import Literal

from attrs import frozen

from dsh_hooks.model.durations import LONGEST_WAIT, moment_of, seconds_until

# Some servers add the window to the number, as in `100;w=60`. Azure's `-1` means unknown.
_COUNT = re.compile(r"\s*(\d{1,15})(?:\.\d*)?\s*(?:[,;]|$)")


@frozen
class RateBucket:
    """One announced limit."""

    header: str
    """The header that gave `remaining`. Its name tells input, output and project buckets apart."""
    unit: Literal["tokens", "requests"]
    limit: int | None
    remaining: int
    reset: float | None
    """Seconds until the bucket is full again."""


def read_rate_headers(headers: Mapping[str, str], now: float) -> list[RateBucket]:
    """Each bucket that has a `remaining` header, with its `limit` and `reset` where given."""
    buckets = []
    for name, value in headers.items():
        if "remaining" not in name or "limit" not in name or (remaining := _count(value)) is None:
            continue
        # The server's own clock makes its dates right even when this machine's is wrong.
        since = moment_of(headers.get("date", "")) or now
        reset = seconds_until(headers.get(name.replace("remaining", "reset"), "").strip(), 1, since)
        buckets.append(
            RateBucket(
                name,
                "tokens" if "token" in name else "requests",
                _count(headers.get(name.replace("remaining", "limit"), "")) or None,
                remaining,
                reset if 0 < reset <= LONGEST_WAIT else None,
            )
        )
    return buckets


def _count(text: str) -> int | None:
    found = _COUNT.match(text)
    return int(found[1]) if found else None
