"""A clock that keeps the wall clock's pace while anything works, and skips the waits.

On a clock that is always fast, a busy machine would make timeouts fire early.
"""

import asyncio
import time

from dsh_hooks.model.clock import Clock
from dsh_hooks.signals import Waiting
from dsh_hooks.testing import Endless, Stall

TICK = 0.004
STREAM_SPEED = 5
STALL_SPEED = 50
DELIVERY_SECONDS = 0.5
"""Real time that dsh gets to read the start of a stream."""


class SkippingClock(Clock):
    """For the host. Its timers must run on `new_loop()`."""

    skipped = 0.0

    def now(self):
        return time.time() + self.skipped

    def new_loop(self):
        loop = asyncio.new_event_loop()
        loop.time = lambda: time.monotonic() + self.skipped
        return loop

    async def skip_waits(self, peer, provider, signals):
        idle_seconds, streaming, streaming_since = 0, None, 0
        while True:
            await asyncio.sleep(TICK)
            call = next((each for each in provider.calls[-5:] if each.ended_at is None), None)
            if call is not streaming:
                streaming, streaming_since = call, time.monotonic()
            if call is not None:
                idle_seconds = 0
                if time.monotonic() - streaming_since > DELIVERY_SECONDS:
                    self.skipped += TICK * (STALL_SPEED if _is_quiet(call.fault) else STREAM_SPEED)
            elif _dsh_awaits_the_host(peer, signals):
                # Strides grow with the wait, which therefore ends at most a tenth late.
                stride = max(idle_seconds / 10, 0.02)
                idle_seconds += stride
                self.skipped += stride
            else:
                idle_seconds = 0


class FollowingClock(Clock):
    """For the provider, whose server has a loop of its own."""

    def __init__(self, leader):
        self.now = leader.now

    async def sleep(self, seconds):
        until = self.now() + seconds
        while self.now() < until:
            await asyncio.sleep(TICK)


def _is_quiet(fault):
    return isinstance(fault, Stall) or (isinstance(fault, Endless) and fault.interval > 1)


def _dsh_awaits_the_host(peer, signals):
    """The host may itself be awaiting a probe, which is no work while a plugin holds it back."""
    held = bool(signals) and isinstance(signals[-1], Waiting) and signals[-1].kind == "hold"
    return len(peer._served) > len(peer._calls) and (held or not peer._calls)
