"""Limits that the simulated provider enforces."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from attrs import define, field

from dsh_hooks.testing.faults import Status
from dsh_hooks.testing.model import Call

BARE = "Too many requests"


def _bare(status: int) -> str:
    return BARE if status == 429 else "Service unavailable"


class Limit:
    """A limit that allows everything. Subclasses override what they need."""

    def check(self, call: Call) -> Status | None:
        """Refuse a request, or accept it and count it."""
        return None

    def finished(self, call: Call) -> None:
        """An accepted request has ended."""

    def headers(self, call: Call) -> Mapping[str, str]:
        """Rate-limit headers for an accepted request."""
        return {}


@define
class Stacked(Limit):
    """Several limits in a row, as in a chain of relays. The first to refuse a request answers."""

    limits: Sequence[Limit]

    def check(self, call: Call) -> Status | None:
        for passed, limit in enumerate(self.limits):
            if refusal := limit.check(call):
                for earlier in self.limits[:passed]:
                    earlier.finished(call)
                return refusal
        return None

    def finished(self, call: Call) -> None:
        for limit in self.limits:
            limit.finished(call)

    def headers(self, call: Call) -> Mapping[str, str]:
        return {name: text for limit in self.limits for name, text in limit.headers(call).items()}


@define
class PromptCache(Limit):
    """Refuses nothing, and reports as cached what a session's last answered request held."""

    _cached: dict[str | None, int] = field(factory=dict, init=False)

    def check(self, call: Call) -> Status | None:
        call.cached_tokens = min(self._cached.get(call.session_id, 0), call.tokens)
        return None

    def finished(self, call: Call) -> None:
        if call.answer is not None and call.working:
            self._cached[call.session_id] = call.tokens


@define
class SizeLimit(Limit):
    """Refuses with 429 every request above `tokens`, with the numbers or with no reason."""

    tokens: int
    explain: bool = True
    counts_max_tokens: bool = False

    def check(self, call: Call) -> Status | None:
        requested = call.tokens + (call.max_tokens or 0 if self.counts_max_tokens else 0)
        if requested <= self.tokens:
            return None
        numbers = f"Limit {self.tokens}, Requested {requested}"
        reason = f"Rate limit reached on tokens per min (TPM): {numbers}."
        return Status(429, reason if self.explain else BARE)


@define
class ConcurrencyLimit(Limit):
    """At most `limit` requests at once."""

    limit: int
    announce: bool = False
    status: int = field(default=429, kw_only=True)
    _running: int = field(default=0, init=False)

    def check(self, call: Call) -> Status | None:
        if self._running >= self.limit:
            reason = f"Too many concurrent requests: the limit is {self.limit}."
            return Status(self.status, reason if self.announce else _bare(self.status))
        self._running += 1
        return None

    def finished(self, call: Call) -> None:
        self._running -= 1


@define
class _Rate(Limit, ABC):
    """`limit` tokens or requests in `seconds`. Both may be changed during a run."""

    limit: float
    seconds: float = 60
    unit: Literal["tokens", "requests"] = field(default="tokens", kw_only=True)
    announce: bool = field(default=False, kw_only=True)
    """Give the numbers in headers and error text, with a `Retry-After`."""
    charge: float = field(default=0, kw_only=True)
    """The part of its cost that a refused request is charged."""
    counts: Callable[[Call], int] | None = field(default=None, kw_only=True)
    """Which of a request's tokens count, if not all of its input."""
    header: str | None = field(default=None, kw_only=True)
    """How the headers' names end, if not in the unit: `project-tokens`, for example."""
    status: int = field(default=429, kw_only=True)

    @abstractmethod
    def _used(self, now: float) -> float: ...

    @abstractmethod
    def _add(self, now: float, cost: float) -> None: ...

    @abstractmethod
    def _wait(self, now: float, used: float) -> float:
        """Seconds until no more than `used` is in use."""

    @property
    def capacity(self) -> float:
        return self.limit

    def cost(self, call: Call) -> int:
        if self.unit == "requests":
            return 1
        return self.counts(call) if self.counts else call.tokens

    def check(self, call: Call) -> Status | None:
        cost, used = self.cost(call), self._used(call.at)
        if used + cost <= self.capacity:
            self._add(call.at, cost)
            return None
        if self.charge:
            self._add(call.at, cost * self.charge)
        if not self.announce:
            return Status(self.status, _bare(self.status))
        headers = dict(self.headers(call))
        if cost <= self.capacity:
            headers["retry-after"] = str(math.ceil(self._wait(call.at, self.capacity - cost)))
        per = "min" if self.seconds == 60 else f"{self.seconds:g} seconds"
        numbers = f"Limit {self.limit:.0f}, Used {used:.0f}, Requested {cost}"
        reason = f"Rate limit reached on {self.unit} per {per}: {numbers}."
        return Status(self.status, reason, headers)

    def headers(self, call: Call) -> Mapping[str, str]:
        if not self.announce:
            return {}
        remaining = max(0, math.floor(self.capacity - self._used(call.at)))
        name = self.header or self.unit
        return {
            f"x-ratelimit-limit-{name}": f"{self.capacity:.0f}",
            f"x-ratelimit-remaining-{name}": str(remaining),
            f"x-ratelimit-reset-{name}": f"{self._wait(call.at, 0):.3f}s",
        }


@define
class TokenBucket(_Rate):
    """Starts full, refills evenly and holds `burst`, by default `limit`.

    Charges for refusals stop at an empty bucket, unless `debt` is on.
    """

    burst: float | None = field(default=None, kw_only=True)
    debt: bool = field(default=False, kw_only=True)
    _level: float = field(default=0, init=False)
    _at: float = field(default=0, init=False)

    @property
    def capacity(self) -> float:
        return self.burst or self.limit

    def _used(self, now: float) -> float:
        self._level = max(0, self._level - (now - self._at) * self.limit / self.seconds)
        self._at = now
        return self._level

    def _add(self, now: float, cost: float) -> None:
        self._level = min(self._level + cost, math.inf if self.debt else self.capacity)

    def _wait(self, now: float, used: float) -> float:
        return (self._level - used) * self.seconds / self.limit


@define
class FixedWindow(_Rate):
    """The count starts again every `seconds`, at `offset` past the clock's own boundary."""

    offset: float = field(default=0, kw_only=True)
    _count: float = field(default=0, init=False)
    _end: float = field(default=0, init=False)

    def _used(self, now: float) -> float:
        if now >= self._end:
            self._count, self._end = 0, now + self.seconds - (now - self.offset) % self.seconds
        return self._count

    def _add(self, now: float, cost: float) -> None:
        self._count += cost

    def _wait(self, now: float, used: float) -> float:
        return self._end - now


@define
class SlidingWindow(_Rate):
    """Each request counts for `seconds` after it arrived."""

    _counted: deque[tuple[float, float]] = field(factory=deque, init=False)

    def _used(self, now: float) -> float:
        while self._counted and self._counted[0][0] <= now:
            self._counted.popleft()
        return sum(cost for _, cost in self._counted)

    def _add(self, now: float, cost: float) -> None:
        self._counted.append((now + self.seconds, cost))

    def _wait(self, now: float, used: float) -> float:
        for expiry, cost in reversed(self._counted):
            used -= cost
            if used < 0:
                return expiry - now
        return 0
