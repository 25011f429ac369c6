"""Sending the continue message after a turn that a limit has ended."""

from contextlib import suppress
from functools import partial

from dsh_hooks import (
    Action,
    Context,
    Failure,
    HarnessError,
    Message,
    Postpone,
    Request,
    Session,
    backoff,
    printable,
)
from dsh_migrate_on_429 import wording
from dsh_migrate_on_429.runner import Runner
from dsh_migrate_on_429.settings import MigrateSettings
from dsh_migrate_on_429.state import Event, SessionRecovery

FIRST_DELAY, LONGEST_DELAY = 2, 60
LONGEST_QUOTA_WAIT = 86_400


def continue_delay(state: SessionRecovery, failure: Failure) -> float:
    own = backoff(state.trouble.failed_turns - 1, FIRST_DELAY, LONGEST_DELAY)
    return max(own, failure.retry_after or 0)


def is_hopeless(state: SessionRecovery, failure: Failure, settings: MigrateSettings) -> bool:
    """A rate limit is worth continuing after without end. The others are, only a few times."""
    if failure.code == "RATE_LIMIT":
        return False
    distant = (failure.retry_after or 0) > LONGEST_QUOTA_WAIT
    return distant or state.trouble.failed_turns >= settings.migrate_threshold


class Continues:
    def __init__(self, context: Context[MigrateSettings], runner: Runner) -> None:
        self._context = context
        self._runner = runner

    def after_failed_turn(self, request: Request, failure: Failure) -> None:
        context, session = self._context, request.session
        state = self._runner.sessions[session.id]
        state.turn_failed()
        if is_hopeless(state, failure, context.settings):
            reason = wording.stop(request, failure, wording.NO_REMEDY).reason
            context.spawn(partial(context.host.give_up, session.id, reason), session_id=session.id)
            return
        delay = continue_delay(state, failure)
        work = partial(self._continue, session, request.provider, failure, delay)
        state.handle(Event.CONTINUE_SCHEDULED, context.spawn(work, session_id=session.id))

    def resume(self) -> None:
        """Schedule again each continue that was pending when the last host ended."""
        for session_id, due in self._context.host.lost_continues().items():
            task = self._context.spawn(
                partial(self._resume, session_id, due), session_id=session_id
            )
            self._runner.sessions[session_id].handle(Event.CONTINUE_SCHEDULED, task)

    async def _resume(self, session_id: str, due: float) -> None:
        with suppress(HarnessError):
            now = await self._context.harness.inspect(session_id)
            if now.live and not now.running and now.last_end and now.last_end.failure:
                provider = now.config.provider if now.config else ""
                delay = max(0, due - self._context.clock.now())
                await self._continue(now.session, provider, now.last_end.failure, delay)
        self._runner.sessions[session_id].handle(Event.CONTINUE_OVER)

    async def _continue(
        self, session: Session, provider: str, failure: Failure, delay: float
    ) -> None:
        context, state = self._context, self._runner.sessions[session.id]
        pause: Postpone | None = Postpone(delay, printable(failure.message, 200))
        while pause is not None:
            await self._runner.pause(session.id, pause, failure.code)
            async with context.host.permit(Action("continue", session, provider)) as pause:
                if pause is None:
                    state.handle(Event.CONTINUE_OVER)
                    if state.may_act and context.settings.active:
                        await context.harness.send(
                            session.id, Message(context.settings.continue_text)
                        )
