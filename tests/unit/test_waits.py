"""The long waits that tests can shorten."""

import subprocess
import sys

import pytest

PRINT_WAITS = """
from pycron.cluster import members, participant
from pycron.core import lease
from pycron.daemon import reload
from pycron.diagnostics import faults

print(members.LEASE, members.LONGEST_NORMAL_SILENCE, participant._BEAT_SECONDS)
print(lease._KILL_MARGIN, lease._LONGEST_GRACE, reload._SECONDS_BETWEEN_LOOKS, faults.SWAP_SECONDS)
"""
REAL_WAITS = [10, 3, 1, 1, 3, 1, 3]


@pytest.mark.parametrize(("env", "scale"), [({}, 1), ({"PYCRON_TEST_WAIT_SCALE": "0.5"}, 0.5)])
def test_the_waits_are_the_real_ones_unless_a_test_scales_them_all(env, scale):
    printed = subprocess.check_output([sys.executable, "-c", PRINT_WAITS], env=env)
    assert list(map(float, printed.split())) == [seconds * scale for seconds in REAL_WAITS]
