"""Keeping credentials out of what is stored and shown."""

import os
import re

from dsh_hooks.model.text import in_both_languages

MASK = "[redacted]"
_SECRET_NAME = re.compile(r"(?:^|_)(?:(API_?KEY)|KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
_SHORTEST_SECRET = 8
_RANDOM = re.compile(r"(?=.*\d)(?=.*[a-zA-Z])[^\s/~]\S{11,}")
_KEY_SHAPES = re.compile(
    # A prefix alone is no proof: hf_dataset_loader.py is a file.
    r"\b(?:sk|gsk|xai|hf)[-_](?=[\w*-]{0,40}?(?:[a-zA-Z0-9]{16}|\d{4}|\*))[\w*-]{8,}"
    r"|\bAIza[\w-]{20,}"
    r"|(?<=[Bb]earer )[\w.~+/=*-]{16,}"
    r"|(?<![\w-])[\w-]{1,24}\*{3,64}[\w-]{2,24}"
    r"|(?<=://)[^\s/@:]{0,200}:[^\s/@]{1,200}(?=@)",
    re.ASCII,
)


@in_both_languages
def redact(text: str, *, guess: bool = True) -> str:
    """Mask the environment's credentials and, with `guess`, whatever is shaped like one."""
    for found in filter(None, map(_SECRET_NAME.search, os.environ)):
        secret = os.environ[found.string].strip()
        # A password such as "postgres" is a word too, and masking it would spoil the text.
        if len(secret) >= _SHORTEST_SECRET if found[1] else _RANDOM.fullmatch(secret):
            text = text.replace(secret, MASK)
    return _KEY_SHAPES.sub(MASK, text) if guess else text
