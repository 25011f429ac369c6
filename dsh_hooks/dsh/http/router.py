"""Takes an HTTP request from the bridge to the host's own route, or to a plugin's."""

import json
import logging
from base64 import b64decode
from collections.abc import Mapping
from typing import Any

from dsh_hooks.dsh.http.activity import ActivityRoutes
from dsh_hooks.dsh.http.interrupted import Interruptions
from dsh_hooks.dsh.http.settings import SettingsRoutes
from dsh_hooks.host.host import Host
from dsh_hooks.model.routes import Reply, Route
from dsh_hooks.model.text import bilingual, chinese
from dsh_hooks.settings.fields import SettingsError

MAX_BODY_BYTES = 256 * 1024
log = logging.getLogger("dsh_hooks")


class Router:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._interruptions = Interruptions(host)
        activity = ActivityRoutes(host, self._interruptions)
        self._own = [*activity.routes(), *SettingsRoutes(host).routes()]
        self._by_path: dict[str, dict[str, Route]] = {}

    def collect(self) -> dict[str, Any]:
        """Ask the plugins for their routes, and say what the bridge must serve."""
        self._by_path = {}
        for route in [*self._own, *self._host.routes()]:
            first = self._by_path.setdefault(route.path, {}).setdefault(route.method, route)
            if first is not route:
                log.warning("%s %s is declared twice; the first answers", route.method, route.path)
        return {"paths": list(self._by_path), "maxBodyBytes": MAX_BODY_BYTES}

    async def page_started(self, params: Mapping[str, Any]) -> None:
        """Called once, when dsh has loaded its web profile."""
        await self._interruptions.resume_all(archived=set(params["archived"]))

    async def serve(self, request: Mapping[str, Any]) -> Reply:
        """Answer a request, in Chinese where that is the first language it accepts."""
        reply = await self._dispatch(request)
        if (request.get("language") or "").lower().startswith("zh"):
            return Reply(_in_chinese(reply.body), reply.status)
        return reply

    async def _dispatch(self, request: Mapping[str, Any]) -> Reply:
        by_method = self._by_path.get(request["path"])
        if by_method is None:
            words = "no active plugin has this route", "没有已启用的插件提供此接口"
            return Reply.error(404, bilingual(*words))
        if request["method"] not in by_method:
            return Reply.error(405, f"this route takes {' or '.join(by_method)}")
        route = by_method[request["method"]]
        return await answer(route, b64decode(request["body"]), request["query"])


async def answer(route: Route, body: bytes, query: Mapping[str, str]) -> Reply:
    """Call a route's handler. Bad input and the handler's own errors become replies too."""
    if len(body) > MAX_BODY_BYTES:
        words = "the body is larger than {limit} bytes", "请求体大于 {limit} 字节"
        return Reply.error(413, bilingual(*words, limit=MAX_BODY_BYTES))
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
        words = (
            "the plugin failed; its error is on dsh's stderr",
            "插件出错，详情见 dsh 的标准错误输出",
        )
        return Reply.error(500, bilingual(*words))
    return reply


def _in_chinese(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _in_chinese(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_in_chinese(each) for each in value]
    return chinese(value) if isinstance(value, str) else value
