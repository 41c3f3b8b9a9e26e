"""Searching in registers, on each kind of processor."""

import os
import platform
import subprocess
import sys

import pytest

SCRIPT = """
import numpy as np
from dtree.native.jit import kernel
from dtree.native.machine import address_of
from dtree.native.ranks import BATCH, N_EDGES, PLACES, TREE_SIZE, rank_batch

for dtype in (np.float32, np.int64):
    @kernel
    def rank(tree, numbers, out):
        return rank_batch(address_of(tree), address_of(numbers), address_of(out), dtype)

    tree, edges, out = np.zeros(TREE_SIZE, dtype), 2 * np.arange(N_EDGES), np.zeros(BATCH, "i4")
    tree[PLACES] = edges
    for step in (9, 10):
        numbers = (step * np.arange(BATCH) - 3).astype(dtype)
        assert rank(tree, numbers, out) == np.isin(numbers, edges).any()
        assert (out == np.searchsorted(edges, numbers, "right")).all()
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="It compiles for x86 processors.")
@pytest.mark.parametrize("cpu", ["", "x86-64", "x86-64-v3"])
def test_ranks_and_ties_are_those_of_a_plain_search(cpu):
    settings = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": ""} if cpu else {}
    subprocess.run([sys.executable, "-c", SCRIPT], env=os.environ | settings, check=True)
