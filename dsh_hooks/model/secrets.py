"""Keeping credentials out of what is stored and shown.

Whole histories pass through here. So each pattern begins with fixed text, which `re` finds
many times faster than a choice or a class, and looks behind only once it has found that.
"""

import os
import re

from dsh_hooks.model.text import in_both_languages

MASK = "[redacted]"
_SECRET_VARIABLE = re.compile(r"(?:^|_)(?:(API_?KEY)|KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
_RANDOM = re.compile(r"(?=.*\d)(?=.*[a-zA-Z])[^\s/~]\S{11,}")
_PLACEHOLDER = re.compile(r".{0,7}|\d{,10}|(?!.{16})(?:[A-Z]?[a-z_ .-]+|[A-Z_ .-]+)")
"""What people set for a server that takes any key, such as `anything` or `not-needed`."""


def _token(prefix: str, rest: str) -> str:
    return rf"{prefix}(?<![a-zA-Z0-9]{prefix}){rest}"


# A prefix alone is no proof: hf_dataset_loader.py is a file.
_RANDOM_TAIL = r"[-_](?=[\w*-]{0,40}?(?:[a-zA-Z0-9]{16}|\d{4}|\*))[\w*-]{8,}"
_LINE_BREAK = r"(?:\r?\n(?:\d+: |[-+] ?| +)?|\\n)"
_TOKENS = (
    *(_token(prefix, _RANDOM_TAIL) for prefix in ("sk", "gsk", "xai", "hf")),
    _token("AIza", r"[\w-]{20,}"),
    _token("AKIA", r"[A-Z0-9]{16}\b"),
    _token("ASIA", r"[A-Z0-9]{16}\b"),
    _token("gh", r"[pousr]_[a-zA-Z0-9]{20,}"),
    _token("github_pat_", r"\w{20,}"),
    _token("glpat-", r"[\w-]{20,}"),
    _token("npm_", r"[a-zA-Z0-9]{36}\b"),
    _token("pypi-AgE", r"[\w-]{20,}"),
    _token("x", r"(?:ox[a-z]|app)-\d[\w-]{8,}"),
    _token("eyJ", r"(?<![_-]eyJ)[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*"),
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,10}-----"
    rf"(?:{_LINE_BREAK}{{1,2}}(?:[a-zA-Z0-9+/=]{{16,}}|[a-zA-Z0-9+/=]+(?={_LINE_BREAK}-)))+",
)
"""Credentials that their own shape gives away. The whole match is masked."""

_LITERAL = r"""(?P<secret>(?<=["'])[^\s"'$<{%][^\n"']{2,200}(?=["']))"""
_SHELL_WORD = r"""(?P<secret>[^\s"'`$<{%(=\[][^\s"'`]{2,}+)"""
_NO_CODE = r"""(?P<secret>(?=[\w+/=!@#%^*~-]{0,60}\d)[\w+/=!@#%^*~-]{6,}+(?![(\[.]))"""
_KEY_NAMES = ("_KEY", "APIKEY", "TOKEN", "SECRET")
_LOWER_KEY_NAMES = ("_key", "-key", "apikey", "Key", "oken", "ecret")
_KEY_NAME_BEHIND = r"(?i:(?<=api.key)|(?<=apikey)|(?<=access.key)|(?<=accesskey)|(?<=secret.key)"
_KEY_NAME_BEHIND += r"|(?<=secretkey)|(?<=token)|(?<=secret))"
_LONG_RANDOM = r"(?P<secret>(?=[\w+/.=-]{0,60}\d)[\w+/=-][\w+/.=-]{15,}+(?![(\[]))"
_IS = r"""["']?[ \t]{0,20}[:=][ \t]{0,20}"""
_PLACES = (
    r"earer (?<=[Bb]earer )(?P<secret>[\w.~+/=*-]{16,})",
    r"uthorization: Basic (?P<secret>[\w+/=]{8,})",
    r"://(?P<secret>[^\s/@:]{0,200}:[^\s/]{1,200})@",
    r"hooks\.slack\.com/\w+/(?P<secret>[\w/]{20,})",
    r"sig(?<=[?&]sig)=(?P<secret>[\w%+/=-]{16,})",
    r"Signature=(?P<secret>[\w%+/=-]{16,})",
    r"key(?<=[?&]key)=(?P<secret>[\w%+/=-]{16,})",
    rf"PASS(?:WORD|WD)?={_SHELL_WORD}",
    rf"assword(?<=[-?&;][pP]assword)={_SHELL_WORD}",
    *(rf"""{name}{_IS}["']{_LITERAL}""" for name in ("PASSWORD", "assw(?:or)?d")),
    *(rf"{name}{_IS}{_NO_CODE}" for name in ("PASSWORD", "assw(?:or)?d")),
    *(rf"{name}=[\"']?(?=[\w+/-]{{8}})(?![A-Z_]+\b|/){_SHELL_WORD}" for name in _KEY_NAMES),
    *(
        rf"""{name}{_KEY_NAME_BEHIND}{_IS}["']?{_LONG_RANDOM}"""
        for name in (*_KEY_NAMES, *_LOWER_KEY_NAMES)
    ),
)
"""Credentials that their place gives away. The group `secret` is masked."""

_HALF_STARRED = r"(?<![\w-])[\w-]{1,24}\*{3,64}[\w-]{2,24}"


def _mask_group(found: re.Match[str]) -> str:
    start, end = found.span("secret")
    return found.string[found.start() : start] + MASK + found.string[end : found.end()]


@in_both_languages
def redact(text: str, *, guess: bool = True) -> str:
    """Mask the environment's credentials and, with `guess`, whatever is shaped like one.

    Call it before cutting a text, since half a key is not recognised.
    """
    for found in filter(None, map(_SECRET_VARIABLE.search, os.environ)):
        secret = os.environ[found.string].strip()
        # A password such as "postgres" is a word too, and masking it would spoil the text.
        if not _PLACEHOLDER.fullmatch(secret) if found[1] else _RANDOM.fullmatch(secret):
            text = text.replace(secret, MASK)
    if not guess:
        return text
    for pattern in _TOKENS:
        text = re.sub(pattern, MASK, text, flags=re.ASCII)
    for pattern in _PLACES:
        text = re.sub(pattern, _mask_group, text, flags=re.ASCII)
    return re.sub(_HALF_STARRED, MASK, text, flags=re.ASCII) if "***" in text else text
