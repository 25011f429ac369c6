import pytest

from dsh_hooks import RetryPolicy
from dsh_hooks.signals import Migrated


@pytest.fixture
def start(rig):
    """Starts migrate-on-429 with these other plugins and these settings of its own."""

    def start(*plugins, policy=None, awaited=False, **settings):
        settings = {"migrate-on-429": {"llmSummary": False, **settings}}
        # With no retries, each failure ends its turn unless reconnect is there.
        policy = policy or RetryPolicy(max_retries=0)
        return rig.start(
            "migrate-on-429", *plugins, settings=settings, policy=policy, awaited=awaited
        )

    return start


@pytest.fixture
def migrations(rig):
    return lambda: rig.signals(Migrated)
