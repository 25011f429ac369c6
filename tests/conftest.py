import logging

import pytest
from hypothesis import HealthCheck, settings

from dsh_hooks.testing import Provider, ProviderServer, offline_environment
from support import Machine

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """No test reads or writes the user's own dsh files, or inherits another's log set-up."""
    monkeypatch.setenv("DSH_HOME", str(tmp_path / "dsh-home"))
    monkeypatch.delenv("DSH_MIGRATE_ON_429_CONFIG", raising=False)
    logger = logging.getLogger("dsh_hooks")
    logger.handlers, logger.propagate = [], True
    logger.setLevel(logging.NOTSET)


@pytest.fixture
def machine(tmp_path):
    home, cwd = tmp_path / "dsh-home", tmp_path / "work"
    home.mkdir(exist_ok=True)
    cwd.mkdir(exist_ok=True)
    provider = Provider(max_requests=1000)
    with ProviderServer(provider) as server:
        environment = offline_environment(server.url) | {"DSH_HOME": str(home)}
        yield Machine(home, cwd, provider, server.url, environment)
