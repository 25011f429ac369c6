"""Declaring a setting, and reading a value as people type it."""

import json
import math
import re
import types
import typing
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, Literal, TypeVar

import attrs
import cattrs

from dsh_hooks.model.wire import camel_case, converter

T = TypeVar("T")
Text = str | tuple[str, str]
"""English, or English and Chinese."""

_METADATA = "dsh_hooks"
_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True}
_BOOLEANS |= {"false": False, "no": False, "off": False, "0": False}
_LARGEST_NUMBER = 2**53


class SettingsError(ValueError):
    """Values were refused, and nothing changed. `fields` says what is wrong with each key."""

    def __init__(self, fields: Mapping[str, str]) -> None:
        self.fields = dict(fields)
        self.messages = [f"{key}: {problem}" for key, problem in fields.items()]
        super().__init__("; ".join(self.messages))


def setting(
    default: T,
    label: Text,
    help: Text = "",
    *,
    minimum: float | None = None,
    maximum: float | None = None,
    clamp: bool = True,
    presets: Sequence[float] = (),
    secret: bool = False,
) -> T:
    """Declare a field of a plugin's `Settings` class.

    In a file, a number out of range is clamped, or takes the default if `clamp` is off.
    The settings page offers `presets`. A `secret` can be set, but is never shown.
    """
    options = {"label": label, "help": help, "minimum": minimum, "maximum": maximum}
    options |= {"clamp": clamp, "presets": tuple(presets), "secret": secret}  # type: ignore[dict-item]
    return attrs.field(default=default, metadata={_METADATA: options})


def fold(key: str) -> str:
    """A key without the letter case, spaces and separators that people vary."""
    return re.sub(r"[\s_-]", "", key).casefold()


class OutOfRange(ValueError):
    def __init__(self, message: str, nearest: float) -> None:
        super().__init__(message)
        self.nearest = nearest


@attrs.frozen
class Field:
    """One setting of one plugin."""

    name: str
    type: Any
    default: Any
    label: Text
    help: Text = ""
    minimum: float | None = None
    maximum: float | None = None
    clamp: bool = True
    presets: tuple[float, ...] = ()
    secret: bool = False

    @property
    def key(self) -> str:
        return camel_case(self.name)

    @property
    def choices(self) -> tuple[Any, ...]:
        return typing.get_args(self.type) if typing.get_origin(self.type) is Literal else ()

    @property
    def kind(self) -> str:
        simple = {bool: "boolean", int: "integer", float: "number", str: "text"}
        return "choice" if self.choices else simple.get(self.type, "json")

    @property
    def expected(self) -> str:
        """What a value must be, in words."""
        if self.choices:
            return "one of " + ", ".join(map(str, self.choices))
        if self.type not in (int, float):
            return {"boolean": "true or false", "text": "text"}.get(self.kind, "valid JSON")
        noun = "a whole number" if self.type is int else "a number"
        if self.minimum is not None and self.maximum is not None:
            return f"{noun} from {self.minimum} to {self.maximum}"
        if self.minimum is not None:
            return f"{noun} of at least {self.minimum}"
        return noun if self.maximum is None else f"{noun} of at most {self.maximum}"

    def read(self, given: object) -> Any:
        """The typed value. Raises `ValueError`, whose message never repeats what was given."""
        try:
            value = _read(given, self.type)
        except cattrs.BaseValidationError as error:
            raise ValueError("; ".join(_explain(error))) from None
        except _Misfit as error:
            raise ValueError(str(error)) from None
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
            raise ValueError(f"must be {self.expected}") from None
        if self.minimum is not None and value < self.minimum:
            raise OutOfRange(f"must be {self.expected}", self.minimum)
        if self.maximum is not None and value > self.maximum:
            raise OutOfRange(f"must be {self.expected}", self.maximum)
        return value


class _Misfit(ValueError):
    """A list or an object has the wrong shape."""


def _explain(error: BaseException) -> list[str]:
    if isinstance(error, BaseExceptionGroup):
        return [line for inner in error.exceptions for line in _explain(inner)]
    return [str(error)]


def _read(given: Any, wanted: Any) -> Any:
    origin, arguments = typing.get_origin(wanted), typing.get_args(wanted)
    if origin in (types.UnionType, typing.Union) and arguments[1:] == (type(None),):
        return None if given is None else _read(given, arguments[0])
    if wanted is bool:
        return _BOOLEANS[str(given).strip().casefold()]
    if wanted in (int, float):
        number = float(str(given))
        if not math.isfinite(number) or (wanted is int and not number.is_integer()):
            raise ValueError
        return wanted(max(-_LARGEST_NUMBER, min(number, _LARGEST_NUMBER)))
    if wanted is str:
        if isinstance(given, bool) or not isinstance(given, str | int):
            raise TypeError
        return str(given)
    if origin is Literal:
        return {fold(str(choice)): choice for choice in arguments}[fold(str(given))]
    if isinstance(given, str) and given.lstrip().startswith(("[", "{")):
        given = json.loads(given)
    if origin in (tuple, list):
        return origin(_read_item(item, arguments[0]) for item in _as_list(given))
    if attrs.has(wanted):
        return _read_object(given, wanted)
    return converter.structure(given, wanted)


def _as_list(given: object) -> Sequence[object]:
    if isinstance(given, str):
        return [item.strip() for item in given.split(",") if item.strip()]
    return given if isinstance(given, list | tuple) else [given]


def _read_item(given: object, wanted: Any) -> Any:
    try:
        return Field("item", wanted, None, "").read(given)
    except ValueError as error:
        raise _Misfit(f"an item {error}") from None


def _read_object(given: object, wanted: type) -> Any:
    known = {fold(field.name): field for field in fields_of(wanted)}
    keys = ", ".join(field.key for field in known.values())
    if not isinstance(given, dict) or not known.keys() >= {fold(key) for key in given}:
        raise _Misfit(f"must be an object with keys among {keys}")
    values = {}
    for key, value in given.items():
        field = known[fold(key)]
        try:
            values[field.name] = field.read(value)
        except ValueError as error:
            raise _Misfit(f"has a bad {field.key}, which {error}") from None
    for field in known.values():
        if field.default is attrs.NOTHING and field.name not in values:
            raise _Misfit(f"needs the key {field.key}")
    try:
        return wanted(**values)
    except (ValueError, TypeError) as error:
        raise _Misfit(f"is not valid: {error}") from None


def _holds_secret(kind: Any, outer: tuple[Any, ...] = ()) -> bool:
    """Whether a list or an object has a secret somewhere inside, which makes all of it one."""
    inner = typing.get_args(kind)
    if isinstance(kind, type) and attrs.has(kind) and kind not in outer:
        if any(field.metadata.get(_METADATA, {}).get("secret") for field in attrs.fields(kind)):
            return True
        inner = tuple(typing.get_type_hints(kind).values())
    return any(_holds_secret(each, (*outer, kind)) for each in inner)


@cache
def fields_of(cls: type) -> tuple[Field, ...]:
    hints = typing.get_type_hints(cls)
    return tuple(
        Field(
            field.name,
            hints[field.name],
            field.default.factory() if hasattr(field.default, "factory") else field.default,
            **field.metadata.get(_METADATA, {"label": camel_case(field.name)})
            | ({"secret": True} if _holds_secret(hints[field.name]) else {}),
        )
        for field in attrs.fields(cls)
    )
