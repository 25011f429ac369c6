"""Wait out a relay's key rotation, which dsh would take for a wrong key."""

from collections.abc import Mapping

from dsh_hooks import Failure, Retry, hookimpl


@hookimpl(tryfirst=True)
def agent_request_error(failure: Failure, retries: Mapping[str, int]) -> Retry | None:
    rotating = failure.code == "AUTH" and "key rotation" in failure.message
    if rotating and sum(retries.values()) < 3:
        return Retry(delay=2)
    return None
