"""The journal: what was done for each task, kept in SQLite under `DSH_HOME`.

A host records recoveries and token counts through `Journal`. The `run` command adds its runs.
"""

from dsh_hooks.host.journal.history import Recovery
from dsh_hooks.host.journal.recorder import Journal

__all__ = ["Journal", "Recovery"]
