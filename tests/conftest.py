import logging

import pytest
from hypothesis import HealthCheck, settings

from support import scratch_machine

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def compile_once(tmp_path_factory):
    """The tests start dsh and Python over a hundred times, so both keep their compiled code."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NODE_COMPILE_CACHE", str(tmp_path_factory.mktemp("node-code")))
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        yield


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
    with scratch_machine(tmp_path) as made:
        yield made
