import re
import subprocess
import sys
from pathlib import Path

import dtree

LAYERS = [
    "native", "tree", "data", "engine", "splits", "grow", "predict", "ensemble pruning evaluation",
    "report export editor", "estimators", "cli",
]  # fmt: skip


def test_imports_point_downward():
    height = {name: i for i, layer in enumerate(LAYERS) for name in layer.split()}
    upward = [
        (path.name, imported)
        for package in height
        for path in (Path(dtree.__file__).parent / package).rglob("*.py")
        for imported in re.findall(r"(?:from|import) dtree\.(\w+)", path.read_text("utf-8"))
        if height.get(imported, 0) > height[package]
    ]
    assert upward == []


def test_the_datasets_need_no_import_of_their_own():
    code = "import dtree; print(len(dtree.datasets.make_loans(3)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "3"
