"""Sessions that wait, and what ends their waits early."""

from collections import defaultdict
from functools import partial

from dsh_hooks import Context, Hold, Request, backoff, bilingual, printable, probe
from dsh_hooks.signals import Resumed, SettingsChanged, Waiting
from dsh_reconnect.settings import ReconnectSettings

LOOK_EVERY = 180
"""Seconds between the probes of a long stated wait. Such waits often go stale."""


class Sleepers:
    def __init__(self, context: Context[ReconnectSettings]) -> None:
        self._context = context
        self._backoffs: dict[str, tuple[float, float]] = {}
        """When each session's wait for a retry began, and when it is to end."""
        self._long_waits: defaultdict[str, set[str]] = defaultdict(set)
        """The sessions in a long stated wait, by route."""
        self._probing_first: set[str] = set()

    def start(self) -> None:
        self._context.on(Waiting, self._began)
        self._context.on(Resumed, lambda event: self._backoffs.pop(event.session_id, None))
        self._context.on(SettingsChanged, self._apply_longest_wait)

    def forget(self, session_id: str) -> None:
        self._probing_first.discard(session_id)
        for sessions in self._long_waits.values():
            sessions.discard(session_id)

    def _began(self, wait: Waiting) -> None:
        if wait.kind == "retry" and wait.until is not None:
            self._backoffs[wait.session_id] = self._context.clock.now(), wait.until

    def _apply_longest_wait(self, change: SettingsChanged) -> None:
        context = self._context
        if change.plugin != context.name:
            return

        async def wake(session_id: str, wait: tuple[float, float], at: float) -> None:
            await context.clock.sleep(max(0, at - context.clock.now()))
            if self._backoffs.get(session_id) is wait:
                context.host.wake(session_id)

        for session_id, wait in self._backoffs.items():
            if (at := wait[0] + context.settings.max_delay_ms / 1000) < wait[1]:
                context.spawn(partial(wake, session_id, wait, at))

    def watch_long_wait(self, request: Request) -> None:
        """Wake the session if the route answers before its stated wait is over."""
        if request.route not in self._long_waits:
            self._context.spawn(partial(self._look_now_and_then, request.route))
        self._long_waits[request.route].add(request.session.id)

    async def _look_now_and_then(self, route: str) -> None:
        context, sessions = self._context, self._long_waits[route]
        try:
            while sessions:
                await context.clock.sleep(LOOK_EVERY)
                sessions &= self._backoffs.keys()
                if sessions and await probe(context, min(sessions)) is None:
                    while sessions:
                        context.host.wake(sessions.pop())
        finally:
            del self._long_waits[route]

    def probe_first(self, session_id: str) -> None:
        """Send the session's next attempt only once a probe has passed."""
        self._probing_first.add(session_id)

    def hold(self, request: Request) -> Hold | None:
        session_id = request.session.id
        if session_id not in self._probing_first or request.purpose != "agent":
            return None
        self._probing_first.remove(session_id)
        reason = bilingual(
            "{route} fails even tiny requests, so only those are sent until one passes",
            "{route} 连极小的请求也会失败，恢复之前只发送探测请求",
            route=printable(request.route),
        )
        return Hold(partial(self._until_a_probe_passes, session_id), reason)

    async def _until_a_probe_passes(self, session_id: str) -> None:
        context, failed = self._context, 0
        while await probe(context, session_id) is not None:
            await context.clock.sleep(backoff(failed, 2, context.settings.max_delay_ms / 1000))
            failed += 1
