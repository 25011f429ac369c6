"""HTTP routes that plugins declare, and how a request reaches one."""

import json
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal

from attrs import field, frozen
from attrs.validators import in_, is_callable, matches_re

from dsh_hooks.settings.fields import SettingsError

MAX_BODY_BYTES = 256 * 1024
log = logging.getLogger("dsh_hooks")


@frozen
class Reply:
    """A JSON answer."""

    body: Mapping[str, Any]
    status: int = 200

    @classmethod
    def error(cls, status: int, message: str) -> "Reply":
        return cls({"ok": False, "error": message}, status)


@frozen
class Route:
    """`handler` gets a POST's JSON object, or a GET's query parameters."""

    method: Literal["GET", "POST"] = field(validator=in_(("GET", "POST")))
    path: str = field(validator=matches_re(r"/api(/[\w-][\w.-]*){2,}"))
    handler: Callable[[dict[str, Any]], Awaitable[Reply]] = field(validator=is_callable())


async def answer(route: Route, body: bytes, query: Mapping[str, str]) -> Reply:
    if len(body) > MAX_BODY_BYTES:
        return Reply.error(413, f"the body is larger than {MAX_BODY_BYTES} bytes")
    try:
        given = dict(query) if route.method == "GET" else json.loads(body.strip() or b"{}")
    except (ValueError, RecursionError) as error:
        return Reply.error(400, f"the body is not JSON: {error}")
    if not isinstance(given, dict):
        return Reply.error(400, "the body must be a JSON object")
    try:
        reply = await route.handler(given)
        json.dumps(reply.body, allow_nan=False)
    except SettingsError as error:
        return Reply({"ok": False, "errors": error.messages, "fields": error.fields}, 400)
    except Exception as error:
        log.error("%s %s failed: %r", route.method, route.path, error)
        return Reply.error(500, "the plugin failed; its error is on dsh's stderr")
    return reply
