"""Making outside text safe to store and show."""

import logging
import os
import re

MASK = "[redacted]"
LOG_PREFIX = "dsh-hooks: "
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
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]+")


def redact(text: str, *, guess: bool = True) -> str:
    """Mask the environment's credentials and, with `guess`, whatever is shaped like one."""
    for found in filter(None, map(_SECRET_NAME.search, os.environ)):
        secret = os.environ[found.string].strip()
        # A password such as "postgres" is a word too, and masking it would spoil the text.
        if len(secret) >= _SHORTEST_SECRET if found[1] else _RANDOM.fullmatch(secret):
            text = text.replace(secret, MASK)
    return _KEY_SHAPES.sub(MASK, text) if guess else text


def printable(text: str, limit: int = 500) -> str:
    """One line of at most `limit` characters that cannot drive a terminal."""
    line = _CONTROL.sub(" ", text[: limit + 1]).strip()
    return line[: limit - 1] + "…" if len(text) > limit else line


def printable_lines(text: str) -> str:
    """The text with its lines and tabs, and nothing that can drive a terminal."""
    return re.sub("[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)


class _SafeFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"{LOG_PREFIX}{printable(redact(record.getMessage()), 2000)}"


def log_to_stderr(level: int) -> None:
    """Log each record as one printable line with no credentials."""
    handler = logging.StreamHandler()
    handler.setFormatter(_SafeFormatter())
    logger = logging.getLogger("dsh_hooks")
    logger.handlers = [handler]
    logger.propagate = False
    chosen = os.environ.get("DSH_HOOKS_LOG", "").strip().upper()
    logger.setLevel(logging.getLevelNamesMapping().get(chosen, level))
