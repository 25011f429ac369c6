"""`pytest -p interop.in_memory` runs only the tests that need no dsh, browser or relay."""

import pytest

from dsh_hooks.dsh import runtime

FOLDERS_THAT_NEED_DSH = ("web", "interop", "situations")


def pytest_ignore_collect(collection_path):
    return collection_path.name in FOLDERS_THAT_NEED_DSH or None


def pytest_collection_modifyitems(items):
    def needs_dsh(item):
        rig = item.callspec.params.get("rig") if hasattr(item, "callspec") else None
        return rig == "dsh" or "machine" in item.fixturenames

    items[:] = [item for item in items if not needs_dsh(item)]


def pytest_configure():
    """Whatever else starts dsh is skipped when it tries."""
    runtime.executable = lambda: pytest.skip("it needs dsh")
