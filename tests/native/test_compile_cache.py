"""The kernels' machine code on disk."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import sys
from pathlib import Path
import numpy as np
from numba.core import event
from dtree.native.jit import kernel, subroutine
from dtree.native.routines import compile_callees

@subroutine
def negate(out) -> None:
    out[0] = -out[0]

@kernel
def add_up(values, out):
    for value in values:
        out[0] += value
    if out[0] < 0:
        negate(out)

event.register("numba:compile", compiled := event.RecordingListener())
for dtype in sys.argv[1:]:
    if dtype == "callees":
        compile_callees()
        continue
    if dtype == "upgrade":
        Path(__file__).write_text(Path(__file__).read_text() + "# The next version.")
        continue
    out = np.zeros(1)
    add_up(np.arange(5, dtype=dtype.lstrip("-")) * (-1 if dtype[0] == "-" else 1), out)
    assert out[0] == 10
print(len(compiled.buffer) // 2)
"""
TYPES = ["int16", "float32", "float64"]


@pytest.fixture
def compilations(tmp_path):
    """Runs a process for each list of types, all at once; gives how many kernels each compiled."""
    (tmp_path / "script.py").write_text(SCRIPT)

    def run(*lists, cache=tmp_path / "cache"):
        processes = [
            subprocess.Popen(
                [sys.executable, tmp_path / "script.py", *types],
                env=os.environ | {"NUMBA_CACHE_DIR": str(cache)},
                stdout=subprocess.PIPE,
            )
            for types in lists
        ]
        return [int(process.communicate()[0]) for process in processes]

    return run


def test_processes_that_start_together_share_the_cache(compilations, tmp_path):
    assert compilations(*([dtype] for dtype in TYPES)) == [1, 1, 1]
    assert compilations(TYPES) == [0]
    cut_short, zeroed, _ = (tmp_path / "cache").glob("*/add_up-*")
    cut_short.write_bytes(cut_short.read_bytes()[:100])
    zeroed.write_bytes(zeroed.read_bytes()[:512] + bytes(512) + zeroed.read_bytes()[1024:])
    assert compilations(TYPES) == [2]


def test_a_machine_compiles_a_kernel_once(compilations):
    assert sorted(compilations(*[["int16"]] * 3)) == [0, 0, 1]


def test_a_subroutine_is_compiled_when_it_is_first_called(compilations):
    assert compilations(["int16"]) == [1]
    assert compilations(["-int16"]) == [1]
    assert compilations(["-int16"]) == [0]


def test_subroutines_that_have_not_run_can_be_compiled_ahead(compilations):
    assert compilations(["int16"]) == [1]
    assert compilations(["int16", "callees"]) == [1]
    assert compilations(["-int16"]) == [0]


def test_code_is_not_stored_as_that_of_a_version_installed_meanwhile(compilations):
    assert compilations(["upgrade", "int16"]) == [1]
    assert compilations(["int16"]) == [1]


def test_a_cache_that_cannot_be_written_costs_only_time(compilations, tmp_path):
    assert compilations(["int16"], cache=tmp_path / "script.py" / "no folder") == [1]
    assert os.listdir(tmp_path) == ["script.py"]
