"""Which plugins are active: loading, starting and stopping them as the settings say."""

import asyncio
import inspect
import json
import logging
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from dsh_hooks.host.context import PluginContext
from dsh_hooks.host.guard import FAULTS
from dsh_hooks.host.loading import HOST_NAME, PluginRefused, load, with_built_ins
from dsh_hooks.host.manager import PluginManager
from dsh_hooks.host.settings import HostSettings
from dsh_hooks.settings.fields import fold
from dsh_hooks.settings.store import PluginSettings, SettingsStore

log = logging.getLogger("dsh_hooks")
MakeContext = Callable[[str, PluginSettings | None], PluginContext[Any]]


class Plugins:
    """With `strict`, a plugin that cannot be loaded raises. Otherwise it is listed in `refused`."""

    def __init__(
        self,
        manager: PluginManager,
        sources: Mapping[str, object],
        store: SettingsStore,
        make_context: MakeContext,
        *,
        strict: bool,
    ) -> None:
        self.manager = manager
        self.sources = with_built_ins(sources)
        self.active = manager.contexts
        self.refused: dict[str, str] = {}
        self.revision = 0
        """Goes up whenever the plugins or their order may have changed."""
        self.refusals_to_spare_a_step: float = 0
        """How many hookimpls of `may_transform` must answer False. No number does if a plugin
        changes prompts or requests, and does not say when it will not."""
        self._store = store
        self._make_context = make_context
        self._strict = strict
        self._section = store.add(HOST_NAME, HostSettings)
        for key in ("disabled", "order"):
            self._section.offer(key, sorted(self.sources))
        self._applied: HostSettings | None = None
        self._started = False
        self._closing: set[asyncio.Task[Any]] = set()

    @property
    def settings(self) -> HostSettings:
        value: HostSettings = self._section.value
        return value

    def names(self, hook: str) -> list[str]:
        """The plugins that implement a hook, in the order in which they are asked."""
        return [impl.plugin for impl in self.manager.chain(hook)]

    def sync(self) -> None:
        """Load, stop and reorder plugins as the settings now say."""
        if self.settings == self._applied:
            return
        self._applied = self.settings
        disabled = self._known(self.settings.disabled)
        for name in disabled:
            self.refused.pop(name, None)
        self._stop(disabled)
        self.manager.put_first(self._known(self.settings.order))
        fresh = sorted(self.sources.keys() - self.active.keys() - self.refused.keys() - {*disabled})
        self._load(fresh)
        transforming = {*self.names("system_prompt_assemble"), *self.names("agent_request")}
        asked = [impl.plugin for impl in self.manager.chain("may_transform") if not impl.is_wrapper]
        self.refusals_to_spare_a_step = len(asked) if transforming <= {*asked} else math.inf
        self.revision += 1
        if self._started:
            self.manager.call_only(fresh, "plugin_start")

    def start(self) -> None:
        self._started = True
        self.manager.hook.plugin_start()

    async def close(self) -> None:
        self._stop(list(self.active))
        self._started = False
        await asyncio.gather(*self._closing, return_exceptions=True)

    def status(self) -> dict[str, Any]:
        """Every plugin's status. A key that is taken already becomes `<plugin>.<key>`."""
        merged: dict[str, Any] = {}
        for name in dict.fromkeys(self.names("plugin_status")):
            for part in self.manager.call_only([name], "plugin_status"):
                if self.active[name].guard.call("its status", json.dumps, part):
                    merged |= {f"{name}.{key}" if key in merged else key: part[key] for key in part}
        return merged

    def _known(self, names: tuple[str, ...]) -> list[str]:
        by_folded = {fold(name): name for name in self.sources}
        return [by_folded[fold(name)] for name in names if fold(name) in by_folded]

    def _load(self, names: list[str]) -> None:
        built = {}
        for name in names:
            with self._loading(name):
                built[name] = self._build(name)
        # Hookspecs go in first, so that a wrong hookimpl of one is blamed on its own plugin.
        for name in sorted(built, key=lambda name: not hasattr(built[name][0], "add_hookspecs")):
            with self._loading(name):
                self.manager.add(*built[name])
        for name in built.keys() & self.active.keys():
            with self._loading(name):
                self.manager.check(name)

    def _build(self, name: str) -> tuple[object, PluginContext[Any]]:
        source = load(self.sources[name])
        declared = getattr(source, "Settings", None)
        context = self._make_context(name, self._store.add(name, declared) if declared else None)
        if isinstance(source, type):
            source = source(context) if inspect.signature(source).parameters else source()
        return source, context

    @contextmanager
    def _loading(self, name: str) -> Iterator[None]:
        try:
            yield
        except FAULTS as error:
            if self._strict:
                raise
            self.manager.remove(name)
            self._store.sections.pop(name, None)
            explained = isinstance(error, PluginRefused)
            cause = self.refused[name] = str(error) if explained else repr(error)
            log.error("plugin %s was not loaded: %s", name, cause, exc_info=not explained)

    def _stop(self, names: list[str]) -> None:
        contexts = [self.active[name] for name in names if name in self.active]
        if self._started:
            self.manager.call_only(names, "plugin_stop")
        for context in contexts:
            self.manager.remove(context.name)
            for task in context.close():
                self._closing.add(task)
                task.add_done_callback(self._closing.discard)
