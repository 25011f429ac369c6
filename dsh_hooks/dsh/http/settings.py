"""The routes from which the Settings page builds a card for each plugin."""

from typing import Any

from dsh_hooks.host.host import Host
from dsh_hooks.host.loading import BUILT_IN, HOST_NAME
from dsh_hooks.model.routes import Reply, Route
from dsh_hooks.model.secrets import redact
from dsh_hooks.settings.fields import Field, SettingsError, Text
from dsh_hooks.settings.store import PluginSettings


def _in_both_languages(text: Text) -> dict[str, str]:
    english, chinese = (text, text) if isinstance(text, str) else text
    return {"en": english, "zh": chinese}


def _describe(section: PluginSettings, field: Field) -> dict[str, Any]:
    return {
        "key": field.key,
        "kind": "words" if field.type in (tuple[str, ...], list[str]) else field.kind,
        "label": _in_both_languages(field.label),
        "help": _in_both_languages(field.help),
        "minimum": field.minimum,
        "maximum": field.maximum,
        "presets": field.presets,
        "choices": field.choices,
        "secret": field.secret,
        **section.describe(field),
    }


def _card(section: PluginSettings) -> dict[str, Any]:
    return {
        "name": section.name,
        "file": str(section.path),
        "problems": [redact(problem) for problem in section.problems],
        "fields": [_describe(section, field) for field in section.fields.values()],
    }


def _place(section: PluginSettings) -> tuple[bool, str, bool]:
    """Built-in plugins come last, and one that uses another's file comes after that one."""
    return section.name in BUILT_IN, section.path.name, section.name != section.path.stem


def _argument(body: dict[str, Any], key: str, kind: type, expected: str) -> Any:
    if not isinstance(body.get(key), kind):
        raise SettingsError({key: f"must be {expected}"})
    return body[key]


class SettingsRoutes:
    def __init__(self, host: Host) -> None:
        self._host = host

    def routes(self) -> list[Route]:
        return [
            Route("GET", "/api/dsh-hooks/settings", self._cards),
            Route("POST", "/api/dsh-hooks/settings/save", self._save),
            Route("POST", "/api/dsh-hooks/settings/reset", self._reset),
        ]

    async def _cards(self, _: object = None) -> Reply:
        self._host.refresh()
        registry, sections = self._host.plugins, self._host.settings.sections
        active = [section for name, section in sections.items() if name in registry.active]
        cards = [_card(section) for section in [*sorted(active, key=_place), sections[HOST_NAME]]]
        return Reply({"ok": True, "plugins": cards, "refused": registry.refused})

    async def _save(self, body: dict[str, Any]) -> Reply:
        plugin = _argument(body, "plugin", str, "a plugin's name")
        self._host.settings.save(plugin, _argument(body, "values", dict, "an object"))
        return await self._cards()

    async def _reset(self, body: dict[str, Any]) -> Reply:
        plugin = _argument(body, "plugin", str, "a plugin's name")
        key = _argument(body, "key", str, "a setting's name") if "key" in body else None
        self._host.settings.reset(plugin, key)
        return await self._cards()
