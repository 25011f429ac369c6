"""What the host gives each plugin."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from random import Random
from typing import Any, Protocol

from dsh_hooks.model.clock import Clock
from dsh_hooks.model.decisions import Postpone
from dsh_hooks.model.harness import Harness
from dsh_hooks.model.values import Action, Failure, Response


class SavedSettings(Protocol):
    """The settings that the user has saved, for all plugins."""

    def values(self, name: str) -> dict[str, Any]:
        """The settings in the plugin's file, as JSON."""

    def save(self, name: str, values: Mapping[str, object]) -> None:
        """Check all the values, then save all or none. Raises `SettingsError`."""


class HostServices(Protocol):
    """The part of the host that is meant for plugins: `context.host`."""

    @property
    def hook(self) -> Any:
        """pluggy's hook relay, for calling a hook that a plugin added: `hook.name(**arguments)`."""

    @property
    def settings(self) -> SavedSettings: ...

    def permit(self, action: Action) -> AbstractAsyncContextManager[Postpone | None]:
        """Ask before acting: do the action inside the block, unless it gives a `Postpone`."""

    def wake(self, session_id: str) -> None:
        """End a session's backoff early. A wait that the provider stated still runs its course."""

    async def settle(self, session_id: str) -> None:
        """Return once no plugin has background work for the session."""

    async def report_remedy(self, session_id: str, kind: str, text: str) -> None:
        """Tell the user, in one line, what was changed to keep the session going."""

    async def give_up(self, session_id: str, reason: str) -> None:
        """Tell the user why work has stopped. A hook that can answer `Stop` does that instead."""

    def tokens_used(self, task: str) -> int:
        """The input and output billed so far for a `Session.task`, also before a restart."""

    def lost_continues(self) -> dict[str, float]:
        """The sessions whose continue was pending when a host ended, and when each is due."""

    def classify_failure(
        self, failure: Failure, response: Response | None, provider: str = ""
    ) -> Failure:
        """Read a failure as the host reads any other."""

    def status(self) -> dict[str, Any]:
        """Every plugin's `plugin_status`, merged."""


class Context[Settings](Protocol):
    """One plugin's settings, and its way to the host. It lasts until the plugin is stopped."""

    name: str
    harness: Harness
    clock: Clock
    random: Random
    home: Path
    log: logging.Logger

    @property
    def host(self) -> HostServices: ...

    @property
    def settings(self) -> Settings:
        """An instance of the plugin's `Settings` class, always current."""

    def spawn(
        self, work: Callable[[], Awaitable[object]], *, session_id: str | None = None
    ) -> asyncio.Task[Any]:
        """Run `work()` in the background. Its session is not settled until it ends."""

    def on[Event](self, kind: type[Event], receiver: Callable[[Event], object]) -> None:
        """Receive each signal of one kind, such as those in `dsh_hooks.signals`."""

    def emit(self, event: object) -> None:
        """Send a signal to whoever listens."""

    def set_problem(self, key: str, text: str | None) -> None:
        """Show a problem on the plugin's card and in the log, until it is set to `None`."""
