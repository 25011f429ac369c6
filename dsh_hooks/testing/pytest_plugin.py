"""The `rig` fixture, and the option that moves it onto the real dsh."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from dsh_hooks.testing.rig import Rig

_BOTH = ("memory", "dsh")
pytest.register_assert_rewrite("dsh_hooks.testing.contract")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--real-dsh",
        action="store_true",
        help="run tests that use the rig fixture on the real dsh runtime, not in memory",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "harness(*kinds): run the rig on 'memory', on 'dsh' or on both, regardless"
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    marker = metafunc.definition.get_closest_marker("harness")
    if marker is not None and "rig" in metafunc.fixturenames:
        metafunc.parametrize("rig", marker.args or _BOTH, indirect=True)


@pytest.fixture
def rig(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[Rig]:
    """A strict host with a simulated provider. Call `rig.start(plugins...)` first."""
    default = "dsh" if request.config.getoption("--real-dsh") else "memory"
    home = tmp_path / "dsh-home"
    home.mkdir()
    made: Rig
    if getattr(request, "param", default) == "dsh":
        from dsh_hooks.testing.real import DshRig

        made = DshRig(home)
    else:
        from dsh_hooks.testing.rig import MemoryRig

        made = MemoryRig(home)
    try:
        yield made
    finally:
        made.close()
