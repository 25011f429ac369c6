"""Every name that `from dsh_hooks import ...` offers."""

from dsh_hooks.hookspecs import hookimpl
from dsh_hooks.host.context import Context
from dsh_hooks.host.host import Host
from dsh_hooks.local.harness import LocalHarness, LocalSession
from dsh_hooks.model.clock import Clock, backoff
from dsh_hooks.model.decisions import Decision, Defer, Hold, Postpone, Rest, Retry, Stop
from dsh_hooks.model.harness import (
    Entry,
    Harness,
    HarnessError,
    Message,
    RequestFailed,
    SessionState,
    UnknownSession,
)
from dsh_hooks.model.routes import Reply, Route
from dsh_hooks.model.secrets import redact
from dsh_hooks.model.text import printable
from dsh_hooks.model.values import (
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
from dsh_hooks.model.wire import converter
from dsh_hooks.settings.fields import SettingsError, setting
from dsh_hooks.settings.files import write_private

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
