"""The routes about what sessions are waiting for, and what was done for them lately."""

from typing import Any

from dsh_hooks.dsh.http.interrupted import Interruptions, what_happened
from dsh_hooks.host.host import Host
from dsh_hooks.host.journal import Recovery
from dsh_hooks.model.harness import HarnessError
from dsh_hooks.model.routes import Reply, Route
from dsh_hooks.model.secrets import redact
from dsh_hooks.model.text import bilingual, printable
from dsh_hooks.signals import Waiting

MAX_RECOVERIES = 50
NOT_TEXT = Reply.error(400, "sessionId must be text")


def _milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def _describe_wait(wait: Waiting) -> dict[str, Any]:
    until = None if wait.until is None else _milliseconds(wait.until)
    details = {"code": wait.code, "count": wait.count, "until": until}
    return {"kind": wait.kind, "by": wait.by, "cause": printable(redact(wait.cause)), **details}


def _describe_recovery(entry: Recovery) -> dict[str, Any]:
    where_they_apply = {
        "sessionId": entry.session_id,
        "code": entry.code,
        "remedy": entry.remedy,
        "to": entry.successor_id,
        "file": entry.file,
        "provider": entry.provider,
    }
    return {
        "id": entry.id,
        "at": _milliseconds(entry.at),
        "kind": entry.kind,
        "cause": bilingual(entry.cause, entry.cause_zh),
        "outcome": entry.outcome,
        "count": entry.count,
        "repeats": entry.repeats,
        **{key: value for key, value in where_they_apply.items() if value},
    }


class ActivityRoutes:
    def __init__(self, host: Host, interruptions: Interruptions) -> None:
        self._host = host
        self._interruptions = interruptions

    def routes(self) -> list[Route]:
        return [
            Route("GET", "/api/dsh-hooks/activity", self._activity),
            Route("GET", "/api/dsh-hooks/recoveries", self._recent),
            Route("GET", "/api/dsh-hooks/status", self._status),
            Route("POST", "/api/dsh-hooks/stop", self._stop),
            Route("POST", "/api/dsh-hooks/continue", self._continue),
        ]

    async def _activity(self, query: dict[str, Any]) -> Reply:
        host = self._host
        left = await self._interruptions.find(query.get("sessionId", ""))
        interrupted = left and _describe_recovery(left) | {"summary": what_happened(left)}
        cooldowns = host.hook.current_cooldowns()
        ends = cooldowns.until if cooldowns else {}
        return Reply(
            {
                "now": _milliseconds(host.clock.now()),
                "plugins": sorted(host.plugins.active),
                "waits": {key: _describe_wait(wait) for key, wait in host.activity.waits.items()},
                "cooldowns": {provider: _milliseconds(end) for provider, end in ends.items()},
                "interrupted": interrupted,
            }
        )

    async def _recent(self, _: object) -> Reply:
        entries = self._host.journal.recent(MAX_RECOVERIES)
        return Reply({"recoveries": [_describe_recovery(entry) for entry in entries]})

    async def _status(self, _: object) -> Reply:
        return Reply(self._host.status())

    async def _stop(self, body: dict[str, Any]) -> Reply:
        session_id, activity = body.get("sessionId"), self._host.activity
        if not isinstance(session_id, str):
            return NOT_TEXT
        if session_id in activity.waits or activity.has_work(session_id):
            await self._host.harness.cancel(session_id)
        elif await self._interruptions.find(session_id):
            self._host.journal.dismiss(session_id)
        else:
            return Reply.error(409, bilingual("the session is not waiting", "此会话没有在等待"))
        return Reply({"ok": True})

    async def _continue(self, body: dict[str, Any]) -> Reply:
        session_id = body.get("sessionId")
        if not isinstance(session_id, str):
            return NOT_TEXT
        entry = await self._interruptions.find(session_id)
        if entry is None:
            words = "the session was not interrupted, or has gone on", "此会话未被中断，或已经继续"
            return Reply.error(409, bilingual(*words))
        try:
            await self._interruptions.resume(entry)
        except HarnessError as error:
            return Reply.error(409, printable(redact(str(error))))
        return Reply({"ok": True})
