"""The routes under /api/migrate-on-429/."""

import asyncio
from pathlib import Path
from typing import Any

from dsh_hooks import (
    Context,
    Cooldowns,
    Postpone,
    Reply,
    Route,
    SettingsError,
    Stop,
    UnknownSession,
    bilingual,
)
from dsh_migrate_on_429.handoff.migration import Plan
from dsh_migrate_on_429.runner import Runner, urgent_migration
from dsh_migrate_on_429.settings import MigrateSettings
from dsh_migrate_on_429.sizing import Budget, budget_by_hand

PREFIX = "/api/migrate-on-429/"
CONFIG_KEYS = (
    "migrateThreshold",
    "windowMs",
    "llmSummary",
    "providerBurstWindowMs",
    "providerBurstSessions",
    "providerBurstCount",
    "globalCooldownMs",
)
Body = dict[str, Any]


def _describe(cooldowns: Cooldowns) -> Body:
    ends = {provider: round(end * 1000) for provider, end in cooldowns.until.items()}
    return {
        "active": bool(ends),
        "until": max(ends.values(), default=0),
        "cooldownMs": round(cooldowns.length * 1000),
        "inflight": cooldowns.migrating,
        "lastMigrationAt": round(cooldowns.migrated_at * 1000),
        "providers": ends,
    }


class Api:
    def __init__(self, context: Context[MigrateSettings], runner: Runner) -> None:
        self.active_session: str | None = None
        self._context = context
        self._runner = runner
        self._store = context.host.settings

    def routes(self) -> list[Route]:
        return [
            Route("GET", PREFIX + "state", self._state),
            Route("GET", PREFIX + "handoff", self._handoff),
            Route("GET", PREFIX + "preview", self._preview),
            Route("POST", PREFIX + "toggle", self._toggle),
            Route("POST", PREFIX + "toggle-quick", self._toggle_quick),
            Route("POST", PREFIX + "hide-button", self._hide_button),
            Route("POST", PREFIX + "set-config", self._set_config),
            Route("POST", PREFIX + "migrate-now", self._migrate_now),
        ]

    async def _state(self, query: Body) -> Reply:
        settings, now = self._context.settings, self._context.clock.now()
        cooldowns = self._context.host.hook.current_cooldowns() or Cooldowns()
        recent = self._runner.records.recent()
        sessions = dict(self._runner.sessions)
        # Sessions that were migrated before a restart are not loaded, but still have a successor.
        for session_id in filter(
            None, [query.get("sessionId"), *(each["from"] for each in recent)]
        ):
            sessions.setdefault(session_id, self._runner.sessions.peek(session_id))
        by_session = {
            session_id: {
                "turnStreak": recovery.trouble.failed_turns,
                "request429s": len(recovery.trouble.within(settings.window_ms / 1000, now)),
                "migrating": recovery.migrating,
                "migrated": recovery.successor is not None,
                "migratedTo": recovery.successor,
                "taskAt": self._task_at(session_id),
            }
            for session_id, recovery in sessions.items()
        }
        return Reply(
            self._store.values(self._context.name)
            | {
                "activeSessionId": self.active_session,
                "maxFailures": settings.migrate_threshold,
                "maxRequest429s": settings.request_threshold,
                "bySession": by_session,
                "lastMigration": recent[0] if recent else None,
                "recentMigrations": recent,
                "globalCooldown": _describe(cooldowns),
            }
        )

    def _task_at(self, session_id: str) -> str:
        """The session that has this one's task now, after any number of migrations."""
        passed = {session_id}
        while successor := self._runner.sessions.peek(session_id).successor:
            if successor in passed:
                break
            passed.add(session_id := successor)
        return session_id

    async def _handoff(self, query: Body) -> Reply:
        # Only files that a record names, so that this route can read nothing else.
        file = query.get("file")
        if file and any(each["file"] == file for each in self._runner.records.recent()):
            path = self._runner.records.folder / Path(file).name
            if path.is_file():
                return Reply({"ok": True, "text": path.read_text("utf-8", "replace")})
        return Reply.error(
            404,
            bilingual("no recent migration has this handoff file", "最近的迁移中没有这份交接文档"),
        )

    async def _preview(self, query: Body) -> Reply:
        try:
            text = await self._runner.migrator.preview(query.get("sessionId", ""), self._budget())
        except UnknownSession as error:
            return Reply.error(404, str(error))
        return Reply({"ok": True, "text": text})

    def _budget(self) -> Budget:
        return budget_by_hand(self._context.settings.handoff_budget_bytes)

    def _save(self, values: Body, keys: tuple[str, ...]) -> Body:
        self._store.save(self._context.name, values)
        saved = self._store.values(self._context.name)
        return {key: saved[key] for key in keys if key in saved}

    def _switch(self, key: str, body: Body) -> Reply:
        """Set a switch to the value in the body. With none there, turn it over."""
        value = body.get(key, not self._store.values(self._context.name)[key])
        return Reply(self._save({key: value}, (key,)))

    async def _toggle(self, body: Body) -> Reply:
        return self._switch("enabled", body)

    async def _toggle_quick(self, body: Body) -> Reply:
        return self._switch("quickOn", body)

    async def _hide_button(self, body: Body) -> Reply:
        if not isinstance(body.get("hidden"), bool):
            raise SettingsError({"hidden": "must be true or false"})
        return Reply(self._save({"buttonHidden": body["hidden"]}, ("buttonHidden",)))

    async def _set_config(self, body: Body) -> Reply:
        if others := [key for key in body if key not in CONFIG_KEYS]:
            raise SettingsError(dict.fromkeys(others, f"is not one of {', '.join(CONFIG_KEYS)}"))
        return Reply({"ok": True} | self._save(body, CONFIG_KEYS))

    async def _migrate_now(self, body: Body) -> Reply:
        session_id = body.get("sessionId") or self.active_session
        if not isinstance(body.get("sessionId", ""), str | None):
            return Reply.error(400, "sessionId must be text")
        if not self._context.settings.enabled:
            return Reply.error(400, bilingual("migration is disabled", "迁移的总开关已关闭"))
        if session_id is None:
            return Reply.error(404, bilingual("there is no active session", "没有活动的会话"))
        try:
            state = await self._context.harness.inspect(session_id)
        except UnknownSession:
            words = "there is no session {session}", "没有会话 {session}"
            return Reply.error(404, bilingual(*words, session=session_id))
        recovery = self._runner.sessions[session_id]
        if recovery.migrating:
            return Reply.error(409, bilingual("the session is being migrated", "会话正在迁移"))
        if recovery.successor is not None:
            words = "the session's task has moved to {session}", "此会话的任务已移至 {session}"
            return Reply.error(409, bilingual(*words, session=self._task_at(session_id)))
        if state.session.awaited and state.running:
            words = (
                "a caller awaits this session; it is handed off when it fails",
                "有调用方在等待此会话，它只在失败时交接",
            )
            return Reply.error(409, bilingual(*words))
        if state.turn == 0:
            return Reply.error(409, bilingual("the session has no task yet", "此会话还没有任务"))
        permitted = asyncio.get_running_loop().create_future()
        migration = self._runner.start(
            urgent_migration(state),
            Plan(session_id, bilingual("the user asked for it", "用户手动发起"), self._budget()),
            patient=False,
            on_permit=lambda: permitted.set_result(None),
        )
        await asyncio.wait([permitted, migration], return_when=asyncio.FIRST_COMPLETED)
        outcome = migration.result() if migration.done() and not migration.cancelled() else None
        if isinstance(outcome, Postpone | Stop):
            return Reply.error(409, outcome.reason)
        return Reply({"ok": True, "sessionId": session_id})
