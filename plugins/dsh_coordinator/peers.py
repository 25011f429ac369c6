"""Puts a route's traffic into a record, and takes in the traffic of other processes."""

import math
from collections.abc import Callable, Mapping
from operator import attrgetter

from dsh_coordinator.claim import Claim
from dsh_coordinator.queue import MOST_AHEAD, Queue
from dsh_coordinator.records import ClaimRow, RouteRecord, SentRow
from dsh_coordinator.route import FORGOTTEN_AFTER
from dsh_coordinator.traffic import Sent

SHARED_SENDS = 200
CLAIMS_BELIEVED_FOR = 2.0
LAG = 0.15


class Peers:
    """One route, as the other processes use it."""

    def __init__(self, queue: Queue, provider: str, model: str) -> None:
        self.queue = queue
        self.provider = provider
        self.model = model
        self._told: RouteRecord | None = None
        self._heard: dict[str, tuple[RouteRecord, dict[int, Sent]]] = {}

    def tell(self, now: float) -> RouteRecord:
        queue, route = self.queue, self.queue.route
        if self._told is None or queue.changed:
            queue.changed = False
            own = [sent for sent in route.log if not sent.foreign][-SHARED_SENDS:]
            self._told = RouteRecord(
                self.provider,
                self.model,
                queue.troubled_at,
                route.outage.since if route.outage else None,
                len(queue.line),
                tuple(route.limits(now)),
                tuple(ClaimRow(c.rank[0], c.tokens, c.away_until) for c in queue.line[:MOST_AHEAD]),
                tuple(map(_row, own)),
            )
        return self._told

    def hear(
        self,
        records: Mapping[str, tuple[RouteRecord, float | None]],
        now: float,
        count: Callable[[str, Sent], None],
    ) -> None:
        """Each record comes with the time of its writing, or None if its process is gone."""
        queue, claims, rows = self.queue, [], []
        for process in self._heard.keys() - records.keys():
            # It is kept a while, as the record returns if only the store was away.
            self._abandon(self._heard[process][1], now)
            if now - self._heard[process][0].troubled_at > FORGOTTEN_AFTER:
                del self._heard[process]
        for process, (record, written_at) in records.items():
            last, known = self._heard.get(process, (None, {}))
            if record is not last:
                queue.troubled_at = max(queue.troubled_at, min(record.troubled_at, now))
                pairs = [(row, self._take(row, known, now)) for row in record.sent]
                self._abandon(known, now)
                self._heard[process] = record, {row.number: sent for row, sent in pairs}
                rows += [(row, sent) for row, sent in pairs if row.fate not in ("open", sent.fate)]
            if written_at is not None:
                lapses = min(written_at, now) + CLAIMS_BELIEVED_FOR
                claims += [
                    Claim((row.rank, -1), "", row.tokens, min(row.lapses or lapses, lapses))
                    for row in record.claims
                ]
        for row, sent in sorted(rows, key=lambda pair: pair[1].at):
            was_open = sent.fate == "open"
            sent.fate, sent.wait, sent.rooms = row.fate, row.wait, row.rooms
            sent.ended = min(row.ended or now, now)
            if was_open:
                queue.route.ended(sent)
                count(self.provider, sent)
            else:
                queue.route.revise(sent)
        gone = [process for process, (_, written_at) in records.items() if written_at is None]
        for process in gone:
            self._abandon(self._heard[process][1], now)
        queue.route.lag = LAG if len(gone) < len(records) else 0
        if self._heard:
            live = (claim for claim in claims if claim.away_until > now)
            queue.elsewhere = sorted(live, key=attrgetter("rank"))
            queue.stir()

    def _take(self, row: SentRow, known: dict[int, Sent], now: float) -> Sent:
        if row.number in known:
            return known.pop(row.number)
        sent = Sent(row.number, row.session, min(row.at, now), row.tokens, foreign=True)
        self.queue.route.add(sent)
        return sent

    def _abandon(self, sends: Mapping[int, Sent], now: float) -> None:
        """We will never hear how these end, so they must not hold their slots."""
        for sent in sends.values():
            if sent.fate == "open":
                sent.fate, sent.ended = "served", now
                self.queue.route.running -= 1


def _row(sent: Sent) -> SentRow:
    ended = None if sent.ended == math.inf else sent.ended
    return SentRow(
        sent.number, sent.session, sent.at, sent.tokens, sent.fate, ended, sent.wait, sent.rooms
    )
