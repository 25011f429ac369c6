"""notify: posts to a webhook when a session migrates, gives up or waits long."""

import asyncio
import re
from datetime import UTC, datetime
from functools import partial

from attrs import define, frozen

from dsh_hooks import (
    Context,
    Outcome,
    Request,
    Session,
    SessionEvent,
    bilingual,
    hookimpl,
    printable,
    redact,
    setting,
)
from dsh_hooks.signals import GaveUp, Migrated, Resumed, SettingsChanged, Waiting
from dsh_hooks_notify._outbox import Outbox

__all__ = ["Notify"]

_URL = re.compile(r"https?://[^\s/?#@]+([/?#]\S*)?", re.IGNORECASE)
# Chat services read angle brackets as mentions and links.
_INERT = str.maketrans("<>", "‹›")


@frozen
class NotifySettings:
    url: str = setting(
        "",
        ("Webhook URL", "Webhook 地址"),
        (
            "An http or https URL in ASCII, with no user name or password. Empty sends nothing.",
            "http 或 https 地址，仅限 ASCII，不含用户名和密码。留空则不发送。",
        ),
        secret=True,
    )
    long_wait_ms: int = setting(
        300_000,
        ("A long wait", "长时间等待的阈值"),
        ("A session that is held up this long is reported once.", "会话受阻达到此时长时通知一次。"),
        minimum=1000,
        maximum=86_400_000,
    )

    def __attrs_post_init__(self) -> None:
        url = self.url.strip()
        if url and not (url.isascii() and _URL.fullmatch(url)):
            raise ValueError(bilingual("not a usable URL", "不是可用的地址"))


@define
class _Spell:
    """A session's waits since its last step that succeeded."""

    began: float
    reported: bool = False
    timer: asyncio.Task[object] | None = None


class Notify:
    Settings = NotifySettings

    def __init__(self, context: Context[NotifySettings]) -> None:
        self._context = context
        self._outbox = Outbox(context.log, self._report_delivery)
        self._spells: dict[str, _Spell] = {}

    @hookimpl
    def plugin_start(self) -> None:
        self._context.on(Migrated, self._migrated)
        self._context.on(GaveUp, self._gave_up)
        self._context.on(Waiting, self._waiting)
        self._context.on(Resumed, lambda event: self._stop_timer(event.session_id))
        self._context.on(SettingsChanged, self._settings_changed)
        self._context.spawn(self._close_when_stopped)

    def _settings_changed(self, change: SettingsChanged) -> None:
        if change.plugin == self._context.name:
            self._report_delivery(None)

    def _report_delivery(self, cause: str | None) -> None:
        words = (
            "the webhook may have missed a message: {cause}",
            "Webhook 可能漏收了消息：{cause}",
        )
        self._context.set_problem("webhook", cause and bilingual(*words, cause=cause))

    @hookimpl
    def request_finished(self, request: Request, outcome: Outcome) -> None:
        if request.purpose == "agent" and outcome.succeeded:
            self._end_spell(request.session.id)

    @hookimpl
    def session_event(self, session: Session, event: SessionEvent) -> None:
        if event.kind in ("stopped", "closed"):
            self._end_spell(session.id)

    async def _close_when_stopped(self) -> None:
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.to_thread(self._outbox.close)

    def _migrated(self, event: Migrated) -> None:
        self._end_spell(event.session_id)
        in_place = event.successor_id == event.session_id
        what = "was handed off in place" if in_place else f"moved to {event.successor_id}"
        self._post("migrated", event.session_id, what, event.reason, successorId=event.successor_id)

    def _gave_up(self, event: GaveUp) -> None:
        self._end_spell(event.session_id)
        self._post("gave-up", event.session_id, "gave up", event.reason)

    def _waiting(self, wait: Waiting) -> None:
        if not self._context.settings.url:
            return
        spell = self._spells.setdefault(wait.session_id, _Spell(self._context.clock.now()))
        self._stop_timer(wait.session_id)
        if spell.reported:
            return
        long_at = spell.began + self._context.settings.long_wait_ms / 1000
        if wait.until is not None and wait.until >= long_at:
            self._report(spell, wait)
        else:  # A hold may have no estimate, or outlast it.
            spell.timer = self._context.spawn(partial(self._report_at, long_at, spell, wait))

    async def _report_at(self, moment: float, spell: _Spell, wait: Waiting) -> None:
        await self._context.clock.sleep(max(0, moment - self._context.clock.now()))
        self._report(spell, wait)

    def _report(self, spell: _Spell, wait: Waiting) -> None:
        spell.reported = True
        left = (wait.until or 0) - self._context.clock.now()
        what = f"is waiting, next try in {left:.0f} s" if left > 0 else "is waiting"
        self._post("waiting", wait.session_id, what, wait.cause, since=_moment(spell.began))

    def _stop_timer(self, session_id: str) -> None:
        if (spell := self._spells.get(session_id)) and spell.timer:
            spell.timer.cancel()

    def _end_spell(self, session_id: str) -> None:
        self._stop_timer(session_id)
        self._spells.pop(session_id, None)

    def _post(self, kind: str, session_id: str, what: str, reason: str, **details: str) -> None:
        if url := self._context.settings.url.strip():
            reason = printable(redact(reason))
            text = f"Session {printable(session_id)} {what}: {reason}".translate(_INERT)
            event = {"kind": kind, "sessionId": session_id, "reason": reason, "text": text}
            self._outbox.add(url, event | details | {"at": _moment(self._context.clock.now())})


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
