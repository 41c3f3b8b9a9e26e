"""`evaluate` against `predict`, and each step of the editor.

python -m benchmarks.judge [evaluate | editor] [--rows N] [--shapes dense,mixed] [--missing RULE]
"""

import argparse
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow.parquet as pq

import dtree
from benchmarks import shapes
from benchmarks.harness import best_of, print_table


def _fit(shape: str, family: str = "DecisionTree", **parameters: Any) -> Any:
    kind = getattr(dtree, family + ("Regressor" if shape == "regression" else "Classifier"))
    return kind(**parameters).fit(shapes.make(shape, 200_000, seed=10**6), "y")


def evaluation_rows(shape: str, n_rows: int) -> Iterator[list[str]]:
    """Predictions from parquet are computed into memory."""
    folder = shapes.parquet(shape, n_rows)
    models = {"tree, depth 10": _fit(shape, max_depth=10)}
    if shape == "dense":
        models["forest, 10 trees"] = _fit(shape, "RandomForest", n_estimators=10, max_depth=10)
    for name, model in models.items():
        for place, data in {"parquet": folder, "Arrow table": pq.read_table(folder)}.items():

            def predict(model: Any = model, data: Any = data) -> Any:
                found = model.predict(data)
                return found.compute() if hasattr(found, "compute") else found

            rounds = [
                (best_of(1, predict)[0], best_of(1, model.evaluate, data, "y")[0]) for _ in range(3)
            ]
            predicting, evaluating = map(min, zip(*rounds, strict=True))
            times = f"{predicting:.2f} s", f"{evaluating:.2f} s", f"{evaluating / predicting:.2f}"
            yield [shape, name, place, *times]


def _steps(editor: Any) -> dict[str, Callable[[], Any]]:
    """Steps at the root move the most rows. At a depth, the node is the largest with a cut-off."""
    nodes = editor.model.nodes()
    cut = nodes[nodes["feature"].str.startswith("x", na=False)]
    upper, deep = (int(cut[cut["depth"] == depth]["rows"].idxmax()) for depth in (2, 4))
    return {
        "`candidates` of the root": lambda: editor.candidates(0),
        "`candidates` of its child": lambda: editor.candidates(1),
        "`candidates` at depth 4": lambda: editor.candidates(deep),
        "`worth` of a feature at the root": lambda: editor.worth(0, "x4"),
        "`split` the root on a feature": lambda: editor.split(0, "x4").undo(),
        "`split` the root at three cut-offs": lambda: editor.split(0, "x4", [-1, 0, 1]).undo(),
        "`move_cut` at the root": lambda: editor.move_cut(0, 0.3).undo(),
        "`move_cut` at depth 2": lambda: editor.move_cut(upper, 0.3).undo(),
        "`add_cut` at the root": lambda: editor.add_cut(0, 1.7).undo(),
        "`send_missing` at the root": lambda: editor.send_missing(0, "own").undo(),
        "`grow` two levels at depth 4": lambda: editor.grow(deep, max_depth=2).undo(),
        "`collapse`, `model` and `undo`": lambda: editor.collapse(1).model and editor.undo(),
    }


def editor_times(shape: str, n_rows: int, **parameters: Any) -> dict[str, float]:
    model = _fit(shape, **parameters)
    for step in _steps(model.edit(shapes.held_out(shape), "y")).values():
        step()  # Loads the kernels.
    opening, editor = best_of(2, model.edit, shapes.parquet(shape, n_rows), "y")
    times = {name: best_of(2, step)[0] for name, step in _steps(editor).items()}
    return {"`edit`: read, encode and recount": opening} | times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["evaluate", "editor"])
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--shapes", default="dense,mixed,regression")
    parser.add_argument("--depth", type=int, default=10, help="Of the tree that is edited.")
    parser.add_argument("--missing", default="learn", help="Of the tree that is edited.")
    options = parser.parse_args()
    names = options.shapes.split(",")
    if options.part != "editor":
        header = ["table", "model", "input", "`predict`", "`evaluate`", "ratio"]
        print_table(header, (row for own in names for row in evaluation_rows(own, options.rows)))
    if options.part != "evaluate":
        parameters = {"max_depth": options.depth, "missing": options.missing}
        columns = [editor_times(name, options.rows, **parameters) for name in names]
        rows = ([step, *(f"{own[step]:.2f} s" for own in columns)] for step in columns[0])
        print_table(["step", *names], rows)


if __name__ == "__main__":
    main()
