"""migrate-on-429: hands an overgrown session's task to a fresh one, never in parallel."""

from dsh_migrate_on_429.plugin import MigrateOn429

__all__ = ["MigrateOn429"]
