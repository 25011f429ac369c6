"""Finding plugins, by their entry points."""

from collections.abc import Mapping
from importlib import metadata
from typing import Any

from dsh_hooks.hookspecs import PROJECT
from dsh_hooks.settings.fields import fold

HOST_NAME = "dsh-hooks"
BUILT_IN = {
    name: metadata.EntryPoint(name, target, PROJECT)
    for name, target in {
        "provider-policy": "dsh_hooks.builtin.provider_policy",
        "classifier": "dsh_hooks.builtin.classifier",
        "token-budget": "dsh_hooks.builtin.token_budget:TokenBudget",
    }.items()
}


class PluginRefused(Exception):
    """A plugin is written in a way that cannot work. The message says how to mend it."""


def installed() -> dict[str, object]:
    """The installed plugins by name. Of two with one name, the second cannot be loaded."""
    found: dict[str, object] = {}
    for name, target in sorted(
        {(at.name, at.value) for at in metadata.entry_points(group=PROJECT)}
    ):
        if name in found:
            found[f"{name} ({target})"] = _name_taken(name, "another plugin")
        else:
            found[name] = metadata.EntryPoint(name, target, PROJECT)
    return found


def with_built_ins(sources: Mapping[str, object]) -> dict[str, object]:
    """The built-in plugins and these. None of these can take the place of a built-in one."""
    taken = {fold(name) for name in (HOST_NAME, *BUILT_IN)}
    merged: dict[str, object] = dict(BUILT_IN)
    for name, source in sources.items():
        if fold(name) in taken:
            merged[f"{name} (third-party)"] = _name_taken(name, "a part of dsh-hooks")
        else:
            merged[name] = source
    return merged


def load(source: object) -> Any:
    """The module, class or object behind a plugin's name."""
    if isinstance(source, PluginRefused):
        raise source
    return source.load() if isinstance(source, metadata.EntryPoint) else source


def _name_taken(name: str, by: str) -> PluginRefused:
    return PluginRefused(f"the name {name} belongs to {by}; give its entry point another name")
