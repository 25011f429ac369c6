"""The host's side of a plugin's `Context`."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from pathlib import Path
from random import Random
from typing import Any

from attrs import Factory, define

from dsh_hooks.host.events import Signals
from dsh_hooks.host.guard import Guard
from dsh_hooks.host.waiting import Activity
from dsh_hooks.model.clock import Clock
from dsh_hooks.model.context import HostServices
from dsh_hooks.model.harness import Harness
from dsh_hooks.model.secrets import redact
from dsh_hooks.model.text import printable
from dsh_hooks.settings.store import PluginSettings


@define(eq=False, kw_only=True, slots=False, repr=False)
class PluginContext[Settings]:
    """Implements `Context`, which documents it, and keeps what must end with the plugin."""

    name: str
    host: HostServices
    harness: Harness
    clock: Clock
    random: Random
    home: Path
    guard: Guard
    _section: PluginSettings | None
    _signals: Signals
    _activity: Activity
    log: logging.Logger = Factory(
        lambda self: logging.getLogger(f"dsh_hooks.{self.name}"), takes_self=True
    )
    problems: dict[str, str] = Factory(dict)
    _tasks: set[asyncio.Task[Any]] = Factory(set)
    _receivers: list[tuple[type, Callable[[object], None]]] = Factory(list)

    @property
    def settings(self) -> Settings:
        return self._section and self._section.value  # type: ignore[return-value]

    def spawn(
        self, work: Callable[[], Awaitable[object]], *, session_id: str | None = None
    ) -> asyncio.Task[Any]:
        task = asyncio.create_task(self.guard.finish("background work", work))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        if session_id is not None:
            self._activity.track(session_id, task)
        return task

    def on[Event](self, kind: type[Event], receiver: Callable[[Event], object]) -> None:
        def guarded(event: object) -> None:
            self.guard.call(f"a receiver of {kind.__name__}", receiver, event)

        self._receivers.append((kind, guarded))
        self._signals[kind].connect(guarded, weak=False)

    def emit(self, event: object) -> None:
        self._signals.emit(event)

    def set_problem(self, key: str, text: str | None) -> None:
        if text is None:
            self.problems.pop(key, None)
        elif (shown := printable(redact(text))) != self.problems.get(key):
            self.problems[key] = shown
            self.log.warning("%s", shown)

    def close(self) -> set[asyncio.Task[Any]]:
        """End the plugin's waits and work, and give the tasks that are winding down."""
        self._activity.end_waits(self.name)
        for kind, receiver in self._receivers:
            self._signals[kind].disconnect(receiver)
        for task in self._tasks:
            task.cancel()
        return set(self._tasks)
