"""Every name that `from dsh_hooks import ...` offers."""

from dsh_hooks.hookspecs import hookimpl, hookspec
from dsh_hooks.host.host import Host
from dsh_hooks.local.harness import LocalHarness
from dsh_hooks.local.session import LocalSession
from dsh_hooks.model.answers import AnswerSample, GoOn, StreamSample, ToolUse
from dsh_hooks.model.clock import Clock, backoff
from dsh_hooks.model.codes import OUTAGE_CODES, OVERFLOW, PASSING_CODES
from dsh_hooks.model.context import Context, HostServices
from dsh_hooks.model.decisions import Decision, Defer, Hold, Postpone, Rest, Retry, Stop
from dsh_hooks.model.experiments import EXPERIMENT_MARK, NOTICES, Item, Mend, Variant
from dsh_hooks.model.harness import (
    Entry,
    Harness,
    HarnessError,
    Message,
    RequestFailed,
    SessionState,
    UnknownSession,
    Unsupported,
)
from dsh_hooks.model.probe import probe
from dsh_hooks.model.rate_headers import RateBucket, read_rate_headers
from dsh_hooks.model.routes import Reply, Route
from dsh_hooks.model.secrets import redact
from dsh_hooks.model.text import bilingual, chinese, printable
from dsh_hooks.model.values import (
    Action,
    Attempts,
    Cooldowns,
    Failure,
    Finding,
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
    "EXPERIMENT_MARK",
    "NOTICES",
    "OUTAGE_CODES",
    "OVERFLOW",
    "PASSING_CODES",
    "Action",
    "AnswerSample",
    "Attempts",
    "Clock",
    "Context",
    "Cooldowns",
    "Decision",
    "Defer",
    "Entry",
    "Failure",
    "Finding",
    "GoOn",
    "Harness",
    "HarnessError",
    "Hold",
    "Host",
    "HostServices",
    "Item",
    "LocalHarness",
    "LocalSession",
    "Mend",
    "Message",
    "Outcome",
    "Postpone",
    "Prompt",
    "RateBucket",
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
    "StreamSample",
    "ToolUse",
    "TurnEnd",
    "UnknownSession",
    "Unsupported",
    "Variant",
    "backoff",
    "bilingual",
    "chinese",
    "converter",
    "hookimpl",
    "hookspec",
    "printable",
    "probe",
    "read_rate_headers",
    "redact",
    "setting",
    "write_private",
]
