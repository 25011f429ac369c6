"""What each process tells the others. Any change to these needs a new `VERSION`."""

from collections.abc import Callable
from typing import NamedTuple

from dsh_coordinator.traffic import Fate, Limit, Room

VERSION = 1


class SentRow(NamedTuple):
    number: int
    session: str
    at: float
    tokens: int
    fate: Fate
    ended: float | None
    wait: float
    rooms: tuple[Room, ...]


class ClaimRow(NamedTuple):
    rank: float
    tokens: int
    lapses: float


class RouteRecord(NamedTuple):
    provider: str
    model: str
    troubled_at: float
    down_since: float | None
    queued: int
    limits: tuple[Limit, ...]
    claims: tuple[ClaimRow, ...]
    sent: tuple[SentRow, ...]


class WaitRow(NamedTuple):
    session: str
    kind: str
    cause: str
    until: float | None


class Record(NamedTuple):
    pid: int
    at: float
    lease: float
    """Past this moment the process counts as gone."""
    migrating: bool
    migrated_at: float
    cooldowns: dict[str, float]
    waiting: tuple[WaitRow, ...]
    routes: tuple[RouteRecord, ...]
    accounts: dict[str, str]
    """`Harness.account` of each provider that the record names."""

    def shared_with(self, account: Callable[[str], str]) -> "Record":
        """The record, less what it says of providers that only have the same name as ours."""
        ours = {name for name, theirs in self.accounts.items() if theirs == account(name)}
        return self._replace(
            cooldowns={name: until for name, until in self.cooldowns.items() if name in ours},
            routes=tuple(route for route in self.routes if route.provider in ours),
        )
