"""Every name that `from dsh_hooks import ...` offers."""

from dsh_hooks._clock import Clock, backoff
from dsh_hooks._context import Context
from dsh_hooks._decisions import Decision, Defer, Hold, Postpone, Rest, Retry, Stop
from dsh_hooks._files import write_private
from dsh_hooks._harness import (
    Entry,
    Harness,
    HarnessError,
    Message,
    RequestFailed,
    SessionState,
    UnknownSession,
)
from dsh_hooks._host import Host
from dsh_hooks._local import LocalHarness, LocalSession
from dsh_hooks._routes import Reply, Route
from dsh_hooks._schema import SettingsError, setting
from dsh_hooks._spec import hookimpl
from dsh_hooks._text import printable, redact
from dsh_hooks._values import (
    Action,
    Failure,
    Outcome,
    Prompt,
    Request,
    RequestConfig,
    Response,
    RetryPolicy,
    Section,
    Session,
    SessionEvent,
    TurnEnd,
)
from dsh_hooks._wire import converter

__all__ = [
    "Action",
    "Clock",
    "Context",
    "Decision",
    "Defer",
    "Entry",
    "Failure",
    "Harness",
    "HarnessError",
    "Hold",
    "Host",
    "LocalHarness",
    "LocalSession",
    "Message",
    "Outcome",
    "Postpone",
    "Prompt",
    "Reply",
    "Request",
    "RequestConfig",
    "RequestFailed",
    "Response",
    "Rest",
    "Retry",
    "RetryPolicy",
    "Route",
    "Section",
    "Session",
    "SessionEvent",
    "SessionState",
    "SettingsError",
    "Stop",
    "TurnEnd",
    "UnknownSession",
    "backoff",
    "converter",
    "hookimpl",
    "printable",
    "redact",
    "setting",
    "write_private",
]
