"""Each plugin's settings: defaults, then our row in dsh's patch file, then what the user saved."""

import json
import logging
import os
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import attrs
lazy from filelock import FileLock

from dsh_hooks.model.secrets import MASK, redact
from dsh_hooks.model.text import bilingual, printable
from dsh_hooks.model.wire import camel_case, converter
from dsh_hooks.settings.fields import Field, SettingsError, about, fields_of, fold, listed
from dsh_hooks.settings.files import write_private
from dsh_hooks.settings.reading import (
    OutOfRange,
    Refused,
    contradicts,
    parse_json,
    read,
    validator_reason,
)

MAX_FILE_BYTES = 1024 * 1024
LOCK_TIMEOUT = 5
ROW = bilingual("the dsh-hooks row of dsh's patch file", "dsh 补丁文件中的 dsh-hooks 行")
log = logging.getLogger("dsh_hooks")


def read_file(path: Path) -> dict[str, Any]:
    """What the user saved. Raises `SettingsError` if the file is there but cannot be used."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            words = "is larger than {limit} bytes", "大于 {limit} 字节"
            raise Refused(bilingual(*words, limit=MAX_FILE_BYTES))
        content = path.read_bytes()
        saved = parse_json(content) if content.removeprefix(BOM_UTF8).strip() else {}
        if not isinstance(saved, dict):
            raise Refused(bilingual("must hold a JSON object", "的内容必须是 JSON 对象"))
        return saved
    except FileNotFoundError:
        return {}
    except OSError as error:
        cause = str(error)
    except Refused as error:
        cause = bilingual("it {reason}", "文件{reason}", reason=error.reason)
    words = "cannot be read ({cause}); mend or delete it", "无法读取（{cause}），请修正或删除它"
    raise SettingsError({str(path): bilingual(*words, cause=cause)})


def _no_such_setting(plugin: str) -> str:
    return bilingual("is not a setting of {plugin}", "不是 {plugin} 的设置项", plugin=plugin)


class PluginSettings:
    """The settings of one plugin."""

    def __init__(self, name: str, cls: type, path: Path, row: object) -> None:
        self.name = name
        self.cls = cls
        self.path = path
        self.fields = {fold(field.name): field for field in fields_of(cls)}
        self.value: Any = cls()
        self.sources: dict[str, str] = {}
        """By key, where each value comes from: `default`, `patch` or `saved`."""
        self.problems: list[str] = []
        self.unusable: dict[str, object] = {}
        """By key, the values in a file that could not be read."""
        self.offered: dict[str, tuple[str, ...]] = {}
        self._row = row
        self._saved: dict[str, Any] = {}
        self._stamp: object = attrs.NOTHING

    def offer(self, key: str, names: Iterable[str]) -> None:
        """Say which names a list may hold. No other can be saved, and one in a file is reported."""
        self.offered[key] = tuple(names)
        self._stamp = attrs.NOTHING
        self.refresh()

    def refresh(self) -> bool:
        """Read the file again if it has changed, and say whether it had."""
        try:
            stat = self.path.stat()
            stamp: object = (stat.st_mtime_ns, stat.st_size, stat.st_ino)
        except OSError:
            stamp = None
        if stamp == self._stamp:
            return False
        self._stamp = stamp
        reported, self.problems = self.problems, []
        try:
            self._saved = read_file(self.path)
        except SettingsError as error:
            # A half-saved edit must not undo the settings that were in force.
            self.problems += error.messages
        self._load()
        for problem in self.problems:
            if problem not in reported:
                log.warning("%s", problem)
        return True

    def _load(self) -> None:
        """Lay the row and the file over the defaults. A bad value is reported, and not used."""
        self.sources = {field.key: "default" for field in self.fields.values()}
        self.unusable = {}
        places = {"patch": ROW, "saved": str(self.path)}
        values: dict[str, Any] = {}
        faults: list[tuple[str, Field, str]] = []
        for source, layer in (("patch", self._row), ("saved", self._saved)):
            for field, given in self._known_entries(layer, places[source]):
                self.sources[field.key] = source
                self.unusable.pop(field.key, None)
                try:
                    values[field.name] = read(field, given)
                except Refused as error:
                    faults.append((places[source], field, error.reason))
                    if isinstance(error, OutOfRange) and field.clamp:
                        values[field.name] = error.nearest
                    else:
                        values.pop(field.name, None)
                        self.sources[field.key], self.unusable[field.key] = "default", given
                else:
                    if unknown := self._not_offered(field, values[field.name]):
                        self.problems.append(about(places[source], about(field.key, unknown)))
        self.value, invalid = self._validated(self.cls(), values)
        for field, reason in invalid:
            faults.append((places[self.sources[field.key]], field, reason))
            self.sources[field.key] = "default"
        for place, field, reason in faults:
            words = "{key} {reason}; using {used}", "{key} {reason}；现使用 {used}"
            used = json.dumps(self.shown(field), ensure_ascii=False)
            problem = bilingual(*words, key=field.key, reason=reason, used=used)
            self.problems.append(about(place, problem))

    def _known_entries(self, layer: object, place: str) -> Iterator[tuple[Field, object]]:
        if not isinstance(layer, Mapping):
            words = "{name} must be a mapping of settings", "{name} 必须是由设置项组成的映射"
            self.problems.append(about(place, bilingual(*words, name=self.name)))
            return
        seen: dict[str, object] = {}
        for key, given in layer.items():
            if field := self.fields.get(fold(str(key))):
                if contradicts(seen, field.name, given):
                    words = (
                        "{key} is given twice; using the first",
                        "{key} 出现了两次；现使用第一个",
                    )
                    self.problems.append(about(place, bilingual(*words, key=field.key)))
                else:
                    yield field, given

    def _not_offered(self, field: Field, value: Any) -> str | None:
        if field.key not in self.offered:
            return None
        names = self.offered[field.key]
        known = set(map(fold, names))
        if unknown := [f"“{name}”" for name in value if fold(name) not in known]:
            words = "there is no {unknown}; choose from {names}", "没有{unknown}；可选：{names}"
            shown = printable(redact(listed(unknown)), 200)
            return bilingual(*words, unknown=shown, names=listed(names))
        return None

    def _validated(self, base: Any, values: dict[str, Any]) -> tuple[Any, list[tuple[Field, str]]]:
        """`base` with those values that the class's own validators pass, and why others fail."""
        # Together first: a validator may compare two values, of which neither passes alone.
        with suppress(ValueError, TypeError):
            return attrs.evolve(base, **values), []
        invalid = []
        for name, value in values.items():
            try:
                base = attrs.evolve(base, **{name: value})
            except (ValueError, TypeError) as error:
                field = self.fields[fold(name)]
                invalid.append((field, validator_reason(error, field)))
        return base, invalid

    def check(self, given: Mapping[str, object]) -> dict[str, Any]:
        """Those of the values that are this plugin's, as JSON. Raises `SettingsError`."""
        values, errors = {}, {}
        for key in given:
            if field := self.fields.get(fold(key)):
                try:
                    values[field.name] = read(field, given[key])
                except Refused as error:
                    errors[field.key] = error.reason
                else:
                    if unknown := self._not_offered(field, values[field.name]):
                        errors[field.key] = unknown
        changed, invalid = self._validated(self.value, values)
        if errors := errors | {field.key: reason for field, reason in invalid}:
            raise SettingsError(errors)
        return {camel_case(name): converter.unstructure(getattr(changed, name)) for name in values}

    def shown(self, field: Field) -> Any:
        """A value as JSON, fit for display."""
        value = getattr(self.value, field.name)
        return MASK if field.secret and value else converter.unstructure(value)

    def describe(self, field: Field) -> dict[str, Any]:
        """A value as JSON, with where it comes from and what else it may be."""
        return {
            "value": self.shown(field),
            "source": self.sources[field.key],
            "default": None if field.secret else converter.unstructure(field.default),
            "expected": field.expected,
        }


class SettingsStore:
    """All plugins' settings. Plugins may share a file, as long as their keys differ.

    `on_saved` is called after each save or reset, when the new values are in force.
    """

    def __init__(
        self, home: Path, row: Mapping[str, Any], on_saved: Callable[[], object] | None = None
    ) -> None:
        self._on_saved = on_saved
        self.sections: dict[str, PluginSettings] = {}
        self._home = home
        self._row = {fold(name): values for name, values in row.items()}

    def add(self, name: str, cls: type) -> PluginSettings:
        elsewhere = os.environ.get(getattr(cls, "file_variable", ""), "").strip()
        path = Path(elsewhere or self._home / getattr(cls, "file", f"{name}.json")).expanduser()
        section = PluginSettings(name, cls, path, self._row.get(fold(name)) or {})
        section.refresh()
        self.sections[name] = section
        return section

    def refresh(self) -> None:
        for section in self.sections.values():
            section.refresh()

    def section(self, name: str) -> PluginSettings:
        for section in self.sections.values():
            if fold(section.name) == fold(name):
                return section
        words = "has no settings; choose from {names}", "没有设置项；可选：{names}"
        raise SettingsError({name: bilingual(*words, names=listed(self.sections))})

    def values(self, name: str) -> dict[str, Any]:
        """The settings of every plugin that shares this plugin's file, as JSON."""
        return {field.key: section.shown(field) for section, field in self._in_file(name).values()}

    def save(self, name: str, values: Mapping[str, object]) -> None:
        """Check all the values, then save all or none. Raises `SettingsError`."""
        self.refresh()
        known = self._in_file(name)
        errors = {key: _no_such_setting(name) for key in values if fold(key) not in known}
        checked: dict[str, Any] = {}
        for section in dict.fromkeys(section for section, _ in known.values()):
            try:
                checked |= section.check(values)
            except SettingsError as error:
                errors |= error.fields
        if errors:
            raise SettingsError(errors)
        with self._editing(name) as saved:
            for key, value in checked.items():
                for spelling in [other for other in saved if fold(other) == fold(key)]:
                    if spelling != key:
                        del saved[spelling]
                saved[key] = value

    def reset(self, name: str, key: str | None = None) -> None:
        """Delete what the user saved for one key, or for the whole plugin."""
        doomed = set(self.section(name).fields)
        if key is not None:
            if fold(key) not in self._in_file(name):
                raise SettingsError({key: _no_such_setting(name)})
            doomed = {fold(key)}
        with self._editing(name) as saved:
            for spelling in [other for other in saved if fold(other) in doomed]:
                del saved[spelling]

    def _in_file(self, name: str) -> dict[str, tuple[PluginSettings, Field]]:
        path = self.section(name).path
        return {
            folded: (section, field)
            for section in self.sections.values()
            if section.path == path
            for folded, field in section.fields.items()
        }

    @contextmanager
    def _editing(self, name: str) -> Iterator[dict[str, Any]]:
        path = self.section(name).path
        try:
            self._home.mkdir(parents=True, exist_ok=True)
            with FileLock(self._home / ".dsh-hooks-settings.lock", timeout=LOCK_TIMEOUT):
                saved = read_file(path)
                yield saved
                if saved:
                    text = json.dumps(saved, indent=2, ensure_ascii=False) + "\n"
                    write_private(path, text.encode(errors="backslashreplace"))
                else:
                    path.unlink(missing_ok=True)
        except OSError as error:
            problem = bilingual("cannot be written ({error})", "无法写入（{error}）", error=error)
            raise SettingsError({str(path): problem}) from None
        self.refresh()
        if self._on_saved is not None:
            self._on_saved()
