"""What the host gives each plugin."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from dsh_hooks.host.guard import Guard
from dsh_hooks.settings.store import PluginSettings

if TYPE_CHECKING:
    from dsh_hooks.host.host import Host

Settings = TypeVar("Settings")
Event = TypeVar("Event")


class Context(Generic[Settings]):
    """One plugin's settings, and its way to the host. It lasts until the plugin is stopped."""

    def __init__(self, host: "Host", guard: Guard, section: PluginSettings | None) -> None:
        self.host = host
        self.name = guard.plugin
        self.harness = host.harness
        self.clock = host.clock
        self.random = host.random
        self.home = host.home
        self.log = logging.getLogger(f"dsh_hooks.{self.name}")
        self._guard = guard
        self._section = section
        self._tasks: set[asyncio.Task[Any]] = set()
        self._receivers: list[tuple[type, Callable[[object], None]]] = []

    @property
    def settings(self) -> Settings:
        """An instance of the plugin's `Settings` class, always current."""
        return cast(Settings, self._section and self._section.value)

    def spawn(
        self, work: Callable[[], Awaitable[object]], *, session_id: str | None = None
    ) -> asyncio.Task[Any]:
        """Run `work()` in the background. Its session is not settled until it ends."""
        task = asyncio.create_task(self._guard.finish("background work", work))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        if session_id is not None:
            self.host.activity.track(session_id, task)
        return task

    def on(self, kind: type[Event], receiver: Callable[[Event], object]) -> None:
        """Receive each signal of one of the kinds in `dsh_hooks.signals`."""

        def guarded(event: object) -> None:
            self._guard.call(f"a receiver of {kind.__name__}", receiver, event)

        self._receivers.append((kind, guarded))
        self.host.signal(kind).connect(guarded, weak=False)

    def emit(self, event: object) -> None:
        """Send a signal to whoever listens."""
        self.host.emit(event)

    def close(self) -> set[asyncio.Task[Any]]:
        """For the host: end this plugin's work, and give the tasks that are winding down."""
        for kind, receiver in self._receivers:
            self.host.signal(kind).disconnect(receiver)
        for task in self._tasks:
            task.cancel()
        return set(self._tasks)
