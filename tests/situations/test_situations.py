"""Each situation ends rightly on the real dsh, with default settings.

One at a time: `pytest -m slow tests/situations -k stall-pings`.
"""

import pytest

from situations.catalog import GROUPS
from situations.judge import complaints
from situations.runner import run, session_reader

pytestmark = pytest.mark.slow
CASES = [pytest.param(each, id=f"{group}:{each.id}") for group in GROUPS for each in GROUPS[group]]


@pytest.fixture(scope="module")
def reopen(tmp_path_factory):
    with session_reader(tmp_path_factory.mktemp("reader")) as reader:
        yield reader


@pytest.mark.parametrize("situation", CASES)
def test_it_ends_rightly_and_its_sessions_reopen(situation, tmp_path, reopen):
    outcome = run(situation, tmp_path)
    print(outcome.story())
    assert complaints(outcome) == []
    assert reopen(outcome)
