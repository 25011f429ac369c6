"""What hooks answer."""

import math
from collections.abc import Awaitable, Callable
from typing import Any

from attrs import Attribute, field, frozen
from attrs.validators import instance_of, is_callable, optional


def _seconds(_: object, attribute: Attribute[Any], value: float) -> None:
    if not 0 <= value < math.inf:
        raise ValueError(f"'{attribute.name}' must be finite and not negative: {value}")


@frozen
class Retry:
    """Resend the request in the same turn and step, after `delay` seconds."""

    delay: float = field(default=0.0, validator=_seconds)
    max_retries: int | None = field(default=None, kw_only=True)
    """Shown beside the count; the plugin itself keeps to it."""
    earliest: float | None = field(
        default=None, kw_only=True, eq=False, validator=optional(_seconds)
    )
    """`host.wake` cuts the delay no shorter than this. By default it is the provider's wait."""
    by: str = field(default="", kw_only=True, eq=False)
    """The plugin that answered. The host fills it in."""


@frozen
class Stop:
    """Give up, and tell the user why. No later plugin is asked, and nothing automatic follows."""

    reason: str = field(validator=instance_of(str))
    by: str = field(default="", kw_only=True, eq=False)


@frozen
class Postpone:
    """Not now: ask again in `delay` seconds."""

    delay: float = field(validator=_seconds)
    reason: str = field(validator=instance_of(str))
    by: str = field(default="", kw_only=True, eq=False)


@frozen
class Hold:
    """Keep a request back until `wait()` returns. The user sees `reason` and can cancel."""

    wait: Callable[[], Awaitable[object]] = field(validator=is_callable())
    reason: str = field(validator=instance_of(str))
    until: float | None = None
    """When the wait is expected to end."""
    by: str = field(default="", kw_only=True, eq=False)


# Not a `type` statement, so that plugins can pass it to `isinstance`.
Decision = Retry | Stop

type Rest[Answer] = Callable[[], Awaitable[Answer | None]]
"""Asks the rest of the chain. It is asked once, however often this is called."""


@frozen
class Defer[Answer]:
    """Decide after `await work(rest)`. If that gives `None`, the rest of the chain decides."""

    work: Callable[[Rest[Answer]], Awaitable[Answer | None]] = field(validator=is_callable())
    purpose: str = field(default="", validator=instance_of(str))
    """What the work would do, such as "migrate the session". `dsh-hooks explain` shows it."""
