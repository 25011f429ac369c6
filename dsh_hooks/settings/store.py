"""Each plugin's settings: defaults, then our row in dsh's patch file, then what the user saved."""

import json
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import attrs

from dsh_hooks.model.secrets import MASK
from dsh_hooks.model.wire import converter
from dsh_hooks.settings.fields import Field, OutOfRange, SettingsError, fields_of, fold
from dsh_hooks.settings.files import write_private

MAX_FILE_BYTES = 1024 * 1024
LOCK_TIMEOUT = 5
ROW = "the dsh-hooks row of dsh's patch file"
log = logging.getLogger("dsh_hooks")


def _contradicts(seen: dict[str, Any], key: str, value: object) -> bool:
    first = seen.setdefault(key, value)
    return first is not value and first != value  # NaN differs from itself.


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    seen: dict[str, Any] = {}
    for key, value in pairs:
        if _contradicts(seen, key, value):
            raise ValueError(f"the key {key} has two different values")
    return seen


def read_file(path: Path) -> dict[str, Any]:
    """What the user saved. Raises `SettingsError` if the file is there but cannot be used."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES} bytes")
        content = path.read_bytes()
        saved = json.loads(content, object_pairs_hook=_without_conflicts) if content.strip() else {}
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, RecursionError) as error:
        raise SettingsError({str(path): f"cannot be read ({error}); mend or delete it"}) from None
    if not isinstance(saved, dict):
        raise SettingsError({str(path): "must hold a JSON object; mend or delete it"})
    return saved


class PluginSettings:
    """The settings of one plugin."""

    def __init__(self, name: str, cls: type, path: Path, row: object) -> None:
        self.name = name
        self.cls = cls
        self.path = path
        self.fields = {fold(field.name): field for field in fields_of(cls)}
        self.value: Any = cls()
        self.sources: dict[str, str] = {}
        self.problems: list[str] = []
        self._row = row
        self._saved: dict[str, Any] = {}
        self._stamp: object = attrs.NOTHING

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
            self.problems.append(str(error))
        self.value = self.cls()
        self.sources = {field.key: "default" for field in self.fields.values()}
        self._overlay(self._row, "patch", ROW)
        self._overlay(self._saved, "saved", str(self.path))
        for problem in self.problems:
            if problem not in reported:
                log.warning("%s", problem)
        return True

    def _overlay(self, layer: object, source: str, place: str) -> None:
        if not isinstance(layer, Mapping):
            self.problems.append(f"{place}: {self.name} must be a mapping of settings")
            return
        seen: dict[str, object] = {}
        for key, given in layer.items():
            field = self.fields.get(fold(str(key)))
            if field is None:
                continue
            if _contradicts(seen, field.name, given):
                self.problems.append(f"{place}: {field.key} is given twice; using the first")
                continue
            try:
                self.value = self.changed(field, given)
            except ValueError as error:
                clamped = isinstance(error, OutOfRange) and field.clamp
                value = (
                    error.nearest if isinstance(error, OutOfRange) and clamped else field.default
                )
                self.value = attrs.evolve(self.value, **{field.name: value})
                used = json.dumps(self.shown(field))
                self.problems.append(f"{place}: {field.key} {error}; using {used}")
                self.sources[field.key] = source if clamped else "default"
            else:
                self.sources[field.key] = source

    def changed(self, field: Field, given: object) -> Any:
        """The settings with one value replaced, after the class's own validators."""
        value = field.read(given)
        try:
            return attrs.evolve(self.value, **{field.name: value})
        except (ValueError, TypeError) as error:
            # A validator's message may quote the value, so a secret's help is given instead.
            help = field.help if isinstance(field.help, str) else field.help[0]
            reason = help if field.secret or not error.args else error.args[0]
            raise ValueError(f"is not valid: {reason}" if reason else "is not valid") from None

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
    """All plugins' settings. Plugins may share a file, as long as their keys differ."""

    def __init__(self, home: Path, row: Mapping[str, Any]) -> None:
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
        raise SettingsError({name: f"has no settings; choose from {', '.join(self.sections)}"})

    def values(self, name: str) -> dict[str, Any]:
        """The settings of every plugin that shares this plugin's file, as JSON."""
        return {field.key: section.shown(field) for section, field in self._in_file(name).values()}

    def save(self, name: str, values: Mapping[str, object]) -> None:
        """Check all the values, then save all or none. Raises `SettingsError`."""
        known = self._in_file(name)
        checked, errors = {}, {}
        for key, given in values.items():
            if fold(key) not in known:
                errors[key] = f"is not a setting of {name}"
                continue
            section, field = known[fold(key)]
            try:
                value = getattr(section.changed(field, given), field.name)
                checked[field.key] = converter.unstructure(value)
            except ValueError as error:
                errors[field.key] = str(error)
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
                raise SettingsError({key: f"is not a setting of {name}"})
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
        from filelock import FileLock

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
            raise SettingsError({str(path): f"cannot be written ({error})"}) from None
        self.refresh()
