"""Keeps one plugin's faults from the others: raising, and answering nonsense."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any

log = logging.getLogger("dsh_hooks")

# `sys.exit()` in a plugin is one more way of raising.
FAULTS = (Exception, SystemExit)


class Guard:
    """Runs one plugin's code, and gives `None` if that fails.

    With a `faults` list it is strict: it adds the error to the list, and raises it.
    """

    def __init__(self, plugin: str, faults: list[BaseException] | None) -> None:
        self.plugin = plugin
        self._faults = faults
        self._traced: set[tuple[str, type]] = set()

    def call(self, place: str, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except FAULTS as error:
            return self.report(place, error)

    async def finish(self, place: str, work: Callable[..., Awaitable[Any]], *arguments: Any) -> Any:
        """Await work that the plugin handed to the host."""
        try:
            return await work(*arguments)
        except FAULTS as error:
            return self.report(place, error)

    def report(self, place: str, error: BaseException) -> None:
        if self._faults is not None:
            if error not in self._faults:
                self._faults.append(error)
            raise error
        # A hook may fail at every request, so each kind of fault gets its traceback once.
        traceback = None if (place, type(error)) in self._traced else error
        self._traced.add((place, type(error)))
        log.error("plugin %s failed in %s: %r", self.plugin, place, error, exc_info=traceback)
