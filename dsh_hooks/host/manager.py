"""The one pluggy manager: plugins by name, in an order that does not depend on installation."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
lazy from difflib import get_close_matches

import pluggy

from dsh_hooks.hookspecs import HOOK_NAMES, PROJECT, Hooks
from dsh_hooks.host.context import PluginContext
from dsh_hooks.host.dispatch import Chain, GuardedImpl, Tracer
from dsh_hooks.host.loading import PluginRefused


class ChainCaller(pluggy.HookCaller):
    """Calls one of our own hooks. It keeps its chain, where pluggy's copies a list at each call."""

    def __init__(self, name: str, manager: PluginManager) -> None:
        super().__init__(name, manager._hookexec)
        self.chain: Chain | None = None
        self._manager = manager

    def __call__(self, **arguments: object) -> Any:
        if self.chain is None:
            self.chain = self._manager._chain(self.name, self.get_hookimpls())
        return self.chain.call(arguments)


class PluginManager(pluggy.PluginManager):
    """Refuses a plugin with the fix for it, and gives every hook call to `dispatch`."""

    def __init__(self, trace: Tracer | None) -> None:
        super().__init__(PROJECT)
        self._callers = [ChainCaller(name, self) for name in HOOK_NAMES]
        for caller in self._callers:
            setattr(self.hook, caller.name, caller)
        self.add_hookspecs(Hooks)
        self.contexts: dict[str, PluginContext[Any]] = {}
        """The context of each registered plugin, by its name."""
        self._trace = trace
        self._first: Sequence[str] = ()
        self._spec_sources: list[object] = []

    def add(self, plugin: object, context: PluginContext[Any]) -> None:
        """Register a plugin, with any hookspecs that it brings. Raises `PluginRefused`."""
        float(getattr(plugin, "priority", 0))
        self.register(plugin, context.name)
        self.contexts[context.name] = context
        self._forget_chains()
        for source in self.call_only([context.name], "add_hookspecs"):
            if source not in self._spec_sources:  # pluggy keeps those of a disabled plugin.
                self.add_hookspecs(source)
                self._spec_sources.append(source)

    def check(self, name: str) -> None:
        """Refuse a plugin that implements nothing, or a hook that nobody has declared."""
        callers = self.get_hookcallers(self.get_plugin(name)) or []
        if not callers:
            raise PluginRefused("it has no function marked with @hookimpl")
        for caller in callers:
            own = (impl for impl in caller.get_hookimpls() if impl.plugin_name == name)
            if not caller.has_spec() and not all(impl.optionalhook for impl in own):
                advice = _nearest(caller.name, self.hook_names())
                raise PluginRefused(f"there is no hook {caller.name}; {advice}")

    def remove(self, name: str) -> None:
        self.contexts.pop(name, None)
        self.unregister(name=name)
        self._forget_chains()

    def put_first(self, names: Sequence[str]) -> None:
        """Ask these plugins before all others, in this order."""
        self._first = names
        self._forget_chains()

    def _forget_chains(self) -> None:
        for caller in self._callers:
            caller.chain = None

    def hook_names(self) -> list[str]:
        return [name for name, caller in vars(self.hook).items() if caller.has_spec()]

    def chain(self, hook: str) -> Sequence[GuardedImpl]:
        """A hook's hookimpls, in the order in which they are asked."""
        return self._chain(hook, getattr(self.hook, hook).get_hookimpls()).impls

    def call_only(self, names: Iterable[str], hook: str) -> list[Any]:
        """Call a hook that has no arguments, on some of the plugins."""
        others = [self.get_plugin(name) for name in self.contexts.keys() - set(names)]
        answers: list[Any] = self.subset_hook_caller(hook, others)()
        return answers

    def _hookexec(
        self,
        hook_name: str,
        methods: Sequence[pluggy.HookImpl],
        kwargs: Mapping[str, object],
        firstresult: bool,
    ) -> Any:
        return self._chain(hook_name, methods).call(kwargs)

    def _chain(self, hook: str, impls: Sequence[pluggy.HookImpl]) -> Chain:
        guarded = [
            GuardedImpl(hook, impl, self.contexts[impl.plugin_name], self._trace)
            for impl in sorted(impls, key=self._position)
        ]
        spec = getattr(self.hook, hook).spec
        return Chain(hook, guarded, firstresult=bool(spec and spec.opts["firstresult"]))

    def _position(self, impl: pluggy.HookImpl) -> tuple[bool, int, int, float, str]:
        name, first = impl.plugin_name, self._first
        chosen = first.index(name) if name in first else len(first)
        priority = float(getattr(impl.plugin, "priority", 0))
        return not impl.wrapper, chosen, impl.trylast - impl.tryfirst, priority, name

    def _verify_hook(self, hook: pluggy.HookCaller, hookimpl: pluggy.HookImpl) -> None:
        """In place of pluggy's check, this allows `context` everywhere and names the fix."""
        function = hookimpl.function
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise PluginRefused(
                f"{hook.name} is `async def`; write a plain `def`, and return Defer(work) "
                "or call context.spawn(work) for what must be awaited"
            )
        if hookimpl.hookwrapper or hookimpl.wrapper != inspect.isgeneratorfunction(function):
            raise PluginRefused(f"to wrap {hook.name}, use @hookimpl(wrapper=True) and yield once")
        assert hook.spec is not None
        offered = [*hook.spec.argnames, "context"]
        for each in inspect.signature(function).parameters.values():
            by_position = each.name in offered and each.kind is each.POSITIONAL_OR_KEYWORD
            if each.default is each.empty and not by_position:
                advice = _nearest(each.name, offered)
                raise PluginRefused(f"{hook.name} has no argument {each}; {advice}")


def _nearest(name: str, known: Sequence[str]) -> str:
    close = get_close_matches(name, known, n=1)
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}"
