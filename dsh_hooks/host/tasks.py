"""Which task a session works on, through handoffs and sub-agents."""

from collections.abc import Callable

from attrs import evolve

from dsh_hooks.model.values import Session


class Tasks:
    """`previous(session_id)` gives the session that once handed its task to this one."""

    def __init__(self, previous: Callable[[str], str | None]) -> None:
        self._previous = previous
        self._known: dict[str, tuple[str | None, str]] = {}
        """The parent and the task of each open session."""

    def identify(self, session: Session) -> Session:
        """The session with its `parent` and `task`, where the harness knows only the first."""
        if session.id not in self._known:
            self.join(session.id, session.parent or self._previous(session.id))
        parent, task = self._known[session.id]
        return evolve(session, parent=parent, task=task)

    def join(self, session_id: str, parent: str | None) -> None:
        """Record that a session works on the task of `parent`, or on one of its own."""
        self._known[session_id] = parent, self._task_of(parent) if parent else session_id

    def forget(self, session_id: str) -> None:
        self._known.pop(session_id, None)

    def _task_of(self, session_id: str) -> str:
        visited = {session_id}
        while session_id not in self._known:
            earlier = self._previous(session_id)
            if earlier is None or earlier in visited:
                return session_id
            visited.add(session_id := earlier)
        return self._known[session_id][1]
