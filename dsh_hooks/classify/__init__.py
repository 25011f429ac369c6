"""The built-in classifier."""

from dsh_hooks._spec import hookimpl


@hookimpl(trylast=True)
def classify_failure() -> None:
    return None
