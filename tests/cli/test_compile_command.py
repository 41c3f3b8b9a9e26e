"""`dtree compile`."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from dtree.cli import compile as compiling

SCRIPT = """
import importlib, pkgutil
import dtree
from dtree.cli.compile import command
from dtree.native.routines import ROUTINES

command([], standalone_mode=False)
for module in pkgutil.walk_packages(dtree.__path__, "dtree."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
print(*(name for name, routine in ROUTINES.items() if not routine.loaded))
"""
# Every criterion replaces these.
UNUSED = {f"dtree.criteria.base:Criterion.{name}" for name in ("impurity", "cut_gains")}


def test_it_reaches_every_kernel():
    """If not, have dtree/cli/compile.py do something that runs those that are left."""
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True)
    assert set(printed.splitlines()[-1].split()) <= UNUSED


def test_it_fails_if_the_kernels_were_not_written(monkeypatch, tmp_path):
    routine = SimpleNamespace(loaded={(): None}, path=lambda _: tmp_path / "lost to a full disk")
    monkeypatch.setattr(compiling, "FOLDER", tmp_path)
    monkeypatch.setattr(compiling, "ROUTINES", {"any": routine})
    for name in ("expect_usual", "_run_everything", "compile_callees"):
        monkeypatch.setattr(compiling, name, lambda *_: None)
    with pytest.raises(OSError, match="could not be written"):
        compiling.command([], standalone_mode=False)
