"""Keeps this process and the others informed, in the background. Nothing waits on the store."""

import asyncio
import math
import os
from collections.abc import Callable
from contextlib import suppress

from dsh_coordinator.settings import CoordinatorSettings
from dsh_coordinator.sharing.records import Record
from dsh_hooks import Context, bilingual
lazy from dsh_coordinator.sharing.link import Link, StoreError

LEASE, HEARTBEAT = 12.0, 4.0
BUSY_INTERVAL, QUIET_INTERVAL, LONE_INTERVAL, RETRY_INTERVAL = 0.04, 0.25, 1.0, 5.0
PLACES_RENEWED_EVERY = 0.5
LONGEST_WAIT = 1.5
"""How long a migration waits for the store, before it goes on alone."""


class Sharing:
    """`own_record()` gives this process's record, and `take_in(records)` is given the others'."""

    def __init__(
        self,
        context: Context[CoordinatorSettings],
        own_record: Callable[[], Record],
        take_in: Callable[[dict[str, Record]], None],
    ) -> None:
        self.records: dict[str, Record] = {}
        self.problem: str | None = None
        self.started = False
        self._context = context
        self._own_record = own_record
        self._take_in = take_in
        self._link: Link | None = None
        self._written: Record | None = None
        self._poked = asyncio.Event()
        self._settings_changed = asyncio.Event()
        self._syncing = asyncio.Lock()
        self.poke = self._poked.set
        """Something has happened here, or someone wants to know what has happened elsewhere."""

    def live(self, now: float) -> list[Record]:
        return [record for record in self.records.values() if record.lease > now]

    async def run(self) -> None:
        clock = self._context.clock
        try:
            while True:
                self._poked.clear()
                self._settings_changed.clear()
                await self._sync()
                shortest, longest = self._intervals(clock.now())
                await clock.wait(self._settings_changed, shortest)
                await clock.wait(self._poked, None if longest == math.inf else longest - shortest)
        finally:
            await self._leave()

    def _intervals(self, now: float) -> tuple[float, float]:
        written = self._written
        needed = written is not None and _leased(written)
        if self.problem is not None:
            return RETRY_INTERVAL, RETRY_INTERVAL
        if not self.live(now):
            return LONE_INTERVAL, HEARTBEAT - LONE_INTERVAL if needed else math.inf
        return BUSY_INTERVAL, BUSY_INTERVAL if written and _queueing(written) else QUIET_INTERVAL

    async def sync_now(self) -> None:
        """Exchange records at once, unless the store is out of order or slow."""
        if self.started and self.problem is None:
            await asyncio.wait([self._context.spawn(self._sync)], timeout=LONGEST_WAIT)
            self.poke()

    async def _sync(self) -> None:
        async with self._syncing:
            record = self._own_record()
            now = record.at
            news = record if self._is_news(record, now) else None
            if news is not None:
                self._written = news
            await asyncio.to_thread(self.exchange, news, now)
            self._show_problem()
            self._take_in(self.records)

    def _show_problem(self) -> None:
        text = self.problem and bilingual(
            "{problem}; this process carries on alone",
            "{problem}；本进程将独立运行",
            problem=self.problem,
        )
        self._context.set_problem("store", text)

    def settings_changed(self) -> None:
        """Try the store at once, as its URL may be new."""
        self._written = None
        self._settings_changed.set()
        self.poke()

    def _is_news(self, record: Record, now: float) -> bool:
        written = self._written
        if written is None:
            return bool(_leased(record) or record.cooldowns or record.routes)
        if (
            self.problem is not None
            or record._replace(at=written.at, lease=written.lease) != written
        ):
            return True
        renewal = PLACES_RENEWED_EVERY if _queueing(record) else HEARTBEAT / 2
        return _leased(record) and not 0 <= now - written.at < renewal

    def exchange(self, record: Record | None, now: float) -> None:
        """Blocks. Without a store there are no other records, and each process is on its own."""
        self._link = self._link or Link(self._context.home, os.urandom(8).hex())
        try:
            records = self._link.exchange(self._context.settings.store_url.strip(), record, now)
            # One from before the clock was set back would outlast its process by as much.
            records = {name: each for name, each in records.items() if each.at < now + LEASE}
            if self.started:  # The `status` command is in no account, and shows them all.
                records = {name: each.shared_with(self._is_ours) for name, each in records.items()}
            self.records, self.problem = records, None
        except StoreError as error:
            self.records, self.problem = {}, error.problem

    def _is_ours(self, provider: str, account: str) -> bool:
        ours = self._context.harness.account(provider)
        # An account may be unknown until its first request ends. The user's limits hold before.
        limited = any(known.is_of(provider) for known in self._context.settings.known_limits)
        return account == ours or (limited and not (account and ours))

    async def _leave(self) -> None:
        """Give up the lease at once, and leave what was learned."""
        record = self._own_record()
        worth_it = self.problem is None and (self._written or self._is_news(record, record.at))
        with suppress(TimeoutError):
            async with asyncio.timeout(LONGEST_WAIT):
                await asyncio.to_thread(self.close, record._replace(lease=0) if worth_it else None)

    def close(self, last: Record | None = None) -> None:
        if last is not None:
            self.exchange(last, last.at)
        if self._link is not None:
            self._link.close()


def _queueing(record: Record) -> bool:
    return any(route.queued for route in record.routes)


def _leased(record: Record) -> bool:
    """It says something that holds only while the process lives."""
    running = (sent.ended is None for route in record.routes for sent in route.sent)
    return record.migrating or bool(record.waiting) or _queueing(record) or any(running)
