"""The routes from which the Settings page builds a card for each plugin."""

import json
from contextlib import suppress
from typing import Any

from dsh_hooks.host.host import Host
from dsh_hooks.host.loading import BUILT_IN, HOST_NAME
from dsh_hooks.model.routes import Reply, Route
from dsh_hooks.model.secrets import redact
from dsh_hooks.model.text import chinese
from dsh_hooks.model.wire import converter
from dsh_hooks.settings.fields import Field, SettingsError
from dsh_hooks.settings.reading import with_known_spelling
from dsh_hooks.settings.store import PluginSettings


def _in_both_languages(text: str) -> dict[str, str]:
    return {"en": str(text), "zh": chinese(text)}


def _control(field: Field) -> dict[str, Any]:
    """What the page needs to draw a control for the field."""
    # A switch has no third position for "not set".
    choices = (True, False) if field.nullable and field.kind == "boolean" else field.choices
    return {
        "key": field.key,
        "kind": "choice" if choices else field.kind,
        "label": _in_both_languages(field.label),
        "help": _in_both_languages(field.help),
        "minimum": field.minimum,
        "maximum": field.maximum,
        "presets": field.presets,
        "choices": choices,
        "secret": field.secret,
        "nullable": field.nullable,
    }


def _column(field: Field) -> dict[str, Any]:
    default = None if field.required else converter.unstructure(field.default)
    nested = {"kind": "json"} if field.columns else {}
    return _control(field) | {"default": default} | nested


def _describe(section: PluginSettings, field: Field) -> dict[str, Any]:
    described = _control(field) | section.describe(field)
    if field.key in section.offered:
        described["choices"] = section.offered[field.key]
    if field.columns and not field.secret:
        described["columns"] = [_column(column) for column in field.columns]
        # One bad row spoils a file's whole list. Unless the editor has it, a save would lose it.
        if isinstance(rows := section.unusable.get(field.key), list):
            with suppress(TypeError, ValueError):
                spelled = [with_known_spelling(row, field.columns) for row in rows]
                json.dumps(spelled, allow_nan=False)
                described["unusableRows"] = spelled
    return described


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
        plugins, sections = self._host.plugins, self._host.settings.sections
        active = [section for name, section in sections.items() if name in plugins.active]
        ordered = [*sorted(active, key=_place), sections[HOST_NAME]]
        cards = {section.name: _card(section) for section in ordered}
        for name, problems in self._host.problems().items():
            without_settings: dict[str, Any] = {
                "name": name,
                "file": None,
                "problems": [],
                "fields": [],
            }
            cards.setdefault(name, without_settings)["problems"] += problems
        refused = {name: redact(cause) for name, cause in plugins.refused.items()}
        return Reply({"ok": True, "plugins": list(cards.values()), "refused": refused})

    async def _save(self, body: dict[str, Any]) -> Reply:
        plugin = _argument(body, "plugin", str, "a plugin's name")
        self._host.settings.save(plugin, _argument(body, "values", dict, "an object"))
        return await self._cards()

    async def _reset(self, body: dict[str, Any]) -> Reply:
        plugin = _argument(body, "plugin", str, "a plugin's name")
        key = _argument(body, "key", str, "a setting's name") if "key" in body else None
        self._host.settings.reset(plugin, key)
        return await self._cards()
