"""A strict host, a harness and a simulated provider, driven from plain synchronous tests."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from itertools import count
from pathlib import Path
from random import Random
from typing import Any, Self

from attrs import frozen

from dsh_hooks import signals
from dsh_hooks.host.dispatch import Asked
from dsh_hooks.host.host import Host
from dsh_hooks.host.loading import installed
from dsh_hooks.local.session import LocalSession
from dsh_hooks.model.clock import Clock
from dsh_hooks.model.harness import Entry, Harness, Message
from dsh_hooks.model.values import RequestConfig, RetryPolicy, Session, TurnEnd
from dsh_hooks.testing.clocks import VirtualClock
from dsh_hooks.testing.memory import MemoryHarness
from dsh_hooks.testing.provider import Provider

DEFAULT_CONFIG = RequestConfig("deepseek-official", "deepseek-v4-flash", max_tokens=256_000)
DEFAULT_POLICY = RetryPolicy()


@frozen
class Result:
    """How a task ended, in the last session that worked on it."""

    session_id: str
    end: TurnEnd
    text: str

    @property
    def finished(self) -> bool:
        return self.end.kind == "completed"


class Rig(ABC):
    """The `rig` fixture. Time passes only within its methods, and every wait is bounded."""

    host: Host
    harness: Harness
    patience: float
    """The longest that one wait may take on `clock`."""

    def __init__(self, home: Path, clock: Clock, loop: asyncio.AbstractEventLoop) -> None:
        self.home = home
        self.clock = clock
        self.provider = Provider(clock)
        self.trace: list[Asked] = []
        self.events: list[Any] = []
        """Every signal so far."""
        self.faults: list[BaseException] = []
        self._runner = asyncio.Runner(loop_factory=lambda: loop)
        self.resources = AsyncExitStack()
        """What a subclass enters here is left when the test ends."""
        self._numbers = count(1)

    @abstractmethod
    async def open(
        self, make_host: Callable[[Harness], Host], policy: RetryPolicy, awaited: bool
    ) -> None:
        """Set `harness` and `host`, and start them."""

    @abstractmethod
    async def open_session(self, session_id: str) -> None:
        """Make a top-level session."""

    @abstractmethod
    async def follow(self, session_id: str) -> str:
        """Wait until a task is over, and give the id of its last session."""

    def start(
        self,
        *plugins: object,
        settings: Mapping[str, Any] | None = None,
        policy: RetryPolicy = DEFAULT_POLICY,
        awaited: bool = False,
        strict: bool = True,
    ) -> Self:
        """Start with the built-in plugins and these: installed names, modules, classes or objects.

        `settings` maps plugin names to values. With `awaited`, a caller waits on each session.
        """
        chosen = dict(map(_named, plugins))

        def make_host(harness: Harness) -> Host:
            host = Host(
                harness,
                chosen,
                home=self.home,
                config=settings,
                clock=self.clock,
                random=Random(0),
                faults=self.faults if strict else None,
                trace=self.trace,
            )
            for name in signals.__all__:
                host.signal(getattr(signals, name)).connect(self.events.append, weak=False)
            return host

        self.wait(self.open(make_host, policy, awaited))
        return self

    def close(self) -> None:
        with self._runner:
            self.wait(self.resources.aclose())

    def wait[T](self, work: Awaitable[T]) -> T:
        """Await something, such as a call to `harness`. A plugin's error is raised here."""

        async def bounded() -> T:
            async with self.clock.timeout(self.patience):
                return await work

        try:
            return self._runner.run(bounded())
        finally:
            if self.faults:
                raise self.faults.pop()

    def advance(self, seconds: float) -> None:
        self.wait(self.clock.sleep(seconds))

    def until(self, condition: Callable[[], object], step: float = 0.1) -> None:
        """Let time pass until `condition()` is true."""

        async def poll() -> None:
            while not condition() and not self.faults:
                await self.clock.sleep(step)

        self.wait(poll())

    def send(self, text: str, session_id: str | None = None) -> str:
        """Write as the user, by default in a new session, and give the session's id."""
        number = next(self._numbers)
        if session_id is None:
            session_id = f"session-{number}"
            self.wait(self.open_session(session_id))
        self.wait(self.harness.send(session_id, Message(text, f"user-{number}")))
        return session_id

    def finish(self, session_id: str) -> Result:
        """Follow a task through retries, continues and migrations to its end."""
        last = self.wait(self.follow(session_id))
        end = self.wait(self.harness.inspect(last)).last_end
        answers = [entry.text for entry in self.history(last) if entry.kind == "assistant"]
        return Result(last, end or TurnEnd("aborted"), answers[-1] if answers else "")

    def run(self, text: str = "Say ok.") -> Result:
        return self.finish(self.send(text))

    def history(self, session_id: str) -> list[Entry]:
        async def read() -> list[Entry]:
            return [entry async for page in self.harness.history(session_id) for entry in page]

        return self.wait(read())

    def asked(self, hook: str = "agent_request_error") -> list[str]:
        """The plugins that were asked, in order."""
        return [call.plugin for call in self.trace if call.hook == hook]

    def retries(self) -> list[str]:
        """The plugin behind each retry that was scheduled."""
        return [wait.by for wait in self.signals(signals.Waiting) if wait.kind == "retry"]

    def signals[T](self, kind: type[T]) -> list[T]:
        return [event for event in self.events if isinstance(event, kind)]


class MemoryRig(Rig):
    harness: MemoryHarness
    patience = 7 * 86_400

    def __init__(self, home: Path) -> None:
        clock = VirtualClock()
        super().__init__(home, clock, clock.loop)

    async def open(
        self, make_host: Callable[[Harness], Host], policy: RetryPolicy, awaited: bool
    ) -> None:
        self._awaited = awaited
        self.harness = MemoryHarness(self.provider, policy)
        self.host = self.harness.host = make_host(self.harness)
        await self.resources.enter_async_context(self.host)

    async def open_session(self, session_id: str) -> None:
        self.harness.open(LocalSession(Session(session_id, self._awaited), DEFAULT_CONFIG))

    async def follow(self, session_id: str) -> str:
        return (await self.harness.follow(session_id)).session.id


def _named(plugin: object) -> tuple[str, object]:
    if isinstance(plugin, str):
        known = installed()
        if plugin not in known:
            raise LookupError(f"no plugin {plugin} is installed; there are {', '.join(known)}")
        return plugin, known[plugin]
    return getattr(plugin, "__name__", type(plugin).__name__), plugin
