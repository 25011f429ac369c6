"""The active plugins' hookimpls in their fixed order, called through pluggy."""

import functools
from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING, Any

import pluggy
from attrs import define, frozen

from dsh_hooks.hookspecs import HOOK_NAMES, PROJECT, Hooks, hookimpl
from dsh_hooks.host.guard import Guard
from dsh_hooks.host.loading import Implementation
from dsh_hooks.model.decisions import Defer, Rest
from dsh_hooks.model.values import Prompt, RequestConfig

if TYPE_CHECKING:
    from dsh_hooks.host.context import Context


@frozen
class Plugin:
    name: str
    priority: float
    implementations: tuple[Implementation, ...]
    context: "Context[Any]"
    guard: Guard

    def tell(self, hook: str) -> list[Any]:
        """Call this plugin alone, on a hook whose only argument is the context."""
        return [
            self.guard.call(hook, own.function, *[self.context for _ in own.arguments])
            for own in self.implementations
            if own.hook == hook
        ]


@define(eq=False, slots=False)
class Link:
    """One hookimpl. Each is registered alone, so that the order is ours and not pluggy's."""

    plugin: Plugin
    implementation: Implementation
    rest: pluggy.HookCaller | None = None


class _HarnessValues:
    """The innermost answers, which wrappers transform."""

    @hookimpl
    def system_prompt_assemble(self, prompt: Prompt) -> Prompt:
        return prompt

    @hookimpl
    def agent_request(self, config: RequestConfig) -> RequestConfig:
        return config


class Chain:
    def __init__(self, plugins: Sequence[Plugin], order: Sequence[str]) -> None:
        def position(link: Link) -> tuple[bool, int, int, float, str]:
            plugin, own = link.plugin, link.implementation
            chosen = order.index(plugin.name) if plugin.name in order else len(order)
            return not own.wrapper, chosen, own.group, plugin.priority, plugin.name

        links = [Link(plugin, own) for plugin in plugins for own in plugin.implementations]
        links.sort(key=position)
        self.links = {
            hook: [link for link in links if link.implementation.hook == hook]
            for hook in HOOK_NAMES
        }
        names = {hook: {link.plugin.name for link in self.links[hook]} for hook in HOOK_NAMES}
        transforming = names["system_prompt_assemble"] | names["agent_request"]
        self.always_transforms = not transforming <= names["may_transform"]
        self._deferred_by: Link | None = None
        self._manager = pluggy.PluginManager(PROJECT)
        self._manager.add_hookspecs(Hooks)
        self._manager.register(_HarnessValues())
        for link in reversed(links):  # pluggy calls the last registered first.
            setattr(link, link.implementation.hook, self._guarded(link))
            self._manager.register(link)
        self.hook = self._manager.hook

    def _guarded(self, link: Link) -> Callable[..., Any]:
        own, guard, context = link.implementation, link.plugin.guard, link.plugin.context
        hook, function = own.hook, own.function
        at = own.arguments.index("context") if "context" in own.arguments else None

        def with_context(given: tuple[Any, ...]) -> tuple[Any, ...]:
            return given if at is None else (*given[:at], context, *given[at + 1 :])

        def plain(*given: Any) -> Any:
            answer = guard.call(hook, function, *with_context(given))
            if type(answer) is Defer:
                self._deferred_by = link
            return answer

        def wrapper(*given: Any) -> Generator[None, Any, Any]:
            self._deferred_by = link  # Unless a hookimpl within defers.
            return (yield from guard.wrap(hook, function, *with_context(given)))

        guarded = functools.wraps(function, updated=())(wrapper if own.wrapper else plain)
        return hookimpl(wrapper=own.wrapper)(guarded)

    async def decide(
        self, caller: pluggy.HookCaller, arguments: dict[str, Any], last: Rest[Any]
    ) -> Any:
        """Ask a firstresult hook until the answer is final. If nobody answers, ask `last`."""
        answer = caller(**arguments)
        if answer is None:
            return await last()
        link = self._deferred_by
        if type(answer) is not Defer or link is None:
            return answer
        known: list[Any] = []

        async def rest() -> Any:
            if not known:
                known.append(await self.decide(self._after(link), arguments, last))
            return known[0]

        return await link.plugin.guard.finish(caller.name, answer.work, rest) or await rest()

    def _after(self, link: Link) -> pluggy.HookCaller:
        if link.rest is None:
            hook = link.implementation.hook
            asked = self.links[hook][: self.links[hook].index(link) + 1]
            link.rest = self._manager.subset_hook_caller(hook, asked)
        return link.rest
