"""CART with surrogates and cross-validation against rpart, the cost of folds, and of pruning.

python -m benchmarks.cart rpart|folds|pruning [--rows N]
"""

import argparse
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import dtree
from benchmarks import shapes
from benchmarks.harness import best_of, measure, print_table

CP = 0.001
LIKE_RPART = {
    "missing": "surrogate",
    "min_samples_split": 20,
    "min_samples_leaf": 7,
    "max_depth": 30,
    "max_exact_levels": None,
    "cp": CP,
    "cv": 10,
}
# Only the call to rpart is timed: its table is already in memory.
_RPART = """
arguments <- commandArgs(TRUE)
setwd(arguments[1])
read <- function(file) {
    values <- readBin(file, "double", file.size(file) / 8)
    values[is.nan(values)] <- NA
    if (endsWith(file, "factor")) factor(values) else values
}
files <- list.files()
rows <- as.data.frame(setNames(lapply(files, read), sub("^[0-9]+-(.*)[.].*", "\\\\1", files)))
library(rpart)
time <- system.time(fit <- rpart(y ~ ., rows, cp = as.numeric(arguments[2]), xval = 10))
cat(time[["elapsed"]], tail(fit$cptable, 1)[2:4])
"""


def fit(path: Path, options: dict[str, Any]) -> Any:
    kind = "Regressor" if path.name.startswith("regression") else "Classifier"
    return getattr(dtree, f"DecisionTree{kind}")(**{"max_depth": 10} | options).fit(path, "y")


def last_row(model: Any, *_: Any) -> list[float]:
    return model.cp_table().iloc[-1][["nsplit", "rel_error", "xerror"]].tolist()


def run_rpart(path: Path) -> list[float]:
    """Its seconds, and the last row of its cp table."""
    table = pq.read_table(path)
    with tempfile.TemporaryDirectory() as folder:
        for i, name in enumerate(table.column_names):
            column = table[name].combine_chunks()
            factor = name == "y" or pa.types.is_string(column.type)
            if factor:
                column = column.dictionary_encode().indices
            values = column.to_numpy(zero_copy_only=False).astype(float)
            values.tofile(Path(folder, f"{i:03}-{name}.{'factor' if factor else 'number'}"))
        command = ["Rscript", "-", folder, str(CP)]
        done = subprocess.run(command, input=_RPART, stdout=subprocess.PIPE, text=True, check=True)
    return [float(word) for word in done.stdout.split()]


def against_rpart(n_rows: int = 1_000_000) -> None:
    path, small = shapes.parquet("mixed", n_rows), shapes.parquet("mixed", 120_000)
    ours = measure(fit, path, LIKE_RPART, warm_up=(small, LIKE_RPART), score=last_row)
    results = {"dtree": [ours.seconds, *ours.score], "rpart": run_rpart(path)}
    print_table(
        ["", "seconds", "times dtree's", "splits", "rel_error", "xerror"],
        (
            [name, f"{time:.1f}", f"{time / ours.seconds:.1f}", int(n), f"{own:.4f}", f"{held:.4f}"]
            for name, (time, n, own, held) in results.items()
        ),
    )


def cost_of_folds(n_rows: int = 1_000_000) -> None:
    def row(shape: str, options: dict[str, Any]) -> list[str]:
        path = shapes.parquet(shape, n_rows)
        fit(path, options | {"pruning": "auto", "max_depth": 2})
        one, auto, folds = (
            best_of(repeats, fit, path, options | more)[0]
            for repeats, more in ((3, {}), (2, {"pruning": "auto"}), (2, {"cv": 10}))
        )
        name = ", ".join([shape, *options.values()])
        return [name, f"{one:.2f}", f"{auto:.2f}", f"{folds:.2f}", f"{folds / one:.1f}"]

    jobs = [("dense", {}), ("regression", {}), ("mixed", {}), ("mixed", {"missing": "surrogate"})]
    header = ["table", "one tree, s", 'pruning="auto", s', "cv=10, s", "cv=10 / one tree"]
    print_table(header, (row(*job) for job in jobs))


def cost_of_pruning(n_rows: int = 50_001) -> None:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 4))
    y = X[:, 0] + rng.normal(size=n_rows)
    model = dtree.DecisionTreeRegressor(max_depth=None).fit(X, y)
    jobs = {
        "`prune(cp=1e-5)`": lambda: model.prune(cp=1e-5),
        "`prune(ccp_alpha=1e-5)`": lambda: model.prune(ccp_alpha=1e-5),
        "`cp_table()`": model.cp_table,
        "`prune(n_leaves=100)`": lambda: model.prune(n_leaves=100),
    }
    print_table(
        [f"{model.tree_.n_nodes:,} nodes", "seconds"],
        ([name, f"{best_of(2, job)[0]:.3f}"] for name, job in jobs.items()),
    )


def main() -> None:
    parts: dict[str, Any] = {
        "rpart": against_rpart,
        "folds": cost_of_folds,
        "pruning": cost_of_pruning,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=list(parts))
    parser.add_argument("--rows", type=int)
    options = parser.parse_args()
    parts[options.part](*filter(None, [options.rows]))


if __name__ == "__main__":
    main()
