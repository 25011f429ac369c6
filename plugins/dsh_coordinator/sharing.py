"""Keeps this process and the others informed, in the background. Nothing waits on the store."""

import asyncio
import math
import os
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from dsh_coordinator.records import Record
from dsh_coordinator.settings import CoordinatorSettings
from dsh_hooks import Context

if TYPE_CHECKING:
    from dsh_coordinator.link import Link

LEASE, HEARTBEAT = 12.0, 4.0
BUSY_INTERVAL, QUIET_INTERVAL, LONE_INTERVAL, RETRY_INTERVAL = 0.04, 0.25, 1.0, 5.0
CLAIMS_RENEWED_EVERY = 0.5
LONGEST_WAIT = 1.5
"""How long a migration waits for the store, before it goes on alone."""


class Sharing:
    """`tell(now)` gives this process's record, and `hear(records, now)` takes in the others'."""

    def __init__(
        self,
        context: Context[CoordinatorSettings],
        tell: Callable[[float], Record],
        hear: Callable[[dict[str, Record], float], None],
    ) -> None:
        self.records: dict[str, Record] = {}
        self.problem: str | None = None
        self.started = False
        self._context = context
        self._tell = tell
        self._hear = hear
        self._link: Link | None = None
        self._told: Record | None = None
        self._poked = asyncio.Event()
        self._turn = asyncio.Lock()
        self.poke = self._poked.set
        """Something has happened here, or someone wants to know what has happened elsewhere."""

    def live(self, now: float) -> list[Record]:
        return [record for record in self.records.values() if record.lease > now]

    async def run(self) -> None:
        clock = self._context.clock
        try:
            while True:
                self._poked.clear()
                await self._sync()
                shortest, longest = self._intervals(clock.now())
                await clock.sleep(shortest)
                await clock.wait(self._poked, None if longest == math.inf else longest - shortest)
        finally:
            await self._leave()

    def _intervals(self, now: float) -> tuple[float, float]:
        told = self._told
        needed = told is not None and _leased(told)
        if self.problem is not None:
            return RETRY_INTERVAL, RETRY_INTERVAL if needed else math.inf
        if not self.live(now):
            return LONE_INTERVAL, HEARTBEAT - LONE_INTERVAL if needed else math.inf
        return BUSY_INTERVAL, BUSY_INTERVAL if told and _queueing(told) else QUIET_INTERVAL

    async def sync_now(self) -> None:
        """Exchange records at once, unless the store is out of order or slow."""
        if self.started and self.problem is None:
            await asyncio.wait([self._context.spawn(self._sync)], timeout=LONGEST_WAIT)
            self.poke()

    async def _sync(self) -> None:
        async with self._turn:
            now = self._context.clock.now()
            record = self._tell(now)
            news = record if self._is_news(record, now) else None
            if news is not None:
                self._told = news
            await asyncio.to_thread(self.exchange, news, now)
            self._hear(self.records, self._context.clock.now())

    def _is_news(self, record: Record, now: float) -> bool:
        told = self._told
        if told is None:
            return bool(_leased(record) or record.cooldowns or record.routes)
        if self.problem is not None or record._replace(at=told.at, lease=told.lease) != told:
            return True
        renewal = CLAIMS_RENEWED_EVERY if _queueing(record) else HEARTBEAT / 2
        return _leased(record) and not 0 <= now - told.at < renewal

    def exchange(self, record: Record | None, now: float) -> None:
        """Blocks. Without a store there are no other records, and each process is on its own."""
        from dsh_coordinator.link import Link, StoreError

        self._link = self._link or Link(self._context.home, os.urandom(8).hex())
        try:
            records = self._link.exchange(self._context.settings.store_url.strip(), record, now)
            if self.started:  # The `status` command is in no account, and shows them all.
                account = self._context.harness.account
                records = {name: each.shared_with(account) for name, each in records.items()}
            self.records, self.problem = records, None
        except StoreError as error:
            if self.problem is None and self.started:
                self._context.log.warning("%s; this process carries on alone", error)
            self.records, self.problem = {}, str(error)

    async def _leave(self) -> None:
        """Give up the lease at once, and leave what was learned."""
        now = self._context.clock.now()
        record = self._tell(now)
        worth_it = self.problem is None and (self._told or self._is_news(record, now))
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
