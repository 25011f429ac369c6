"""A pluggy plugin host that keeps long agent runs alive when the model provider misbehaves."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dsh_hooks.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        # Loaded on first use, so that `dsh-hooks --help` imports neither asyncio nor attrs.
        return getattr(import_module("dsh_hooks.api"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *import_module("dsh_hooks.api").__all__})
