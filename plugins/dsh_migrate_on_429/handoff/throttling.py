"""Under a token limit, time is tokens: keep the history small in a session that mostly waits."""

from collections import defaultdict
from contextlib import suppress
from functools import partial

from attrs import define

from dsh_hooks import Context, HarnessError, Hold, Outcome, Request, bilingual
from dsh_hooks.signals import Resumed, Waiting
from dsh_migrate_on_429.handoff.migration import MigrationFailed, Migrator, Plan
from dsh_migrate_on_429.handoff.trimming import trim
from dsh_migrate_on_429.settings import MigrateSettings
from dsh_migrate_on_429.sizing import BYTES_PER_TOKEN, Budget

KEPT_TOKENS = 10_000
"""A history is cut down to this, each time that it has doubled."""
LEAST_WAIT = 30
MEMORY = 0.95
"""What is left of the measured times after each step."""
GAIN_WORTH_TELLING = 1.5


@define
class _Times:
    """How a session has spent its latest steps."""

    waited: float = 0
    total: float = 0
    waiting_since: float | None = None
    step_began: float | None = None
    token_limit: bool = False
    """Since the last trim, it has waited for a limit that counts all of its input."""
    caches: bool = False
    after_trim: int | None = None
    """The size of the history that trimming left; 0 until the next request shows it."""
    told: bool = False


class Throttling:
    def __init__(self, context: Context[MigrateSettings], migrator: Migrator) -> None:
        self._context = context
        self._migrator = migrator
        self._sessions: defaultdict[str, _Times] = defaultdict(_Times)
        context.on(Waiting, self._waiting)
        context.on(Resumed, self._resumed)

    def forget(self, session_id: str) -> None:
        self._sessions.pop(session_id, None)

    def _waiting(self, wait: Waiting) -> None:
        if wait.code in ("TOKEN_LIMIT", "RATE_LIMIT"):
            times = self._sessions[wait.session_id]
            times.token_limit |= wait.code == "TOKEN_LIMIT"
            times.waiting_since = times.waiting_since or self._context.clock.now()

    def _resumed(self, event: Resumed) -> None:
        times = self._sessions.get(event.session_id)
        if times is not None and times.waiting_since is not None:
            times.waited += self._context.clock.now() - times.waiting_since
            times.waiting_since = None

    def finished(self, request: Request, outcome: Outcome, now: float) -> None:
        """A step's own request has succeeded or failed."""
        times = self._sessions[request.session.id]
        if failure := outcome.failure:
            # With no cache, every token counts. With one, only the pacer's measurements can tell.
            counts_tokens = failure.code == "RATE_LIMIT" and failure.unit == "tokens"
            times.token_limit |= counts_tokens and not times.caches
            return
        if outcome.cached_tokens:
            times.caches = True
        times.total = (times.total + now - (times.step_began or now)) * MEMORY
        times.waited *= MEMORY
        times.step_began = now

    def admit(self, request: Request) -> Hold | None:
        times = self._sessions.get(request.session.id)
        if times is None or request.purpose != "agent":
            return None
        if request.step == 1:  # The time between turns is the user's.
            times.step_began = self._context.clock.now()
        if times.after_trim == 0:
            times.after_trim = request.history_tokens
        if not times.token_limit or times.waited < max(LEAST_WAIT, times.total / 2):
            return None
        # The user's own words can keep a trimmed history large.
        if request.history_tokens < KEPT_TOKENS + max(KEPT_TOKENS, times.after_trim or 0):
            return None
        settings = self._context.settings
        if settings.trim_when_throttled and settings.enabled:
            times.token_limit, times.after_trim = False, 0
            why = bilingual("trimming the history", "正在精简历史")
            return Hold(partial(self._shrink, request), why)
        if not times.told and (gain := _gain(request, times)) >= GAIN_WORTH_TELLING:
            times.told = True
            self._context.spawn(partial(self._advise, request.session.id, gain))
        return None

    async def _shrink(self, request: Request) -> None:
        """The held request goes out as it is. Those after it are smaller."""
        context, session_id = self._context, request.session.id
        wanted = request.tokens - request.history_tokens + KEPT_TOKENS
        with suppress(HarnessError, MigrationFailed):  # The session then only stays slow.
            # A harness that shows none cannot change a history in the middle of a turn.
            if not await context.harness.shown_results(session_id):
                return
            if await trim(
                context, self._migrator.stories, request, wanted + KEPT_TOKENS // 4, wanted
            ):
                return
            ceiling = context.settings.handoff_budget_bytes
            budget = Budget(ceiling, min(ceiling, KEPT_TOKENS * BYTES_PER_TOKEN))
            why = bilingual(
                "the session mostly waits for a token limit", "会话大部分时间在等待 token 限额"
            )
            await self._migrator.replace_while_held(Plan(session_id, why, budget))

    async def _advise(self, session_id: str, gain: float) -> None:
        advice = bilingual(
            "This session mostly waits for a token limit. With a smaller history it would go about "
            "{gain:.1f} times as fast: dsh-hooks config set {plugin}.trimWhenThrottled true",
            "该会话大部分时间在等待 token 限额。精简历史后速度约为现在的 {gain:.1f} 倍："
            "dsh-hooks config set {plugin}.trimWhenThrottled true",
            gain=gain,
            plugin=self._context.name,
        )
        await self._context.host.report_remedy(session_id, "advice", advice)


def _gain(request: Request, times: _Times) -> float:
    """The limit gives tokens at a fixed rate, but no trimming shortens the work itself."""
    trimmed = request.tokens - request.history_tokens + 1.5 * KEPT_TOKENS
    working = 1 - times.waited / max(times.total, times.waited)
    return 1 / max(working, trimmed / request.tokens)
