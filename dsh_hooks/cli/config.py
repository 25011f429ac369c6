"""`dsh-hooks config`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
lazy from difflib import get_close_matches

import click

from dsh_hooks.cli.offline import offline_host
from dsh_hooks.host.loading import HOST_NAME
from dsh_hooks.model.text import printable
from dsh_hooks.settings.fields import Field, SettingsError, fold
from dsh_hooks.settings.store import PluginSettings, SettingsStore, read_file

Setting = tuple[PluginSettings, Field]
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.group("config", invoke_without_command=True)
@json_option
@click.pass_context
def command(context: click.Context, as_json: bool) -> None:
    """List, get, set and reset settings. A change applies at once, also to a running dsh.

    A setting's NAME is PLUGIN.KEY, such as reconnect.maxDelayMs, or the KEY alone if only one
    plugin has it. Its source is `default`, `patch` (our row in dsh's patch file) or `saved`.
    """
    if context.invoked_subcommand is None:
        context.invoke(list_settings, as_json=as_json)
    elif as_json:
        raise click.UsageError(f"put --json after {context.invoked_subcommand}")


@command.command("list")
@click.argument("plugin", required=False)
@json_option
def list_settings(plugin: str | None, as_json: bool) -> None:
    """Show each setting with its value and where that comes from."""
    with _settings() as store:
        sections = [store.section(plugin)] if plugin else list(store.sections.values())
        _require_readable(sections)
    if as_json:
        described = {
            section.name: {field.key: _describe(section, field) for field in _fields(section)}
            for section in sections
        }
        click.echo(json.dumps(described, indent=2))
        return
    for section in sections:
        click.echo(f"{click.style(printable(section.name), bold=True)}  {_path(section)}")
        for field in _fields(section):
            value, source = _one_line(section.shown(field)), section.sources[field.key]
            allowed = printable(_allowed(section, field))
            click.echo(f"  {field.key:24} {value:12} {source:8} {allowed}".rstrip())


@command.command("get")
@click.argument("name")
@json_option
def get_setting(name: str, as_json: bool) -> None:
    """Print one setting's value; with --json, also its source, default and range."""
    with _settings() as store:
        section, field = _find(store, name)
        _require_readable([section])
    value = section.shown(field)
    if as_json:
        click.echo(json.dumps(_describe(section, field), indent=2))
    else:
        plain = isinstance(value, str) and value.isprintable()
        click.echo(value if plain else _one_line(value))


# Unknown options pass, so that a value may start with a dash.
@command.command("set", context_settings={"ignore_unknown_options": True})
@click.argument("name")
@click.argument("value")
def set_setting(name: str, value: str) -> None:
    """Save a value. A list is JSON, or its items with commas between them."""
    with _settings() as store:
        section, field = _find(store, name)
        store.save(section.name, {field.key: value})
    _report(section, field)


@command.command("reset")
@click.argument("name")
def reset_settings(name: str) -> None:
    """Delete what you saved for one setting or, if NAME is a plugin, for all of its settings."""
    with _settings() as store:
        if fold(name) in map(fold, store.sections):
            section = store.section(name)
            fields = _fields(section)
            store.reset(name)
        else:
            section, field = _find(store, name)
            fields = [field]
            store.reset(section.name, field.key)
    for field in fields:
        _report(section, field)


@contextmanager
def _settings() -> Iterator[SettingsStore]:
    with offline_host() as host:
        try:
            yield host.settings
        except SettingsError as error:
            message = str(error)
            named = {fold(key.rpartition(".")[0] or key) for key in error.fields}
            if named & set(map(fold, host.plugins.settings.disabled)):
                message += f" (the plugin is named in {HOST_NAME}.disabled)"
            raise click.ClickException(printable(message, 2000)) from None


def _find(store: SettingsStore, name: str) -> Setting:
    plugin, _, key = name.rpartition(".")
    sections = list(store.sections.values())
    if plugin:
        # Plugins that share a file answer to each other's names, as they do in that file.
        path = store.section(plugin).path
        sections = [section for section in sections if section.path == path]
    found = [(each, each.fields[fold(key)]) for each in sections if fold(key) in each.fields]
    if len(found) == 1:
        return found[0]
    if found:
        raise SettingsError({name: f"is ambiguous; choose from {', '.join(map(_name, found))}"})
    known = {fold(field.name): (each, field) for each in sections for field in _fields(each)}
    close = get_close_matches(fold(key), known, n=1)
    advice = f"did you mean {_name(known[close[0]])}?" if close else "see dsh-hooks config list"
    raise SettingsError({name: f"is not a setting; {advice}"})


def _require_readable(sections: list[PluginSettings]) -> None:
    """Defaults printed in place of a broken file's values would pass for those values."""
    for section in sections:
        read_file(section.path)


def _fields(section: PluginSettings) -> list[Field]:
    return list(section.fields.values())


def _name(setting: Setting) -> str:
    section, field = setting
    return f"{section.name}.{field.key}"


def _path(section: PluginSettings) -> str:
    return printable(str(section.path))


def _allowed(section: PluginSettings, field: Field) -> str:
    if field.key in section.offered:
        return f"any of {', '.join(section.offered[field.key])}"
    bounded = field.minimum is not None or field.maximum is not None
    return field.expected if bounded or field.choices else ""


def _describe(section: PluginSettings, field: Field) -> dict[str, Any]:
    return section.describe(field) | {"file": str(section.path)}


def _one_line(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if text.isprintable() else json.dumps(value)


def _report(section: PluginSettings, field: Field) -> None:
    value, source = _one_line(section.shown(field)), section.sources[field.key]
    click.echo(f"{printable(_name((section, field)))} = {value} ({source})")
