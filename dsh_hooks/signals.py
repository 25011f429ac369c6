"""Notifications that nobody answers. Subscribe with `context.on(Waiting, receiver)`."""

from typing import Literal

from attrs import frozen

__all__ = [
    "CooldownBegan",
    "GaveUp",
    "Migrated",
    "Remedied",
    "Resumed",
    "SettingsChanged",
    "Waiting",
]


@frozen
class Waiting:
    """A session began to wait, or its wait has a new estimate."""

    session_id: str
    kind: Literal["retry", "hold", "continue", "answer"]
    by: str
    cause: str
    until: float | None
    code: str | None = None
    count: int = 0


@frozen
class Resumed:
    """A session's wait is over, for any reason."""

    session_id: str


@frozen
class GaveUp:
    """A session's work has stopped short, and nothing automatic will follow."""

    session_id: str
    reason: str


@frozen
class Migrated:
    """A task was handed off. In place, `successor_id` is the session's own id."""

    session_id: str
    successor_id: str
    reason: str
    file: str | None


@frozen
class CooldownBegan:
    """Automatic continues and migrations pause on a provider."""

    provider: str
    until: float
    reason: str


@frozen
class Remedied:
    """Something was changed to keep a session going, and the user was told `text`."""

    session_id: str
    kind: str
    text: str


@frozen
class SettingsChanged:
    """A plugin's settings have new values, which are already in force."""

    plugin: str
