"""Clocks on which hours pass quickly."""

import asyncio
import time

import async_solipsism

from dsh_hooks.model.clock import Clock


class VirtualClock(Clock):
    """Time jumps to the next timer. Run the code on `loop`, which allows no real I/O."""

    def __init__(self, start: float = 1_800_000_000) -> None:
        self.loop: asyncio.AbstractEventLoop = async_solipsism.EventLoop()
        self._start = start
        self._tick()

    def _tick(self) -> None:
        # The loop takes a day with no timer for a deadlock.
        self.loop.call_later(12 * 3600, self._tick)

    def now(self) -> float:
        return self._start + self.loop.time()


class FastClock(Clock):
    """The wall clock at `speed` times its pace, for tests that need real I/O."""

    def __init__(self, speed: float) -> None:
        self._speed = speed
        self._start = time.time()

    def now(self) -> float:
        return self._start + (time.time() - self._start) * self._speed

    def timeout(self, seconds: float | None) -> asyncio.Timeout:
        return asyncio.timeout(seconds and seconds / self._speed)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds / self._speed)
