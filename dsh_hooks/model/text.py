"""Text for people: in English and Chinese, and safe to show."""

import functools
import re
from collections.abc import Callable
from typing import Concatenate

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]+")


class Bilingual(str):
    """English text that also carries its Chinese, for dsh's Chinese page."""

    zh: str


def bilingual(en: str, zh: str, /, **values: object) -> str:
    """Text that is English everywhere but on the Chinese page.

    `values` fill the `{fields}` of both, and one that is itself bilingual gives each its own:

        bilingual("Stopped: {why}", "已停止：{why}", why=reason)
    """
    if values:
        translated = {name: getattr(value, "zh", value) for name, value in values.items()}
        en, zh = en.format_map(values), zh.format_map(translated)
    text = Bilingual(en)
    text.zh = zh
    return text


def chinese(text: str) -> str:
    """The Chinese of bilingual text. Any other text is given as it is."""
    return text.zh if isinstance(text, Bilingual) else text


def in_both_languages[**P](
    change: Callable[Concatenate[str, P], str],
) -> Callable[Concatenate[str, P], str]:
    """Makes a function on text change the Chinese of bilingual text too."""

    @functools.wraps(change)
    def change_both(text: str, /, *args: P.args, **kwargs: P.kwargs) -> str:
        english = change(str(text), *args, **kwargs)
        if isinstance(text, Bilingual):
            return bilingual(english, change(text.zh, *args, **kwargs))
        return english

    return change_both


@in_both_languages
def clip(text: str, limit: int) -> str:
    """At most `limit` characters. The middle goes, since an error often ends with its cause."""
    if len(text) <= limit:
        return text
    end = (limit - 1) // 2
    return f"{text[: limit - 1 - end]}…{text[len(text) - end :]}"


@in_both_languages
def printable(text: str, limit: int = 500) -> str:
    """One line of at most `limit` characters that cannot drive a terminal."""
    return _CONTROL.sub(" ", clip(text, limit)).strip()


def printable_lines(text: str) -> str:
    """The text with its lines and tabs, and nothing that can drive a terminal."""
    return re.sub("[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)
