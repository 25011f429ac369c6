"""Where files live, and how they are written."""

import os
import tempfile
from pathlib import Path


def dsh_home() -> Path:
    return Path(os.environ.get("DSH_HOME", "").strip() or "~/.dsh").expanduser().absolute()


def write_private(path: Path, content: bytes) -> None:
    """Replace a file atomically and durably. Only its owner can read the result."""
    path = path.resolve()  # Write through a symbolic link, not over it.
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".", suffix=".tmp")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
