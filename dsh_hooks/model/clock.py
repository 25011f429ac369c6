"""Time, injected so that tests can replace it."""

import asyncio
import time


class Clock:
    """The wall clock."""

    def now(self) -> float:
        return time.time()

    def timeout(self, seconds: float | None) -> asyncio.Timeout:
        return asyncio.timeout(seconds)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def wait(self, event: asyncio.Event, seconds: float | None) -> bool:
        """Sleep until `event` is set or the time is up, and say whether it was set."""
        try:
            async with self.timeout(seconds):
                return await event.wait()
        except TimeoutError:
            return False


def backoff(previous: int, first: float, longest: float) -> float:
    """The wait that follows `previous` earlier ones, doubling from `first` up to `longest`."""
    # A float overflows at 2**1024, which a long outage reaches.
    return min(first * 2.0 ** min(previous, 64), longest)
