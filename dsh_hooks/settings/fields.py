"""Declaring a setting, and describing it to the page and the command line."""

import re
import types
import typing
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, Literal

import attrs

from dsh_hooks.model.text import bilingual, chinese
from dsh_hooks.model.wire import camel_case

Text = str | tuple[str, str]
"""English, or English and Chinese."""

_METADATA = "dsh_hooks"
_SCALAR_KINDS = {bool: "boolean", int: "integer", float: "number", str: "text"}
_NOUNS = {
    "boolean": bilingual("true or false", "“true”或“false”"),
    "integer": bilingual("a whole number", "整数"),
    "number": bilingual("a number", "数字"),
    "text": bilingual("text", "文本"),
    "words": bilingual("a list", "列表"),
    "rows": bilingual("a list", "列表"),
    "json": bilingual("JSON of the right shape", "结构正确的 JSON"),
}


def joined(texts: Iterable[str], en: str = "; ", zh: str = "；") -> str:
    """Texts in one line, with each language's own separator."""
    texts = list(texts)
    return bilingual(en.join(texts), zh.join(map(chinese, texts)))


def listed(names: Iterable[object]) -> str:
    return joined(map(str, names), ", ", "、")


def about(subject: str, problem: str) -> str:
    return bilingual(
        "{subject}: {problem}", "{subject}：{problem}", subject=subject, problem=problem
    )


class SettingsError(ValueError):
    """Values were refused, and nothing changed. `fields` says what is wrong with each key."""

    def __init__(self, fields: Mapping[str, str]) -> None:
        self.fields = dict(fields)
        self.messages = [about(key, problem) for key, problem in fields.items()]
        super().__init__("; ".join(self.messages))


def setting[T](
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
    """Declare a field of a plugin's `Settings` class, or of a class that one of its lists holds.

    In a file, a number out of range is clamped, or takes the default if `clamp` is off.
    The settings page offers `presets`. A `secret` can be set, but is never shown.
    """
    options = {
        "label": _as_bilingual(label),
        "help": _as_bilingual(help),
        "minimum": minimum,
        "maximum": maximum,
        "clamp": clamp,
        "presets": tuple(presets),
        "secret": secret,
    }
    return attrs.field(default=default, metadata={_METADATA: options})


def _as_bilingual(text: Text) -> str:
    return text if isinstance(text, str) else bilingual(*text)


def fold(key: str) -> str:
    """A key without the letter case, spaces and separators that people vary."""
    return re.sub(r"[\s_-]", "", key).casefold()


def is_literal(hint: Any) -> bool:
    origin: object = typing.get_origin(hint)
    return origin is Literal


def item_type(hint: Any) -> Any:
    """The `X` of a type such as `list[X]` or `tuple[X, ...]`, and `None` for any other type."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    is_list = origin in (list, tuple, frozenset, Sequence) and arguments[1:] in ((), (...,))
    return arguments[0] if is_list and arguments else None


@attrs.frozen
class Field:
    """One setting of one plugin, or one column of a setting that is a list of objects."""

    name: str
    type: Any
    default: Any = None
    label: str = ""
    help: str = ""
    minimum: float | None = None
    maximum: float | None = None
    clamp: bool = True
    presets: tuple[float, ...] = ()
    secret: bool = False

    @property
    def key(self) -> str:
        return camel_case(self.name)

    @property
    def required(self) -> bool:
        return self.default is attrs.NOTHING

    @property
    def nullable(self) -> bool:
        is_union = isinstance(self.type, types.UnionType)
        return is_union and typing.get_args(self.type)[1:] == (types.NoneType,)

    @property
    def value_type(self) -> Any:
        """The type, less its `| None`."""
        return typing.get_args(self.type)[0] if self.nullable else self.type

    @property
    def choices(self) -> tuple[Any, ...]:
        return typing.get_args(self.value_type) if is_literal(self.value_type) else ()

    @property
    def columns(self) -> tuple[Field, ...]:
        """The fields of each item, if this is a list of objects."""
        item = item_type(self.value_type)
        return fields_of(item) if isinstance(item, type) and attrs.has(item) else ()

    @property
    def kind(self) -> str:
        """`boolean`, `integer`, `number`, `text`, `choice`, `words`, `rows` or `json`."""
        if self.choices:
            return "choice"
        if self.columns:
            return "rows"
        if item_type(self.value_type) is str:
            return "words"
        return _SCALAR_KINDS.get(self.value_type, "json")

    @property
    def expected(self) -> str:
        """What a value must be, in words."""
        if self.choices:
            return bilingual("one of {names}", "以下之一：{names}", names=listed(self.choices))
        if attrs.has(self.value_type):
            keys = listed(field.key for field in fields_of(self.value_type))
            return bilingual(
                "an object with keys among {keys}", "对象，可用的键：{keys}", keys=keys
            )
        match self.minimum, self.maximum:
            case None, None:
                return _NOUNS[self.kind]
            case _, None:
                words = "{noun} of at least {low}", "不小于 {low} 的{noun}"
            case None, _:
                words = "{noun} of at most {high}", "不大于 {high} 的{noun}"
            case _:
                words = "{noun} from {low} to {high}", "介于 {low} 和 {high} 之间的{noun}"
        return bilingual(*words, noun=_NOUNS[self.kind], low=self.minimum, high=self.maximum)


def _spelled_out(hint: Any, bound: Mapping[Any, Any], outer: tuple[Any, ...] = ()) -> Any:
    """A type with each name from a `type` statement replaced by what it stands for."""
    if isinstance(hint, typing.TypeVar):
        return bound.get(hint, hint)
    origin: Any = typing.get_origin(hint) or hint
    given = typing.get_args(hint)
    arguments = tuple(_spelled_out(each, bound, outer) for each in given)
    if isinstance(origin, typing.TypeAliasType) and origin not in outer:
        bound = dict(zip(origin.__type_params__, arguments, strict=False))
        return _spelled_out(origin.__value__, bound, (*outer, origin))
    return hint if arguments == given else origin[arguments]


def _hints(cls: type) -> dict[str, Any]:
    return {name: _spelled_out(hint, {}) for name, hint in typing.get_type_hints(cls).items()}


def _holds_secret(kind: Any, outer: tuple[Any, ...] = ()) -> bool:
    """Whether a list or an object has a secret somewhere inside, which makes all of it one."""
    inner = typing.get_args(kind)
    if isinstance(kind, type) and attrs.has(kind) and kind not in outer:
        if any(field.metadata.get(_METADATA, {}).get("secret") for field in attrs.fields(kind)):
            return True
        inner = tuple(_hints(kind).values())
    return any(_holds_secret(each, (*outer, kind)) for each in inner)


@cache
def fields_of(cls: type) -> tuple[Field, ...]:
    hints = _hints(cls)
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
