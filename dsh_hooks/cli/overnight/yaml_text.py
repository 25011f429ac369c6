"""YAML in which every value is the text that the user wrote."""

import re
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import ScalarNode

_SWALLOWED_BY_A_COMMENT = re.compile(r"[ \t]+(#\S+)")


def parse_yaml(text: str) -> object:
    """Raises `ValueError`, with the line at fault."""

    def as_written(_: object, node: ScalarNode) -> str:
        # Unquoted, `Fix bug #12` would reach the model as `Fix bug`.
        if not node.style and (lost := _SWALLOWED_BY_A_COMMENT.match(text, node.end_mark.index)):
            raise ValueError(
                f"line {node.end_mark.line + 1}: YAML takes {lost[1]} for a comment; "
                "put the value in quotes, or a space after the #"
            )
        # And `! grep TODO` would lose its `!`, which turns a check into its opposite.
        if not node.style and text.startswith("!", node.start_mark.index):
            raise ValueError(
                f"line {node.start_mark.line + 1}: YAML takes ! for a tag; put the value in quotes"
            )
        # JSON in a YAML file writes an emoji as two escapes.
        return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    class TextConstructor(SafeConstructor):
        pass

    for kind in ("str", "bool", "int", "float", "timestamp"):
        TextConstructor.add_constructor(f"tag:yaml.org,2002:{kind}", as_written)
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = TextConstructor
    try:
        return yaml.load(text)
    except YAMLError as error:
        mark: Any = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or error
        raise ValueError(f"line {mark.line + 1}: {problem}" if mark else str(problem)) from None
