"""Sessions of the page that dsh left in a wait or a migration when it stopped."""

import logging
from functools import cached_property

from dsh_hooks.host.host import Host
from dsh_hooks.host.journal import Recovery
from dsh_hooks.model.harness import HarnessError, Message
from dsh_hooks.model.text import bilingual

CONTINUE_WITHIN = 24 * 3600
"""Work that was left longer ago than this is continued only by hand."""
_WHILE = {
    "retry": bilingual("was waiting to retry", "等待重试"),
    "continue": bilingual("was waiting to continue", "等待自动继续"),
    "hold": bilingual("was waiting to send a request", "等待发送请求"),
    "answer": bilingual("was waiting for the model", "等待模型输出"),
    "migrated": bilingual("was being migrated", "迁移"),
}
log = logging.getLogger("dsh_hooks")


def what_happened(entry: Recovery) -> str:
    words = "dsh stopped while this session {doing}", "dsh 在此会话{doing}时停止了"
    return bilingual(*words, doing=_WHILE[entry.kind])


class Interruptions:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._unfinished: set[str] = set()

    @cached_property
    def _left_at_start(self) -> set[str]:
        """The page asks every few seconds, and other sessions need no look at the journal."""
        return {entry.session_id for entry in self._host.journal.cut_off()}

    async def find(self, session_id: str) -> Recovery | None:
        """What a session was left in, if its task is unfinished and nothing has moved it since."""
        if session_id not in self._left_at_start:
            return None
        if session_id in self._unfinished or await self._is_unfinished(session_id):
            self._unfinished.add(session_id)
            for entry in self._host.journal.cut_off():
                if entry.session_id == session_id and session_id in self._left_at_start:
                    return entry
        self._left_at_start.discard(session_id)
        return None

    async def _is_unfinished(self, session_id: str) -> bool:
        """If only the host had stopped, dsh may have gone on with the turn by itself."""
        try:
            state = await self._host.harness.inspect(session_id)
        except HarnessError:
            return False
        end = state.last_end
        completed = end is not None and end.turn == state.turn and end.kind == "completed"
        return not (state.running or completed)

    async def resume(self, entry: Recovery) -> None:
        """Send a continue to the session that has the task now. Raises `HarnessError`."""
        host, session_id = self._host, entry.session_id
        # Dropped first, so that a click in a second tab sends nothing.
        self._left_at_start.discard(session_id)
        try:
            if entry.kind == "migrated":
                await host.settle(session_id)  # It is being finished or undone just now.
                session_id = self._successor(entry) or session_id
            await host.harness.send(session_id, Message("continue"))
        except HarnessError:
            self._left_at_start.add(entry.session_id)
            raise
        host.journal.dismiss(entry.session_id)
        told = bilingual("Continued: {what}.", "已继续：{what}。", what=what_happened(entry))
        await host.report_remedy(session_id, "continued", told)

    def _successor(self, entry: Recovery) -> str | None:
        for later in self._host.journal.recent():
            if later.session_id == entry.session_id and later.successor_id and later.at >= entry.at:
                return later.successor_id
        return None

    async def resume_all(self, archived: set[str]) -> None:
        """What the setting `continueAtStart` asks for."""
        if not self._host.plugins.settings.continue_at_start:
            return
        oldest = self._host.clock.now() - CONTINUE_WITHIN
        for entry in self._host.journal.cut_off():
            recent = max(entry.at, entry.until or 0) >= oldest
            if recent and entry.session_id not in archived and await self.find(entry.session_id):
                try:
                    await self.resume(entry)
                except HarnessError as error:
                    log.warning("%s could not be continued: %s", entry.session_id, error)
