import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import dtree

ROOT = Path(dtree.__file__).parent
LAYERS = [
    "native", "tree", "data", "engine", "histogram", "criteria", "splits", "grow", "derive",
    "sketch", "predict", "losses pruning evaluation", "ensemble", "report export editor explain",
    "monitoring", "estimators", "cli",
]  # fmt: skip


def imports_by_module():
    found = {}
    for path in ROOT.glob("*/**/*.py"):
        name = ".".join(path.relative_to(ROOT.parent).with_suffix("").parts)
        nodes = ast.walk(ast.parse(path.read_text("utf-8")))
        imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
        found[name.removesuffix(".__init__")] = {
            own for own in imported if own.startswith("dtree.")
        }
    return found


def test_imports_point_downward_and_make_no_cycle():
    height = {name: i for i, layer in enumerate(LAYERS) for name in layer.split()}
    imports = imports_by_module()
    upward = [
        (name, other)
        for name, others in imports.items()
        for other in others
        if height.get(other.split(".")[1], 0) > height[name.split(".")[1]]
    ]
    assert upward == []
    graphlib.TopologicalSorter(imports).prepare()


def test_an_estimator_has_few_ancestors():
    for name in dtree.__all__:
        ancestors = getattr(getattr(dtree, name), "__mro__", ())
        assert sum(own.__module__.startswith("dtree.") for own in ancestors) <= 7


def test_a_type_checker_sees_the_parameters(tmp_path):
    pytest.importorskip("mypy")
    names = [name for name in dtree.__all__ if name.endswith(("Classifier", "Regressor"))]
    right = [
        f"dtree.{n}({', '.join(f'{p}=value' for p in getattr(dtree, n)._parameters)})"
        for n in names
    ]
    wrong = [f"dtree.{name}(n_job=1)" for name in names]
    wrong += ["dtree.C45Classifier(missing='stop')", "dtree.DecisionTreeRegressor(tree_=value)"]
    lines = ["import dtree, typing", "value: typing.Any", *right, *wrong]
    (tmp_path / "use.py").write_text("\n".join(lines))
    options = ["--follow-imports=silent", "--no-site-packages", "--no-error-summary"]
    command = [sys.executable, "-m", "mypy", *options, "--cache-dir", tmp_path, tmp_path / "use.py"]
    said = subprocess.run(command, cwd=ROOT.parent, capture_output=True, text=True).stdout
    errors = [int(line.split(":")[1]) for line in said.splitlines() if ": error:" in line]
    assert errors == list(range(3 + len(right), 1 + len(lines))), said


def test_the_datasets_need_no_import_of_their_own():
    code = "import dtree; print(len(dtree.datasets.make_loans(3)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "3"
