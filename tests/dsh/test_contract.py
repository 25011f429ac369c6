import pytest

from dsh_hooks.testing.contract import HarnessContract


@pytest.mark.harness("memory", "dsh")
class TestHarness(HarnessContract):
    pass
