"""The routes about what sessions are waiting for, and what was done for them lately."""

from collections import deque
from typing import Any

from dsh_hooks.host.host import Host
from dsh_hooks.model.routes import Reply, Route
from dsh_hooks.model.secrets import redact
from dsh_hooks.model.text import printable
from dsh_hooks.signals import CooldownBegan, GaveUp, Migrated, Waiting

MAX_RECOVERIES = 50


def _milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def _shown(cause: str) -> str:
    return printable(redact(cause))


def _describe(wait: Waiting) -> dict[str, Any]:
    until = None if wait.until is None else _milliseconds(wait.until)
    details = {"code": wait.code, "count": wait.count, "until": until}
    return {"kind": wait.kind, "by": wait.by, "cause": _shown(wait.cause), **details}


class ActivityRoutes:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._recoveries: deque[dict[str, Any]] = deque(maxlen=MAX_RECOVERIES)
        for kind in (Waiting, Migrated, GaveUp, CooldownBegan):
            host.signal(kind).connect(self._observe, weak=False)

    def routes(self) -> list[Route]:
        return [
            Route("GET", "/api/dsh-hooks/activity", self._activity),
            Route("GET", "/api/dsh-hooks/recoveries", self._recent),
            Route("GET", "/api/dsh-hooks/status", self._status),
            Route("POST", "/api/dsh-hooks/stop", self._stop),
        ]

    async def _activity(self, _: object) -> Reply:
        host = self._host
        return Reply(
            {
                "now": _milliseconds(host.clock.now()),
                "plugins": sorted(host.plugins.active),
                "waits": {key: _describe(wait) for key, wait in host.activity.waits.items()},
            }
        )

    async def _recent(self, _: object) -> Reply:
        return Reply({"recoveries": list(self._recoveries)})

    async def _status(self, _: object) -> Reply:
        return Reply(self._host.status())

    async def _stop(self, body: dict[str, Any]) -> Reply:
        session_id = body.get("sessionId")
        if not isinstance(session_id, str):
            return Reply.error(400, "sessionId must be text")
        if session_id not in self._host.activity.waits:
            return Reply.error(409, "the session is not waiting")
        await self._host.harness.cancel(session_id)
        return Reply({"ok": True})

    def _observe(self, event: object) -> None:
        match event:
            case Waiting(kind="retry" | "continue"):
                if event.count > 1:
                    self._forget_latest(event.kind, event.session_id)
                details = {"code": event.code, "count": event.count}
                self._add(event.kind, event.cause, sessionId=event.session_id, **details)
            case Migrated(session_id, successor_id, reason, file):
                self._add("migrated", reason, sessionId=session_id, to=successor_id, file=file)
            case GaveUp(session_id, reason):
                self._add("stopped", reason, sessionId=session_id)
            case CooldownBegan(provider, _, reason):
                self._add("cooldown", reason, provider=provider)

    def _add(self, kind: str, cause: str, **details: object) -> None:
        at = _milliseconds(self._host.clock.now())
        self._recoveries.appendleft({"at": at, "kind": kind, "cause": _shown(cause), **details})

    def _forget_latest(self, kind: str, session_id: str) -> None:
        """A run of retries is one entry, so that an outage does not push out all the others."""
        for entry in self._recoveries:
            if entry["kind"] == kind and entry["sessionId"] == session_id:
                self._recoveries.remove(entry)
                return
