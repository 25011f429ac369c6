"""Making outside text safe to show."""

import re

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]+")


def printable(text: str, limit: int = 500) -> str:
    """One line of at most `limit` characters that cannot drive a terminal."""
    line = _CONTROL.sub(" ", text[: limit + 1]).strip()
    return line[: limit - 1] + "…" if len(text) > limit else line


def printable_lines(text: str) -> str:
    """The text with its lines and tabs, and nothing that can drive a terminal."""
    return re.sub("[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)
