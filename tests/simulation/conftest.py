import pytest

from tests.simulation.world import World


@pytest.fixture
def make_world():
    return World
