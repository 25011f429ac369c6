"""Release 0.1.0, taken from the git history, for checks that we still keep its promises."""

import io
import os
import subprocess
import tarfile
from pathlib import Path

COMMIT = "8d7a904"
ROOT = Path(__file__).parent.parent


def check_out(folder):
    """Unpack the release into `folder`. False if this copy of the project has no history."""
    try:
        archive = subprocess.run(
            ["git", "archive", COMMIT], cwd=ROOT, capture_output=True, check=True
        )
    except OSError, subprocess.CalledProcessError:
        return False
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    # Python 3.15 takes this argument only by name. Without it the release stores no shared state.
    stores = Path(folder, "plugins", "dsh_coordinator", "_stores.py")
    source = stores.read_text("utf-8")
    stores.write_text(
        source.replace("self._path, TIMEOUT,", "self._path, timeout=TIMEOUT,"), "utf-8"
    )
    return True


def search_path(folder):
    """A PYTHONPATH with which the release's own code runs in place of the installed one."""
    return os.pathsep.join([str(folder), str(Path(folder, "plugins"))])
