"""HTTP routes that plugins declare, and how a request reaches one."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal

from attrs import field, frozen
from attrs.validators import in_, is_callable, matches_re


@frozen
class Reply:
    """A JSON answer."""

    body: Mapping[str, Any]
    status: int = 200

    @classmethod
    def error(cls, status: int, message: str) -> Reply:
        return cls({"ok": False, "error": message}, status)


@frozen
class Route:
    """`handler` gets a POST's JSON object, or a GET's query parameters."""

    method: Literal["GET", "POST"] = field(validator=in_(("GET", "POST")))
    path: str = field(validator=matches_re(r"/api(/[\w-][\w.-]*){2,}"))
    handler: Callable[[dict[str, Any]], Awaitable[Reply]] = field(validator=is_callable())
