"""Where files live, and how they are written."""

import os
import sys
import tempfile
import time
from pathlib import Path

READER_PATIENCE = 1


def dsh_home() -> Path:
    return Path(os.environ.get("DSH_HOME", "").strip() or "~/.dsh").expanduser().absolute()


def write_private(path: Path, content: bytes) -> None:
    """Replace a file atomically and durably. It, and each folder made for it, is private."""
    path = path.resolve()  # Write through a symbolic link, not over it.
    for folder in reversed([each for each in path.parents if not each.exists()]):
        folder.mkdir(mode=0o700, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".", suffix=".tmp")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        _replace(Path(draft), path)
    finally:
        Path(draft).unlink(missing_ok=True)


def _replace(draft: Path, path: Path) -> None:
    """Windows refuses while a reader has the file open, which lasts only a moment."""
    deadline = time.monotonic() + READER_PATIENCE * (sys.platform == "win32")
    while True:
        try:
            draft.replace(path)
            return
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(0.01)
