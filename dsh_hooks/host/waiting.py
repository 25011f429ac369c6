"""What each session is waiting for."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from attrs import define, field

from dsh_hooks.host.events import Signals
from dsh_hooks.host.logs import StateLog, log
from dsh_hooks.model.clock import Clock
from dsh_hooks.signals import Resumed, Waiting

NOTICEABLE_WAIT = 5


@define(eq=False)
class _Pause:
    by: str
    woken: asyncio.Event = field(factory=asyncio.Event)
    ended: bool = False
    scope: asyncio.Timeout | None = None


class Activity:
    """Waits that can be seen and cut short, and background work that belongs to a session."""

    def __init__(self, clock: Clock, signals: Signals) -> None:
        self.waits: dict[str, Waiting] = {}
        self._clock = clock
        self.log = StateLog()
        self._emit = signals.emit
        self._pauses: set[_Pause] = set()
        self._backoffs: dict[str, _Pause] = {}
        self._work: dict[str, set[asyncio.Task[Any]]] = {}
        for kind in (Waiting, Resumed):
            signals[kind].connect(self._observe, weak=False)

    def _observe(self, event: object) -> None:
        if isinstance(event, Waiting):
            if event.kind != "retry" and event.session_id not in self.waits:
                self._log(event)
            self.waits[event.session_id] = event
        elif isinstance(event, Resumed):
            self.waits.pop(event.session_id, None)

    def _log(self, wait: Waiting) -> None:
        """A long wait is never silent. The host logs retries itself, with more detail."""
        seconds = wait.until and wait.until - self._clock.now()
        noticeable = seconds is None or seconds >= NOTICEABLE_WAIT or wait.kind == "continue"
        if noticeable and self.log.is_news(wait.session_id, wait.cause):
            what = "continuing" if wait.kind == "continue" else "held, next try"
            endless = "waiting" if wait.kind == "answer" else "held"
            when = endless if seconds is None else f"{what} in {seconds:.0f} s"
            log.info("%s: %s (%s)", wait.session_id, when, wait.cause)

    async def hold(self, waiting: Waiting, wait: Callable[[], Awaitable[object]]) -> bool:
        """Await `wait()` visibly. False means that the plugin behind it was stopped first."""
        return await self._pause(_Pause(waiting.by), waiting, wait)

    async def back_off(self, waiting: Waiting, delay: float, shortest: float) -> bool:
        """Like `hold`, for `delay` seconds. `wake` cuts it short, but not below `shortest`."""
        pause = self._backoffs[waiting.session_id] = _Pause(waiting.by)

        async def wait() -> None:
            if shortest > 0:
                await self._clock.sleep(min(shortest, delay))
            if delay > shortest:
                await self._clock.wait(pause.woken, delay - shortest)

        try:
            return await self._pause(pause, waiting, wait)
        finally:
            self._backoffs.pop(waiting.session_id, None)

    async def _pause(
        self, pause: _Pause, waiting: Waiting, wait: Callable[[], Awaitable[object]]
    ) -> bool:
        self._pauses.add(pause)
        try:
            async with asyncio.timeout(None) as pause.scope:
                self._emit(waiting)
                await wait()
        except TimeoutError:
            if not pause.ended:
                raise
        finally:
            self._pauses.remove(pause)
            self._emit(Resumed(waiting.session_id))
        return not pause.ended

    def wake(self, session_id: str) -> None:
        if pause := self._backoffs.get(session_id):
            pause.woken.set()

    def end_waits(self, plugin: str) -> None:
        for pause in self._pauses:
            if pause.by == plugin and pause.scope is not None and not pause.ended:
                pause.ended = True
                pause.scope.reschedule(0)

    async def drain(self) -> None:
        """Return once the waits that were ended have unwound."""
        while any(pause.ended for pause in self._pauses):
            await asyncio.sleep(0)

    def track(self, session_id: str, task: asyncio.Task[Any]) -> None:
        def forget(_: object) -> None:
            self._work[session_id].discard(task)
            if not self._work[session_id]:
                del self._work[session_id]

        self._work.setdefault(session_id, set()).add(task)
        task.add_done_callback(forget)

    def has_work(self, session_id: str) -> bool:
        return session_id in self._work

    async def settle(self, session_id: str) -> None:
        while tasks := self._work.get(session_id):
            await asyncio.wait(set(tasks))
