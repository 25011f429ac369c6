"""Limits that the simulated provider enforces."""

from collections.abc import Mapping

from attrs import define

from dsh_hooks.testing._faults import Status
from dsh_hooks.testing._model import Call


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
        return Status(429, reason if self.explain else "Too many requests")
