"""The state of each session. All that changes it is in this file.

A task is worked on by one session at a time. So a session that has handed its task on must never
be continued or migrated again, and nothing automatic may start beside a migration, or after the
user has said stop. Each session is therefore in exactly one phase:

    READY       it works or is idle, and may be continued or migrated
    CONTINUING  its turn failed, and a continue message is due
    MIGRATING   it is being handed off
    HALTED      a handoff failed, so nothing automatic happens until the user writes
    MOVED       its task is in a successor, and its own requests are refused
    REVISITED   it has moved, but the user wrote in it, so it may answer that

`TRANSITIONS` says where each event leads. An event that is not listed for a phase changes nothing.
A phase may own one background task, which is cancelled when an outside event ends the phase.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Set
from enum import Enum, auto
from typing import Any

from attrs import Factory, define

from dsh_hooks import OVERFLOW, Failure, Request, RequestConfig

COUNTED_CODES = frozenset({"RATE_LIMIT", "QUOTA", OVERFLOW})
MOST_FAILURES = 100


class Phase(Enum):
    READY = auto()
    CONTINUING = auto()
    MIGRATING = auto()
    HALTED = auto()
    MOVED = auto()
    REVISITED = auto()


class Event(Enum):
    TURN_STARTED = auto()
    TURN_ENDED = auto()
    USER_WROTE = auto()
    STOPPED = auto()
    CONTINUE_SCHEDULED = auto()
    CONTINUE_OVER = auto()
    """It was sent, or is no longer wanted."""
    MIGRATION_BEGAN = auto()
    HANDED_OVER = auto()
    MIGRATION_OVER = auto()
    """With no successor: it was in place, put off or cancelled."""
    MIGRATION_FAILED = auto()
    ANSWERED = auto()


TRANSITIONS: dict[Phase, dict[Event, Phase]] = {
    Phase.READY: {
        Event.CONTINUE_SCHEDULED: Phase.CONTINUING,
        Event.MIGRATION_BEGAN: Phase.MIGRATING,
        Event.HANDED_OVER: Phase.MOVED,  # A dead host's migration is found to be complete.
    },
    Phase.CONTINUING: {
        Event.TURN_STARTED: Phase.READY,
        Event.USER_WROTE: Phase.READY,
        Event.STOPPED: Phase.READY,
        Event.CONTINUE_OVER: Phase.READY,
        Event.MIGRATION_BEGAN: Phase.MIGRATING,
        Event.HANDED_OVER: Phase.MOVED,
    },
    # A stop only cancels the task. The phase ends when that has rolled back or committed.
    Phase.MIGRATING: {
        Event.HANDED_OVER: Phase.MOVED,
        Event.MIGRATION_OVER: Phase.READY,
        Event.MIGRATION_FAILED: Phase.HALTED,
    },
    Phase.HALTED: {
        Event.USER_WROTE: Phase.READY,
        Event.MIGRATION_BEGAN: Phase.MIGRATING,  # By hand.
        Event.HANDED_OVER: Phase.MOVED,
    },
    Phase.MOVED: {Event.USER_WROTE: Phase.REVISITED},
    Phase.REVISITED: {Event.ANSWERED: Phase.MOVED},
}


@define
class Trouble:
    """What has gone wrong since the session's last success."""

    failed_turns: int = 0
    limit_errors: deque[float] = Factory(lambda: deque(maxlen=MOST_FAILURES))
    """When requests failed with one of `COUNTED_CODES`."""
    in_a_row: int = 0
    row_began: float = 0
    last_code: str = ""
    remedies: int = 0
    diagnoses: int = 0
    diagnosed_at: float = 0
    """When the last diagnosis ended that found no remedy."""

    def within(self, seconds: float, now: float) -> list[float]:
        return [at for at in self.limit_errors if now - at <= seconds]


@define(eq=False)
class SessionRecovery:
    """One session's phase, and what is remembered of its requests."""

    phase: Phase = Phase.READY
    successor: str | None = None
    in_turn: bool = False
    trouble: Trouble = Factory(Trouble)
    last_request: Request | None = None
    pinned: RequestConfig | None = None
    """The model that a successor inherited, until the user picks another."""
    max_tokens: int | None = None
    """Lowered for this session, until its history shrinks."""
    mended: set[str] = Factory(set)
    """The kinds of mend that its history has needed."""
    _task: asyncio.Task[Any] | None = None

    @property
    def migrating(self) -> bool:
        return self.phase is Phase.MIGRATING

    @property
    def may_act(self) -> bool:
        """Whether it may be continued or migrated without being asked."""
        return self.phase in (Phase.READY, Phase.CONTINUING)

    def handle(self, event: Event, task: asyncio.Task[Any] | None = None) -> None:
        """Follow an event. `task` is the work of the phase that it begins."""
        if event in (Event.TURN_STARTED, Event.TURN_ENDED):
            self.in_turn = event is Event.TURN_STARTED
        elif event in (Event.USER_WROTE, Event.STOPPED):
            self.trouble = Trouble()
        following = TRANSITIONS[self.phase].get(event)
        interrupted = following is not None and self.phase is Phase.CONTINUING
        if interrupted or (event is Event.STOPPED and self.migrating):
            self._cancel_task()
        if following is not None:
            self.phase, self._task = following, task

    def _cancel_task(self) -> None:
        task = self._task
        if task is not None and task is not asyncio.current_task() and not task.cancelling():
            task.cancel()

    def begin_migration(self, task: asyncio.Task[Any]) -> None:
        def ended(_: object) -> None:
            if self._task is task:
                self.handle(Event.MIGRATION_OVER)

        self.handle(Event.MIGRATION_BEGAN, task)
        task.add_done_callback(ended)

    def moved_to(self, successor_id: str) -> None:
        self.successor = successor_id
        self.handle(Event.HANDED_OVER)

    def pin(self, config: RequestConfig | None) -> None:
        self.pinned, self.max_tokens = config, None

    def lower_max_tokens(self, max_tokens: int) -> None:
        self.max_tokens = max_tokens

    def note_mends(self, kinds: Set[str]) -> set[str]:
        """Remember these kinds of mend, and give those that were needed before."""
        again = self.mended & kinds
        self.mended |= kinds
        return again

    def history_shrank(self) -> None:
        self.trouble, self.max_tokens = Trouble(), None

    def turn_recovered(self) -> None:
        self.trouble = Trouble()

    def turn_failed(self) -> None:
        self.trouble.failed_turns += 1

    def remedied(self) -> None:
        self.trouble.remedies += 1

    def diagnosed(self, now: float) -> None:
        self.trouble.diagnoses += 1
        self.trouble.diagnosed_at = now

    def request_ended(self, request: Request, failure: Failure | None, now: float) -> None:
        earlier, self.last_request = self.last_request or request, request
        rerouted = earlier.model != request.model or earlier.provider != request.provider
        if rerouted or request.history_tokens < earlier.history_tokens:
            self.max_tokens = None  # There may be room again. If not, one refusal says so.
        if (failure is None and self.trouble.last_code) or rerouted:
            self.trouble = Trouble()
        if failure is None:
            return
        trouble = self.trouble
        trouble.last_code = failure.code
        if failure.code not in COUNTED_CODES:
            trouble.in_a_row = 0
            return
        if trouble.in_a_row == 0:
            trouble.row_began = now
        trouble.in_a_row += 1
        trouble.limit_errors.append(now)


class Sessions(dict[str, SessionRecovery]):
    """`successor_of(session_id)` reads the stored records, so that MOVED outlasts a restart."""

    def __init__(self, successor_of: Callable[[str], str | None]) -> None:
        self._successor_of = successor_of

    def __missing__(self, session_id: str) -> SessionRecovery:
        return self.setdefault(session_id, self.peek(session_id))

    def heir_is_busy(self, session_id: str) -> bool:
        """Whether the session that has this one's task now is working, or is about to."""
        heir = self[session_id]
        while heir.successor is not None:
            heir = self.peek(heir.successor)
        return heir.in_turn or heir.phase in (Phase.CONTINUING, Phase.MIGRATING)

    def peek(self, session_id: str) -> SessionRecovery:
        """A session's state, without starting to keep one."""
        if session_id in self:
            return self[session_id]
        successor = self._successor_of(session_id)
        return SessionRecovery(Phase.MOVED if successor else Phase.READY, successor)
