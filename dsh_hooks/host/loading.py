"""Finding plugins, and refusing those that cannot work, with the fix."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module, metadata
from typing import Any

from attrs import frozen

from dsh_hooks.hookspecs import HOOK_NAMES, PROJECT, Hooks

BUILT_IN = {
    "provider-policy": "dsh_hooks.builtin.provider_policy",
    "classifier": "dsh_hooks.builtin.classifier",
}


class PluginRefused(Exception):
    """A plugin is written in a way that cannot work."""


@frozen
class Implementation:
    """One hookimpl of one plugin."""

    hook: str
    function: Callable[..., Any]
    arguments: tuple[str, ...]
    wrapper: bool
    group: int
    """-1 for `tryfirst`, 0 for plain and 1 for `trylast`."""


def installed() -> dict[str, metadata.EntryPoint]:
    points = sorted(metadata.entry_points(group=PROJECT), key=lambda at: (at.name, at.value))
    return {point.name: point for point in points}


def load(name: str, source: object) -> Any:
    if isinstance(source, metadata.EntryPoint):
        return source.load()
    return import_module(BUILT_IN[name]) if source is None else source


def implementations(plugin: object) -> Iterator[Implementation]:
    for attribute in dir(plugin):
        declared = inspect.getattr_static(plugin, attribute, None)
        declared = getattr(declared, "__func__", declared)
        options = inspect.isfunction(declared) and getattr(declared, f"{PROJECT}_impl", None)
        if not options:
            continue
        hook = options["specname"] or attribute
        if hook in HOOK_NAMES:
            yield _checked(hook, getattr(plugin, attribute), options)
        elif not options["optionalhook"]:
            raise PluginRefused(f"there is no hook {hook}; {_nearest(hook, HOOK_NAMES)}")


def _checked(hook: str, function: Callable[..., Any], options: Mapping[str, Any]) -> Implementation:
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise PluginRefused(
            f"{hook} is `async def`; write a plain `def`, and return Defer(work) "
            "or call context.spawn(work) for what must be awaited"
        )
    if options["hookwrapper"] or options["wrapper"] != inspect.isgeneratorfunction(function):
        raise PluginRefused(f"to wrap {hook}, use @hookimpl(wrapper=True) and yield once")
    offered = tuple(inspect.signature(getattr(Hooks, hook)).parameters)[1:]
    parameters = inspect.signature(function).parameters.values()
    required = [each for each in parameters if each.default is each.empty]
    for each in required:
        if each.name not in offered or each.kind is not each.POSITIONAL_OR_KEYWORD:
            raise PluginRefused(f"{hook} has no argument {each}; {_nearest(each.name, offered)}")
    arguments = tuple(each.name for each in required)
    group = int(options["trylast"]) - int(options["tryfirst"])
    return Implementation(hook, function, arguments, options["wrapper"], group)


def _nearest(name: str, known: tuple[str, ...]) -> str:
    from difflib import get_close_matches

    close = get_close_matches(name, known, n=1)
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}"
