"""Every name that `from dsh_hooks.testing import ...` offers."""

from dsh_hooks.dsh.runtime import offline_environment
from dsh_hooks.testing.answers import Answer, ToolCall, Usage
from dsh_hooks.testing.clocks import FastClock, VirtualClock
from dsh_hooks.testing.faults import (
    Cut,
    Empty,
    Endless,
    Fault,
    Garbled,
    Reset,
    Stall,
    Status,
    StreamError,
)
from dsh_hooks.testing.limits import (
    ConcurrencyLimit,
    FixedWindow,
    Limit,
    PromptCache,
    SizeLimit,
    SlidingWindow,
    Stacked,
    TokenBucket,
)
from dsh_hooks.testing.memory import MemoryHarness
from dsh_hooks.testing.model import Call, file_task, file_writer
from dsh_hooks.testing.provider import Provider
from dsh_hooks.testing.rig import Result, Rig
from dsh_hooks.testing.scratch import provider_rows
from dsh_hooks.testing.server import ProviderServer

__all__ = [
    "Answer",
    "Call",
    "ConcurrencyLimit",
    "Cut",
    "Empty",
    "Endless",
    "FastClock",
    "Fault",
    "FixedWindow",
    "Garbled",
    "Limit",
    "MemoryHarness",
    "PromptCache",
    "Provider",
    "ProviderServer",
    "Reset",
    "Result",
    "Rig",
    "SizeLimit",
    "SlidingWindow",
    "Stacked",
    "Stall",
    "Status",
    "StreamError",
    "TokenBucket",
    "ToolCall",
    "Usage",
    "VirtualClock",
    "file_task",
    "file_writer",
    "offline_environment",
    "provider_rows",
]
