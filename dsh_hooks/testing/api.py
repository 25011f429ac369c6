"""Every name that `from dsh_hooks.testing import ...` offers."""

from dsh_hooks.dsh.runtime import offline_environment
from dsh_hooks.testing.clocks import FastClock, VirtualClock
from dsh_hooks.testing.faults import Cut, Empty, Fault, Garbled, Reset, Stall, Status
from dsh_hooks.testing.limits import (
    ConcurrencyLimit,
    FixedWindow,
    Limit,
    SizeLimit,
    SlidingWindow,
    TokenBucket,
)
from dsh_hooks.testing.memory import MemoryHarness
from dsh_hooks.testing.model import Answer, Call, ToolCall, file_task, file_writer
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
    "FastClock",
    "Fault",
    "FixedWindow",
    "Garbled",
    "Limit",
    "MemoryHarness",
    "Provider",
    "ProviderServer",
    "Reset",
    "Result",
    "Rig",
    "SizeLimit",
    "SlidingWindow",
    "Stall",
    "Status",
    "TokenBucket",
    "ToolCall",
    "VirtualClock",
    "file_task",
    "file_writer",
    "offline_environment",
    "provider_rows",
]
