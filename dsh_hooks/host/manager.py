"""Which plugins are active, in step with the host's own settings."""

import asyncio
import inspect
import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from attrs import frozen

from dsh_hooks.host.context import Context
from dsh_hooks.host.dispatch import Chain, Plugin
from dsh_hooks.host.guard import FAULTS, Asked, Guard, running_plugin
from dsh_hooks.host.loading import BUILT_IN, PluginRefused, implementations, load
from dsh_hooks.settings.fields import fold, setting

if TYPE_CHECKING:
    from dsh_hooks.host.host import Host

HOST_NAME = "dsh-hooks"
log = logging.getLogger("dsh_hooks")


@frozen
class HostSettings:
    disabled: tuple[str, ...] = setting(
        (),
        ("Disabled plugins", "停用的插件"),
        ("Names of plugins that are not loaded.", "不加载的插件名称。"),
    )
    order: tuple[str, ...] = setting(
        (),
        ("Plugin order", "插件顺序"),
        ("These run first, in this order.", "这些插件按此顺序最先运行。"),
    )
    first_data_timeout_ms: int = setting(
        1_800_000,
        ("Wait for the first data", "等待首个数据的时限"),
        (
            "A stream with only keep-alives is retried after this, then given twice as long. "
            "0 waits for ever.",
            "只有保活信号的流超过此时限后重试，下次时限加倍。0 表示一直等待。",
        ),
        minimum=0,
        maximum=86_400_000,
    )


class Registry:
    def __init__(
        self,
        host: "Host",
        sources: Mapping[str, object],
        faults: list[BaseException] | None,
        trace: list[Asked] | None,
    ) -> None:
        self.sources: dict[str, object] = {**dict.fromkeys(BUILT_IN), **sources}
        self.active: dict[str, Plugin] = {}
        self.refused: dict[str, str] = {}
        self.chain = Chain((), ())
        self._host = host
        self._faults = faults
        self._trace = trace
        self._section = host.settings.add(HOST_NAME, HostSettings)
        self._applied: HostSettings | None = None
        self._started = False
        self._closing: set[asyncio.Task[Any]] = set()

    @property
    def settings(self) -> HostSettings:
        value: HostSettings = self._section.value
        return value

    def sync(self) -> None:
        """Load, stop and reorder plugins as the settings now say."""
        if self.settings == self._applied:
            return
        self._applied = self.settings
        disabled = self._known(self.settings.disabled, "disabled")
        for name in disabled:
            self.refused.pop(name, None)
            self._stop(name)
        fresh = sorted(self.sources.keys() - self.active.keys() - self.refused.keys() - {*disabled})
        loaded = [plugin for name in fresh if (plugin := self._load(name))]
        self.chain = Chain(list(self.active.values()), self._known(self.settings.order, "order"))
        if self._started:
            for plugin in loaded:
                plugin.tell("plugin_start")

    def start(self) -> None:
        self._started = True
        for plugin in list(self.active.values()):
            plugin.tell("plugin_start")

    async def close(self) -> None:
        self.chain = Chain((), ())
        for name in list(self.active):
            self._stop(name)
        self._started = False
        await self._host.activity.drain()
        await asyncio.gather(*self._closing, return_exceptions=True)

    def _known(self, names: tuple[str, ...], key: str) -> list[str]:
        by_folded = {fold(name): name for name in self.sources}
        for name in names:
            if fold(name) not in by_folded:
                log.warning("%s names %s, which is not an installed plugin", key, name)
        return [by_folded[fold(name)] for name in names if fold(name) in by_folded]

    def _load(self, name: str) -> Plugin | None:
        token = running_plugin.set(name)
        try:
            self.active[name] = self._build(name)
        except FAULTS as error:
            if self._faults is not None:
                raise
            self._host.settings.sections.pop(name, None)
            self.refused[name] = str(error) if isinstance(error, PluginRefused) else repr(error)
            log.error("plugin %s was not loaded: %s", name, self.refused[name])
        finally:
            running_plugin.reset(token)
        return self.active.get(name)

    def _build(self, name: str) -> Plugin:
        source = load(name, self.sources[name])
        declared = getattr(source, "Settings", None)
        section = self._host.settings.add(name, declared) if declared else None
        guard = Guard(name, self._faults, self._trace)
        context: Context[Any] = Context(self._host, guard, section)
        if isinstance(source, type):
            source = source(context) if inspect.signature(source).parameters else source()
        found = tuple(implementations(source))
        if not found:
            raise PluginRefused("it has no function marked with @hookimpl")
        return Plugin(name, float(getattr(source, "priority", 0)), found, context, guard)

    def _stop(self, name: str) -> None:
        plugin = self.active.pop(name, None)
        if plugin is None:
            return
        self._host.activity.end_waits(name)
        if self._started:
            plugin.tell("plugin_stop")
        for task in plugin.context.close():
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)
