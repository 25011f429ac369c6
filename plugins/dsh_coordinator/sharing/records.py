"""What each process tells the others. Any change to these needs a new `VERSION`."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal, NamedTuple, NoReturn

from dsh_coordinator.pacing.traffic import Cost, Fate, ShownLimit
from dsh_hooks import converter

VERSION = 2


class BucketRow(NamedTuple):
    header: str
    unit: Literal["tokens", "requests"]
    limit: int | None
    remaining: int
    reset: float | None


class SentRow(NamedTuple):
    number: int
    session: str
    at: float
    cost: Cost
    fate: Fate
    ended: float | None
    probe: bool
    buckets: tuple[BucketRow, ...]


class PlaceRow(NamedTuple):
    rank: float
    cost: Cost


class RouteRecord(NamedTuple):
    provider: str
    model: str
    troubled_at: float
    down_since: float | None
    queued: int
    limits: tuple[ShownLimit, ...]
    places: tuple[PlaceRow, ...]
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

    def shared_with(self, is_ours: Callable[[str, str], bool]) -> Record:
        """The record, less what it says of providers that only have the same name as ours."""
        ours = {name for name, account in self.accounts.items() if is_ours(name, account)}
        return self._replace(
            cooldowns={name: until for name, until in self.cooldowns.items() if name in ours},
            routes=tuple(route for route in self.routes if route.provider in ours),
        )


def write_record(record: Record) -> str:
    return json.dumps({"version": VERSION, "record": record})


def read_record(text: str) -> Record | None:
    """A record that is damaged, or of a later version, is passed over."""
    with suppress(Exception):
        stored = json.loads(text, parse_constant=_not_a_number)
        if stored["version"] == 1:
            _upgrade_version_1(stored["record"])
        if stored["version"] in (1, VERSION):
            return converter.structure(stored["record"], Record)
    return None


def _upgrade_version_1(record: list[Any]) -> None:
    """Version 1 knew only a request's input tokens, and named no bucket's header."""

    def cost(tokens: int) -> Cost:
        return Cost(tokens, 1, tokens, tokens, 0)

    def buckets(rooms: list[Any]) -> list[BucketRow]:
        rates = (room for room in rooms if room[0] != "concurrent")
        return [BucketRow(unit, unit, limit, left, reset) for unit, limit, left, reset, *_ in rates]

    for route in record[Record._fields.index("routes")]:
        *_, places, sent = route
        places[:] = [(rank, cost(tokens)) for rank, tokens, _ in places]
        sent[:] = [
            (*start, cost(tokens), fate.replace("misfit", "other"), ended, False, buckets(rooms))
            for *start, tokens, fate, ended, _, rooms in sent
        ]


def _not_a_number(text: str) -> NoReturn:
    raise ValueError(text)
