"""Puts a route's traffic into a record, and takes in the traffic of other processes."""

import math
from collections.abc import Mapping
from operator import attrgetter

from attrs import astuple

from dsh_coordinator.pacing.line import Ticket, by_rank
from dsh_coordinator.pacing.traffic import Sent
from dsh_coordinator.route import TROUBLE_REMEMBERED_FOR, Route
from dsh_coordinator.sharing.records import BucketRow, PlaceRow, RouteRecord, SentRow
from dsh_hooks import RateBucket

SHARED_REQUESTS, SHARED_PLACES = 200, 32
PLACES_BELIEVED_FOR = 2.0
LAG = 0.15
"""The time that news takes to reach another process."""


class Peers:
    """One route, as the other processes use it."""

    def __init__(self, route: Route) -> None:
        self.route = route
        self._written: RouteRecord | None = None
        self._last_read: dict[str, tuple[RouteRecord, dict[int, Sent]]] = {}

    def write(self, now: float) -> RouteRecord:
        route, line = self.route, self.route.line
        if self._written is None or route.changed:
            route.changed = False
            own = [sent for sent in line.traffic.log if not sent.foreign][-SHARED_REQUESTS:]
            places = sorted(line.tickets + line.parked, key=by_rank)
            self._written = RouteRecord(
                route.provider,
                route.model,
                max(line.troubled_at, 0),
                line.outage.since if line.outage else None,
                len(places),
                (),
                tuple(PlaceRow(each.rank, each.cost) for each in places[:SHARED_PLACES]),
                tuple(map(_row, own)),
            )
        return self._written._replace(limits=tuple(route.limits(now)))

    def read(
        self, records: Mapping[str, tuple[RouteRecord, float | None]], now: float
    ) -> list[Sent]:
        """Take in the other processes' records, and give the requests that have newly ended.

        Each record comes with the time of its writing, or None if its process is gone.
        """
        line, places, ended = self.route.line, [], []
        for process in self._last_read.keys() - records.keys():
            # It is kept a while, as the record returns if only the store was away.
            record, known = self._last_read[process]
            self._abandon(known, now)
            if now > record.troubled_at + TROUBLE_REMEMBERED_FOR:
                del self._last_read[process]
        for process, (record, written_at) in records.items():
            ended += self._read_requests(process, record, now)
            if written_at is None:
                self._abandon(self._last_read[process][1], now)
            elif (until := min(written_at, now) + PLACES_BELIEVED_FOR) > now:
                places += [
                    Ticket("", cost, rank=at, kept_until=until) for at, cost in record.places
                ]
        line.traffic.lag = LAG * any(written_at is not None for _, written_at in records.values())
        ended.sort(key=attrgetter("at"))
        line.learn([sent for sent in ended if sent.failed])
        if self._last_read:
            line.elsewhere = sorted(places, key=by_rank)
            self.route.stir()
        return ended

    def _read_requests(self, process: str, record: RouteRecord, now: float) -> list[Sent]:
        last, known = self._last_read.get(process, (None, {}))
        if record is last:
            return []
        line, current, ended = self.route.line, {}, []
        for row in record.sent:
            if (sent := known.pop(row.number, None)) is None:
                at = min(row.at, now)
                sent = Sent(row.number, row.session, at, row.cost, row.probe, foreign=True)
                line.record(sent)
            current[row.number] = sent
            if row.fate not in ("open", sent.fate):
                was_open = sent.fate == "open"
                sent.fate, sent.cost, sent.ended = row.fate, row.cost, min(row.ended or now, now)
                sent.buckets = tuple(RateBucket(*bucket) for bucket in row.buckets)
                if was_open:
                    line.traffic.ended(sent)
                    ended.append(sent)
        self._abandon(known, now)
        self._last_read[process] = record, current
        return ended

    def _abandon(self, requests: Mapping[int, Sent], now: float) -> None:
        """We will never hear how these end, so they must not count as in flight."""
        for sent in requests.values():
            if sent.fate == "open":
                sent.fate, sent.ended = "served", now
                self.route.line.traffic.ended(sent)


def _row(sent: Sent) -> SentRow:
    ended = None if sent.ended == math.inf else sent.ended
    buckets = tuple(BucketRow(*astuple(bucket)) for bucket in sent.buckets)
    return SentRow(
        sent.number, sent.session, sent.at, sent.cost, sent.fate, ended, sent.probe, buckets
    )
