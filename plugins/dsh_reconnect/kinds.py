"""Which failures a resend can mend."""

import re
from enum import Enum, auto
from functools import lru_cache

from dsh_hooks import Failure


class Kind(Enum):
    TRANSIENT = auto()
    QUOTA = auto()
    PERMANENT = auto()
    UNKNOWN = auto()


_CODES = {
    Kind.TRANSIENT: r"EMPTY_RESPONSE|RATE_LIMIT|SERVER|STREAM_CLOSED|TIMEOUT|TRANSPORT"
    # A missing model is waited for, until its configuration returns.
    r"|MODEL_(NOT_\w+|UNAVAILABLE|MISSING)|(UNKNOWN|MISSING|NO_SUCH)_MODEL",
    Kind.QUOTA: r"(ACCOUNT_)?QUOTA",
    Kind.PERMANENT: r"ABORTED\w*|AUTH|\w+_CREDENTIAL|INVALID_(REQUEST|ARGS|REPLAY_STATE)"
    r"|CONTEXT_WINDOW_EXCEEDED|NO_ADAPTER|UNSUPPORTED_\w+|TOOL_\w+|\w+_TOOL"
    # These need a change to the request or a login. dsh mends the first itself, after the chain.
    r"|IMAGE_OFFLOAD_REQUIRED|INVALID_PREPARED_CALL|ACCOUNT_(SIGN_IN_REQUIRED|TOKEN_INVALID)",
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
    if failure.code == "PI_AI_ERROR" and _MISSING_MODEL_TEXT.search(failure.message):
        return Kind.TRANSIENT
    return _kind_of_code(failure.code)
