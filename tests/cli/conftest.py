import pytest

# The host's clock is replaced from outside, as only a test would, so that minutes pass quickly.
FAST_CLOCK = """
import dsh_hooks.host.host
from dsh_hooks.testing.clocks import FastClock
dsh_hooks.host.host.Clock = lambda: FastClock(25)
"""


@pytest.fixture
def fast(machine):
    site = machine.home.with_name("fast")
    site.mkdir()
    (site / "sitecustomize.py").write_text(FAST_CLOCK)
    machine.environment["PYTHONPATH"] = str(site)
    return machine
