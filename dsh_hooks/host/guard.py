"""Keeps one plugin's faults from the others: raising, printing and answering nonsense."""

import io
import logging
import traceback
from collections.abc import Awaitable, Callable, Generator
from contextvars import ContextVar
from typing import Any

from attrs import evolve, frozen

from dsh_hooks.hookspecs import ANSWER_TYPES
from dsh_hooks.model.decisions import Defer

LONGEST_LINE = 2000
log = logging.getLogger("dsh_hooks")
running_plugin: ContextVar[str | None] = ContextVar("running_plugin", default=None)

# `sys.exit()` in a plugin is one more way of raising.
FAULTS = (Exception, SystemExit)


@frozen
class Asked:
    """One hookimpl was asked, and gave this answer."""

    hook: str
    plugin: str
    answer: object


class PluginOutput(io.TextIOBase):
    """Stands in for stdout, and logs each line under the name of the plugin that printed it."""

    _line = ""

    def write(self, text: str) -> int:
        self._line += text
        if "\n" in text or len(self._line) > LONGEST_LINE:
            self.flush()
        return len(text)

    def flush(self) -> None:
        line, self._line = self._line.strip(), ""
        if line:
            log.warning("plugin %s printed: %s", running_plugin.get() or "code", line)


class Guard:
    """Runs one plugin's code. With a `faults` list it is strict: it records and re-raises."""

    def __init__(
        self, plugin: str, faults: list[BaseException] | None, trace: list[Asked] | None
    ) -> None:
        self.plugin = plugin
        self._faults = faults
        self._trace = trace

    def report(self, place: str, error: BaseException) -> None:
        if self._faults is not None:
            if error not in self._faults:
                self._faults.append(error)
            raise error
        frames = traceback.extract_tb(error.__traceback__)
        line = f" ({frames[-1].filename}:{frames[-1].lineno})" if frames else ""
        log.error("plugin %s failed in %s: %r%s", self.plugin, place, error, line)

    def call(self, hook: str, function: Callable[..., Any], *arguments: Any) -> Any:
        token = running_plugin.set(self.plugin)
        try:
            return self._accept(hook, function(*arguments))
        except FAULTS as error:
            return self.report(hook, error)
        finally:
            running_plugin.reset(token)

    async def finish(self, hook: str, work: Callable[..., Awaitable[Any]], *arguments: Any) -> Any:
        """Await work that a plugin handed to the host."""
        token = running_plugin.set(self.plugin)
        try:
            answer = await work(*arguments)
            if isinstance(answer, Defer):
                raise TypeError("deferred work must give a final answer or None, not a Defer")
            return self._accept(hook, answer)
        except FAULTS as error:
            return self.report(hook, error)
        finally:
            running_plugin.reset(token)

    def wrap(
        self, hook: str, function: Callable[..., Generator[None, Any, Any]], *arguments: Any
    ) -> Generator[None, Any, Any]:
        """Run a wrapper. If it fails, or returns nothing, the inner answer stands."""
        steps = function(*arguments)
        started = self.call(f"{hook}'s wrapper", _advance, steps)
        inner = yield
        if started is None:
            return inner
        outer = self.call(hook, _conclude, steps, inner)
        return inner if outer is None else outer

    def _accept(self, hook: str, answer: Any) -> Any:
        allowed = ANSWER_TYPES.get(hook)
        if allowed is None:
            return answer
        if answer is not None:
            if not isinstance(answer, allowed):
                names = ", ".join(kind.__name__ for kind in allowed)
                raise TypeError(f"it returned {type(answer).__name__}; return {names} or None")
            if getattr(answer, "by", None) == "":
                answer = evolve(answer, by=self.plugin)  # type: ignore[misc]
        if self._trace is not None:
            self._trace.append(Asked(hook, self.plugin, answer))
        return answer


def _advance(steps: Generator[None, Any, Any]) -> bool:
    next(steps)
    return True


def _conclude(steps: Generator[None, Any, Any], inner: Any) -> Any:
    try:
        steps.send(inner)
    except StopIteration as end:
        return end.value
    raise TypeError("a wrapper must yield exactly once")
