"""Counts each session's tokens. Memory holds the open sessions, and the file all the others."""

from collections.abc import Callable

from dsh_hooks.host.journal import history
from dsh_hooks.host.journal.database import JournalError
from dsh_hooks.host.journal.history import History, Usage
from dsh_hooks.host.journal.writer import Writer
from dsh_hooks.model.values import Outcome, Request, Session

MOST_TOKENS = 10**9
"""More in one request is a mistake, which could overflow a column, and is not counted."""


class TokenCounts:
    def __init__(
        self, host: str, new_id: Callable[[], str], stored: History, writer: Writer
    ) -> None:
        self.open: dict[str, Usage] = {}
        """By session."""
        self._host = host
        self._new_id = new_id
        self._stored = stored
        self._writer = writer
        self._totals: dict[str, int] = {}
        """Of the tasks that were asked about, until one of their sessions closes."""

    def note(self, session: Session, *, urgent: bool = False) -> Usage:
        """Record that this host has seen the session."""
        usage = self.open.get(session.id)
        if usage is None:
            usage = self.open[session.id] = Usage(
                self._new_id(), session.id, session.task, self._host
            )
        elif usage.task != session.task:
            self._totals.clear()
        usage.task, usage.interactive = session.task, session.interactive
        self._writer.put(usage.id, history.save_usage(usage), urgent=urgent)
        return usage

    def add(self, request: Request, outcome: Outcome, succeeded: bool) -> None:
        usage = self.open.get(request.session.id) or self.note(request.session)
        if not (succeeded or outcome.billed or outcome.input_tokens):
            return
        sent, received = outcome.input_tokens or 0, outcome.output_tokens or 0
        if not 0 < sent < MOST_TOKENS:
            sent = request.tokens  # Some relays report no usage, so our estimate stands in.
        if not 0 <= received < MOST_TOKENS:
            received = 0
        if succeeded:
            usage.input += sent
            usage.output += received
            if outcome.cached_tokens and 0 < outcome.cached_tokens < MOST_TOKENS:
                usage.cached += outcome.cached_tokens
        else:
            usage.lost += sent + received
        if usage.task in self._totals:
            self._totals[usage.task] += sent + received
        if usage.id not in self._writer.waiting:
            self._writer.put(usage.id, history.save_usage(usage))

    def close(self, session_id: str) -> None:
        if usage := self.open.pop(session_id, None):
            self._totals.pop(usage.task, None)

    def total(self, task: str) -> int:
        if task in self._totals:
            return self._totals[task]
        # Memory is read first, so that a row which is written meanwhile is in one or the other.
        unwritten = [row for _, row in self._writer.unwritten() if isinstance(row, Usage)]
        working = [row for row in self.open.values() if row.task == task]
        here = {row.id: row.total for row in [*unwritten, *working] if row.task == task}
        try:
            total = sum((self._stored.tokens_by_row(task) | here).values())
        except JournalError:
            return sum(here.values())
        if working:
            self._totals[task] = total
        return total
