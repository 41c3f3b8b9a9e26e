"""Compiling routines one by one, and ahead of need."""

import itertools
import os
import subprocess
import sys

import numpy as np
import psutil
import pytest
from numba.core.errors import TypingError

from dtree.native import ahead
from dtree.native.jit import kernel, subroutine
from dtree.native.routines import ROUTINES, Subroutine
from dtree.native.spelling import parse, spell


@kernel
def read_parts(table, start, stop, out):
    part = table[start:stop]
    out[0], out[1] = len(part), part.size
    for row in range(len(part)):
        out[2] += part[row, -1] * part[-1 - row][np.uint64(0)] + len(part[row][start:])
    out[-1] = min(start, stop, 0.5) + max(start, np.int32(stop))


def test_indexing_is_as_numpy_has_it():
    table = np.arange(15.0).reshape(5, 3)
    for start, stop in itertools.product(range(-7, 8), repeat=2):
        found, expected = np.zeros((2, 4))
        read_parts(table, start, stop, found)
        read_parts.py_func(table, start, stop, expected)
        assert found.tolist() == expected.tolist()


@subroutine
def misspelled(out) -> None:
    out.no_such_name()


@kernel
def calls_if(condition, out):
    if condition:
        misspelled(out)
    out[0] = 1


def test_a_subroutine_that_fails_to_compile_stops_its_caller(monkeypatch):
    with pytest.raises(TypingError, match="no_such_name"):
        calls_if(True, out := np.zeros(1))

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Subroutine, "_compile", interrupt)
    with pytest.raises(KeyboardInterrupt):
        calls_if(True, out)
    assert out[0] == 0
    calls_if(False, out)
    assert out[0] == 1


def test_the_usual_routines_exist():
    """If not, run deploy/record_usual.py."""
    for line in ahead._masks():
        name, arguments = parse(line)
        assert ROUTINES[name].function.__code__.co_argcount == len(arguments), line
        assert parse(spell(name, arguments)) == (name, arguments)


def test_a_helper_fills_the_cache_and_leaves_with_its_parent(tmp_path):
    script = """
import time, psutil
from dtree.native import ahead, cache
ahead._count_helpers = lambda: 1
ahead._ask(["dtree.data.columns.column:_count int32/1Cr int64/1C", "no.such:routine"])
while not list(cache.FOLDER.glob("_count-*")):
    time.sleep(0.05)
print(psutil.Process().children()[0].pid)
"""
    settings = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    pid = int(subprocess.check_output([sys.executable, "-c", script], env=settings, timeout=120))
    assert not psutil.pid_exists(pid)
