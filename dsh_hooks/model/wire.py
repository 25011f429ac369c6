"""The converter for everything that crosses a pipe, a file or HTTP: camelCase outside."""

from collections.abc import Callable
from typing import Any

import attrs
from cattrs import Converter
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override

converter = Converter(unstruct_collection_overrides={frozenset: sorted, tuple: list})


def camel_case(name: str) -> str:
    first, *others = name.split("_")
    return first + "".join(word.capitalize() for word in others)


def _renames(cls: type) -> dict[str, Any]:
    return {field.name: override(rename=camel_case(field.name)) for field in attrs.fields(cls)}


def _structure(cls: type) -> Callable[..., Any]:
    return make_dict_structure_fn(cls, converter, **_renames(cls))


def _unstructure(cls: type) -> Callable[..., Any]:
    return make_dict_unstructure_fn(cls, converter, **_renames(cls))


converter.register_structure_hook_factory(attrs.has, _structure)
converter.register_unstructure_hook_factory(attrs.has, _unstructure)
