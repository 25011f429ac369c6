"""Takes an HTTP request from the bridge to the host's own route, or to a plugin's."""

import logging
from base64 import b64decode
from collections.abc import Mapping
from typing import Any

from dsh_hooks.dsh.http.activity import ActivityRoutes
from dsh_hooks.dsh.http.settings import SettingsRoutes
from dsh_hooks.host.host import Host
from dsh_hooks.model.routes import MAX_BODY_BYTES, Reply, Route, answer

log = logging.getLogger("dsh_hooks")


class Router:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._own = [*ActivityRoutes(host).routes(), *SettingsRoutes(host).routes()]
        self._by_path: dict[str, dict[str, Route]] = {}

    def collect(self) -> dict[str, Any]:
        """Ask the plugins for their routes, and say what the bridge must serve."""
        self._by_path = {}
        for route in [*self._own, *self._host.routes()]:
            first = self._by_path.setdefault(route.path, {}).setdefault(route.method, route)
            if first is not route:
                log.warning("%s %s is declared twice; the first answers", route.method, route.path)
        return {"paths": list(self._by_path), "maxBodyBytes": MAX_BODY_BYTES}

    async def serve(self, request: Mapping[str, Any]) -> Reply:
        by_method = self._by_path.get(request["path"])
        if by_method is None:
            return Reply.error(404, "no active plugin has this route")
        if request["method"] not in by_method:
            return Reply.error(405, f"this route takes {' or '.join(by_method)}")
        route = by_method[request["method"]]
        return await answer(route, b64decode(request["body"]), request["query"])
