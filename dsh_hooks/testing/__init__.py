"""Test a plugin against a simulated provider, in memory or on the real dsh."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dsh_hooks.testing.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        # Loaded on first use: pytest imports this package in every run, for its plugin.
        return getattr(import_module("dsh_hooks.testing.api"), name)
