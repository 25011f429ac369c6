"""What a failure suggests trying first. What then happens is the evidence."""

import re
from enum import Enum, auto
from functools import lru_cache

from dsh_hooks import OVERFLOW, PASSING_CODES, Failure


class Kind(Enum):
    PASSING = auto()
    """It usually goes away by itself."""
    QUOTA = auto()
    KEY = auto()
    REQUEST = auto()
    """The provider objects to something in the request."""
    ADDRESS = auto()
    """What answered may be no model provider at all."""
    MODEL = auto()
    LOCAL = auto()
    """It arose in the harness, so a resend would meet it again."""
    UNKNOWN = auto()


_CODES = {
    Kind.PASSING: "|".join(PASSING_CODES),
    Kind.QUOTA: r"(ACCOUNT_)?QUOTA",
    Kind.KEY: r"AUTH",
    Kind.REQUEST: rf"INVALID_REQUEST|{OVERFLOW}",
    Kind.ADDRESS: r"WEB_PAGE",
    Kind.MODEL: r"MODEL_(NOT_\w+|UNAVAILABLE|MISSING)|(UNKNOWN|MISSING|NO_SUCH)_MODEL",
    Kind.LOCAL: r"ABORTED\w*|\w+_CREDENTIAL|INVALID_(ARGS|REPLAY_STATE|PREPARED_CALL)|NO_ADAPTER"
    r"|UNSUPPORTED_\w+|TOOL_\w+|\w+_TOOL|IMAGE_OFFLOAD_REQUIRED"
    r"|ACCOUNT_(SIGN_IN_REQUIRED|TOKEN_INVALID)",
}
_MISSING_MODEL_TEXT = re.compile(
    r"model.{0,120}(not.(found|configured|available)|does not exist)"
    r"|(unknown|no such|no configured) model",
    re.IGNORECASE,
)


@lru_cache(maxsize=256)
def _kind_of_code(code: str) -> Kind:
    return next((kind for kind, codes in _CODES.items() if re.fullmatch(codes, code)), Kind.UNKNOWN)


def kind_of(failure: Failure) -> Kind:
    kind, status = _kind_of_code(failure.code), failure.status or 0
    if failure.code == "PI_AI_ERROR" and _MISSING_MODEL_TEXT.search(failure.message):
        return Kind.MODEL
    if kind not in (Kind.MODEL, Kind.LOCAL) and (status in (404, 405) or 300 <= status < 400):
        return Kind.ADDRESS
    if failure.oversized or (kind is Kind.UNKNOWN and failure.should_retry is False):
        return Kind.REQUEST
    if failure.should_retry is not None and kind in (Kind.PASSING, Kind.REQUEST, Kind.KEY):
        return Kind.PASSING if failure.should_retry else Kind.REQUEST
    return kind
