"""How long a model takes to show, export, save and use.

python -m benchmarks.showing [views | calls]
"""

import argparse
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime
import pandas as pd

import dtree
from benchmarks import PLAIN_FOREST, shapes
from benchmarks.harness import best_of, print_table
from dtree.datasets import make_loans


def view_rows() -> Iterator[list[str]]:
    training, held_out = make_loans(50_000), make_loans(20_000, seed=1)
    model = dtree.DecisionTreeClassifier(max_leaf_nodes=1000, max_depth=None, missing="surrogate")
    model.fit(training, "status")
    jobs = {
        "to_text()": model.to_text,
        "rules()": lambda: str(model.rules()),
        "to_sql()": model.to_sql,
        "to_onnx()": lambda: model.to_onnx().SerializeToString(),
        "to_dot()": model.to_dot,
        "to_svg(max_leaves=None)": lambda: model.to_svg(max_leaves=None),
        "to_html(X, y)": lambda: model.to_html(held_out, "status"),
    }
    for name, job in jobs.items():
        seconds, made = best_of(2, job)  # The first call also imports libraries and loads kernels.
        yield [f"`{name}`", f"{seconds:.2f}", f"{len(made) / 1000:,.0f}"]


def _cases() -> dict[str, tuple[Any, pd.DataFrame]]:
    small, large = (shapes.make("mixed", n_rows).to_pandas() for n_rows in (1000, 100_000))
    many = shapes.make("regression", 100_000).to_pandas()
    many["y"] = pd.qcut(many["y"], 100, labels=False)
    tree = partial(dtree.DecisionTreeClassifier, max_depth=10)
    return {
        "tree": (tree(), small),
        "100-tree forest": (dtree.RandomForestClassifier(**PLAIN_FOREST), small),
        "100 boosting rounds": (dtree.GradientBoostingClassifier(n_estimators=100), small),
        "tree on more rows": (tree(), large),
        "surrogates": (tree(missing="surrogate"), large),
        "fractional rows": (tree(missing="fractional"), large),
        "full depth": (tree(max_depth=None), large),
        "100 classes": (tree(), many),
    }


def call_times(model: Any, rows: pd.DataFrame, path: Path) -> dict[str, str]:
    """Each call's milliseconds, on the rows that the model is fitted on."""
    model.fit(rows, "y")
    onnxruntime.disable_telemetry_events()
    graph, inputs = model.to_onnx().SerializeToString(), model.onnx_inputs(rows)
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    jobs = {
        "`predict`": lambda: model.predict(rows),
        "ONNX run": lambda: session.run(None, inputs),
        "`evaluate`": lambda: model.evaluate(rows, "y"),
        "`prune(X, y)`": hasattr(model, "prune") and (lambda: model.prune(rows, "y")),
        "`save`": lambda: model.save(path),
        "`load`": lambda: dtree.load(path),
        "`to_sql`": model.to_sql,
        "`to_html(X, y)`": lambda: model.to_html(rows, "y"),
    }
    size = {"rows": f"{len(rows):,}", "leaves": f"{model._predictor.n_leaves:,}"}
    return size | {
        name: f"{1000 * best_of(2, job)[0]:,.0f}" if job else "" for name, job in jobs.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["views", "calls"])
    part = parser.parse_args().part
    if part != "calls":
        print_table(["method", "seconds", "kB"], view_rows())
    if part != "views":
        with tempfile.TemporaryDirectory() as folder:
            found = {name: call_times(*own, Path(folder, "m")) for name, own in _cases().items()}
        print_table(
            ["model", *found["tree"]], ([name, *own.values()] for name, own in found.items())
        )


if __name__ == "__main__":
    main()
