import shutil

import pytest

from benchmarks.processes import RedisServer


@pytest.fixture
def redis(tmp_path):
    pytest.importorskip("redis")
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    with RedisServer(tmp_path) as server:
        yield server


@pytest.fixture(params=["sqlite", "redis"])
def store_url(request):
    return request.getfixturevalue("redis").url if request.param == "redis" else ""
