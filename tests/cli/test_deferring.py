"""A deferred module is imported when it is used, however it was asked for."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    "use",
    [
        "scipy.stats.rankdata",
        "from scipy.stats import rankdata",
        "import scipy.stats.mstats; scipy.stats.rankdata",
    ],
)
def test_scipy_stats_waits_until_it_is_used(use):
    script = f"""
import sys
from dtree.cli.deferring import defer
defer("scipy.stats")
import scipy.stats
assert "scipy.stats.distributions" not in sys.modules
{use}
assert sys.modules["scipy.stats"].rankdata([5, 2]).tolist() == [2, 1]
"""
    subprocess.run([sys.executable, "-c", script], check=True)
