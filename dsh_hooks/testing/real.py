"""The rig on the real dsh. The host runs in the test's process, on a fast clock."""

import asyncio
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from dsh_hooks.dsh.embedded import launch_embedded
from dsh_hooks.dsh.harness import DEFAULT_PROVIDER
from dsh_hooks.dsh.runtime import DEFAULT_MODEL, Dsh, offline_environment
from dsh_hooks.host.host import Host
from dsh_hooks.model.harness import Harness
from dsh_hooks.model.values import RetryPolicy
from dsh_hooks.testing.clocks import FastClock
from dsh_hooks.testing.rig import Rig
from dsh_hooks.testing.scratch import RELAY, RELAY_MODEL, provider_rows
from dsh_hooks.testing.server import ProviderServer

SPEED = 25


class DshRig(Rig):
    """Before `start`, set `relay` for dsh's pi-ai route, or add to `patch` and `environment`."""

    patience = 90 * SPEED
    dsh: Dsh

    def __init__(self, home: Path) -> None:
        super().__init__(home, FastClock(SPEED), asyncio.new_event_loop())
        self.relay = False
        self.patch: list[object] = []
        self.environment: dict[str, str] = {}
        self.cwd = home.with_name("work")
        self.session_events: list[Mapping[str, Any]] = []
        """dsh's own log of every session, as `{sessionId, event}`."""
        self._settled: dict[str, str | None] = {}

    async def open(
        self, make_host: Callable[[Harness], Host], policy: RetryPolicy, awaited: bool
    ) -> None:
        url = self.resources.enter_context(ProviderServer(self.provider)).url
        self.cwd.mkdir(exist_ok=True)
        starting = launch_embedded(
            make_host,
            home=self.home,
            cwd=self.cwd,
            patch=[*provider_rows(url, policy), *self.patch],
            provider=RELAY if self.relay else DEFAULT_PROVIDER,
            model=RELAY_MODEL if self.relay else DEFAULT_MODEL,
            environment=offline_environment(url) | self.environment,
            bridge={"announce": True, "followed": not awaited},
            handlers={
                "session.event": self.session_events.append,
                "session.status": self._status,
                "dsh-hooks.settled": self._on_settled,
            },
            on_stderr=lambda line: print(line, file=sys.stderr),
        )
        self.dsh, adapter = await self.resources.enter_async_context(starting)
        self.host, self.harness = adapter.host, adapter.harness

    def _status(self, params: Mapping[str, Any]) -> None:
        if params["status"] == "running":
            self._settled.pop(params["sessionId"], None)

    def _on_settled(self, params: Mapping[str, Any]) -> None:
        self._settled[params["sessionId"]] = params["successorId"]

    async def open_session(self, session_id: str) -> None:
        await self.dsh.peer.call("session/working-directory/get", {"sessionId": session_id})

    async def follow(self, session_id: str) -> str:
        while True:
            # A round trip, so that all that dsh has announced so far has been read.
            await self.dsh.peer.call("session/working-directory/get", {"sessionId": "rig"})
            if self.faults:
                return session_id
            if session_id not in self._settled:
                await asyncio.sleep(0.02)
            elif successor := self._settled[session_id]:
                session_id = successor
            else:
                return session_id
