"""The converter for everything that crosses a pipe, a file or HTTP: camelCase outside."""

from collections.abc import Callable
from typing import Any

import attrs
from cattrs import Converter
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override

from dsh_hooks.model.text import Bilingual, bilingual
from dsh_hooks.model.values import Failure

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

# A failure goes to the bridge and comes back, and the page needs the Chinese of its message then.
_failure_from_json, _failure_to_json = _structure(Failure), _unstructure(Failure)


@converter.register_structure_hook
def _structure_failure(given: dict[str, Any], _: type) -> Failure:
    failure: Failure = _failure_from_json(given, Failure)
    zh = given.get("messageZh")
    return attrs.evolve(failure, message=bilingual(failure.message, zh)) if zh else failure


@converter.register_unstructure_hook
def _unstructure_failure(failure: Failure) -> dict[str, Any]:
    zh = {"messageZh": failure.message.zh} if isinstance(failure.message, Bilingual) else {}
    return {**_failure_to_json(failure), **zh}
