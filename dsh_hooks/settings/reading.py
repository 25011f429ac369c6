"""Reading a setting's value as people type it, and saying what is wrong with it.

cattrs walks the type and collects each error with its place. The hooks here only widen what it
accepts, such as "yes" for true, and `_explain` puts its errors into words.
"""

import json
import math
import re
import typing
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import attrs
from cattrs import ClassValidationError, Converter, IterableValidationError
from cattrs.cols import list_structure_factory
from cattrs.errors import ForbiddenExtraKeysError
from cattrs.gen import make_dict_structure_fn, override

from dsh_hooks.model.secrets import MASK, redact
from dsh_hooks.model.text import bilingual, chinese, printable
from dsh_hooks.settings.fields import (
    Field,
    about,
    fields_of,
    fold,
    is_literal,
    item_type,
    joined,
    listed,
)

Hook = Callable[[Any, Any], Any]

MOST_PROBLEMS_TOLD = 5
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True)
_BOOLEANS |= dict.fromkeys(("false", "no", "off", "0"), False)
_LARGEST_NUMBER = 2**53  # The page's JavaScript holds no larger whole number exactly.
_LIST_SEPARATORS = re.compile("[,，、\n]")

_converter = Converter(forbid_extra_keys=True)


class Refused(ValueError):
    """A value cannot be used. `reason` is in both languages, and never repeats a secret."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class OutOfRange(Refused):
    def __init__(self, field: Field, nearest: float) -> None:
        super().__init__(must_be(field.expected))
        self.nearest = nearest


def must_be(expected: str) -> str:
    return bilingual("must be {expected}", "必须是{expected}", expected=expected)


def read(field: Field, given: object) -> Any:
    """The value in the field's type. Raises `Refused`."""
    try:
        return _structure(field, given)
    except Refused:
        raise
    except Exception as error:  # A plugin's own type may raise anything.
        problems = islice(_explain(error, field, field.secret), MOST_PROBLEMS_TOLD)
        raise Refused(joined(problems)) from None


def validator_reason(error: BaseException, field: Field) -> str:
    """What a class's own validator said. That may quote the value, so a secret's help stands in."""
    said = error.args[0] if error.args and isinstance(error.args[0], str) else ""
    reason = field.help if field.secret else printable(redact(said))
    invalid = bilingual("is not valid", "无效")
    return about(invalid, reason) if reason else invalid


def parse_json(text: str | bytes, *, secret: bool = False) -> Any:
    """Raises `Refused`, with the position of the mistake."""
    try:
        return json.loads(text, object_pairs_hook=partial(_without_conflicts, secret=secret))
    except json.JSONDecodeError as error:
        words = (
            "is not valid JSON at line {line}, column {column}: {detail}",
            "不是有效的 JSON，错误在第 {line} 行第 {column} 列",
        )
        detail = error.msg.removesuffix(" at").removesuffix(" starting")
        reason = bilingual(*words, line=error.lineno, column=error.colno, detail=detail)
    except UnicodeError:
        reason = bilingual("is not UTF-8 or UTF-16 text", "不是 UTF-8 或 UTF-16 文本")
    except RecursionError:
        reason = bilingual("is nested too deeply", "嵌套层数过多")
    except Refused:
        raise
    except ValueError:
        reason = bilingual("holds a number that is too long", "含有过长的数字")
    raise Refused(reason)


def contradicts(seen: dict[str, Any], key: str, value: object) -> bool:
    """Remember a key's first value, and say whether this one differs from it."""
    first = seen.setdefault(key, value)
    return first is not value and first != value  # NaN differs from itself.


def _without_conflicts(pairs: list[tuple[str, Any]], secret: bool = False) -> dict[str, Any]:
    seen: dict[str, Any] = {}
    for key, value in pairs:
        if contradicts(seen, key, value):
            words = "gives the key {key} two different values", "给键 {key} 设了两个不同的值"
            raise Refused(bilingual(*words, key=_place(key, secret)))
    return seen


def _structure(field: Field, given: object) -> Any:
    if isinstance(given, str):
        if field.secret and (given.isspace() or given == MASK):
            words = "is blank, or only the mask of a secret", "只有空白，或只是密钥的掩码"
            raise Refused(bilingual(*words))
        if field.nullable and field.kind != "text" and not given.strip():
            return None
        if field.kind in ("words", "rows", "json") and given.lstrip().startswith(("[", "{")):
            given = parse_json(given, secret=field.secret)
    value = _converter.structure(given, field.type)
    if value is not None and field.minimum is not None and value < field.minimum:
        raise OutOfRange(field, field.minimum)
    if value is not None and field.maximum is not None and value > field.maximum:
        raise OutOfRange(field, field.maximum)
    return value


# What cattrs accepts.


def _boolean(given: object, _: object) -> bool:
    return _BOOLEANS[str(given).strip().casefold()]


def _number(given: object, wanted: type) -> Any:
    number = float(str(given))
    if not math.isfinite(number) or (issubclass(wanted, int) and not number.is_integer()):
        raise ValueError
    return wanted(max(-_LARGEST_NUMBER, min(number, _LARGEST_NUMBER)))


def _text(given: object, wanted: type[str]) -> str:
    if isinstance(given, bool) or not isinstance(given, str | int):
        raise TypeError
    return wanted(str(given))


def _choice(given: object, wanted: Any) -> Any:
    return {fold(str(choice)): choice for choice in typing.get_args(wanted)}[fold(str(given))]


def _list_hook(wanted: Any) -> Hook:
    structure = list_structure_factory(wanted, _converter)
    origin = typing.get_origin(wanted)
    collection = tuple if origin is Sequence else origin

    def hook(given: object, _: object) -> Any:
        if isinstance(given, str):
            given = list(filter(None, map(str.strip, _LIST_SEPARATORS.split(given))))
        items = given if isinstance(given, list | tuple) else [given]
        return collection(structure(items, wanted))

    return hook


def _object_hook(cls: type) -> Hook:
    def column(field: Field) -> Any:
        return override(rename=field.key, struct_hook=lambda given, _: _structure(field, given))

    overrides = {field.name: column(field) for field in fields_of(cls)}
    structure: Hook = make_dict_structure_fn(cls, _converter, **overrides)
    return lambda given, _: structure(with_known_spelling(given, fields_of(cls)), cls)


def with_known_spelling(given: object, fields: tuple[Field, ...]) -> dict[str, Any]:
    """An object with each key spelled as its field's."""
    if not isinstance(given, dict):
        raise TypeError
    keys = {fold(field.key): field.key for field in fields}
    return _without_conflicts([(keys.get(fold(str(key)), str(key)), given[key]) for key in given])


_converter.register_structure_hook(bool, _boolean)
_converter.register_structure_hook(int, _number)
_converter.register_structure_hook(float, _number)
_converter.register_structure_hook(str, _text)
_converter.register_structure_hook_func(is_literal, _choice)
_converter.register_structure_hook_factory(lambda hint: item_type(hint) is not None, _list_hook)
_converter.register_structure_hook_factory(attrs.has, _object_hook)


# What its errors mean. Only our own words are passed on, since a library's may quote the value.


def _explain(error: BaseException, field: Field, secret: bool) -> Iterator[str]:
    if isinstance(error, IterableValidationError):
        for inner, note in error.group_exceptions()[0]:
            problems = _explain(inner, Field("", note.type), secret)
            yield from (about(_place(note.index, secret), problem) for problem in problems)
    elif isinstance(error, ClassValidationError) and attrs.has(error.cl):
        yield from _explain_object(error, secret)
    else:
        yield error.reason if isinstance(error, Refused) else must_be(field.expected)


def _place(index: int | str, secret: bool) -> str:
    if isinstance(index, int):
        return bilingual("row {number}", "第 {number} 行", number=index + 1)
    return MASK if secret else printable(redact(index), 40)


def _explain_object(error: ClassValidationError, secret: bool) -> Iterator[str]:
    fields = {field.name: field for field in fields_of(error.cl)}
    of_fields, of_object = error.group_exceptions()
    for inner, note in of_fields:
        field = fields[note.name]
        if isinstance(inner, KeyError) and inner.args == (field.key,) and field.required:
            problems = [bilingual("is missing", "未填写")]
        else:
            problems = list(_explain(inner, field, secret))
        for problem in problems:
            yield bilingual("{key} {problem}", "{key}{problem}", key=_name(field), problem=problem)
    for inner in of_object:
        if isinstance(inner, ForbiddenExtraKeysError):
            words = "{extra} is not one of the keys {keys}", "没有 {extra} 这个键，可用的键：{keys}"
            keys = listed(field.key for field in fields.values())
            for extra in sorted(inner.extra_fields):
                yield bilingual(*words, extra=_place(extra, secret), keys=keys)
        else:
            yield validator_reason(inner, Field("", error.cl, secret=secret))


def _name(field: Field) -> str:
    """The label that the page shows, with the key that a file has."""
    if field.label == field.key:
        return bilingual(field.key, f"{field.key} ")
    return bilingual(f"“{field.label}” ({field.key})", f"“{chinese(field.label)}”（{field.key}）")
