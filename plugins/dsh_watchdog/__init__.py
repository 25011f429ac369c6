"""watchdog: no false success, no silent hang and no endless loop."""

from dsh_watchdog.plugin import Watchdog

__all__ = ["Watchdog"]
