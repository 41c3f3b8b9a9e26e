"""Small trees by search and linear splits: against the optimum, other oblique trees, and at scale.

`optimum` and `held-out` take parquet tables of numbers whose first column is the class.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import dask
import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

import dtree
from benchmarks import shapes
from benchmarks.harness import in_new_process, peak_bytes, print_table

SMALL = {"max_terms": 2, "n_candidates": 8}
Predict = Callable[[np.ndarray], np.ndarray]


def fit_dtree(X: np.ndarray, y: np.ndarray, **options: Any) -> Predict:
    return dtree.DecisionTreeClassifier(n_jobs=1, **options).fit(X, y).predict


def fit_contree(X: np.ndarray, y: np.ndarray) -> Predict:
    from pycontree import ConTree

    model = ConTree(max_depth=3)
    model.fit(X, y)
    return model.predict


def fit_ydf(X: np.ndarray, y: np.ndarray, **options: Any) -> Predict:
    """One unpruned tree on all the rows and columns. YDF's depth counts the leaves' level."""
    import ydf

    def table(rows: np.ndarray) -> dict[str, np.ndarray]:
        return {f"x{i}": column for i, column in enumerate(rows.T)}

    model = ydf.RandomForestLearner(
        label="y",
        num_trees=1,
        max_depth=4,
        min_examples=1,
        bootstrap_training_dataset=False,
        compute_oob_performances=False,
        num_candidate_attributes=-1,
        num_threads=1,
        **options,
    ).train(table(X) | {"y": y}, verbose=0)
    return lambda rows: model.predict_class(table(rows)).astype(int)


def fit_obliquetree(X: np.ndarray, y: np.ndarray) -> Predict:
    from obliquetree import Classifier

    model = Classifier(max_depth=3, n_pair=2, random_state=0)
    model.fit(X, y)
    return model.predict


SPARSE = {
    "split_axis": "SPARSE_OBLIQUE",
    "sparse_oblique_normalization": "STANDARD_DEVIATION",
    "sparse_oblique_weights": "CONTINUOUS",
    "sparse_oblique_num_projections_exponent": 2.0,
}
OPTIMUM = {
    "greedy": partial(fit_dtree, max_depth=3),
    "16 candidates": partial(
        fit_dtree, max_depth=3, criterion="misclassification", n_candidates=16
    ),
    "pycontree": fit_contree,
}
HELD_OUT = {
    "greedy, depth 3": partial(fit_dtree, max_depth=3),
    "greedy, depth 5": partial(fit_dtree, max_depth=5),
    "search": partial(fit_dtree, max_depth=3, n_candidates=8),
    "2 terms": partial(fit_dtree, max_depth=3, max_terms=2),
    "search, 2 terms": partial(fit_dtree, max_depth=3, **SMALL),
    "search, 3 terms": partial(fit_dtree, max_depth=3, max_terms=3, n_candidates=8),
    "YDF, 2 terms": partial(fit_ydf, sparse_oblique_max_num_features=2, **SPARSE),
    "YDF, any terms": partial(fit_ydf, **SPARSE),
    "obliquetree, 2 terms": fit_obliquetree,
}


def accuracies(fits: dict[str, Any], paths: list[Path], n_folds: int) -> Iterator[list[str]]:
    """With no folds, on the training rows. The last column is the CPU time of all the fits."""
    frames = map(pd.read_parquet, paths)
    tables = [
        (own.iloc[:, 1:].to_numpy(float), own.iloc[:, 0].factorize(True)[0]) for own in frames
    ]
    for name, fit in fits.items():
        fit(*(own[:: len(own) // 100] for own in tables[0]))
        means, seconds = [], 0.0
        for X, y in tables:
            folds = (
                KFold(n_folds, shuffle=True, random_state=0).split(X) if n_folds else [(..., ...)]
            )
            scores = []
            for train, test in folds:
                started = time.process_time()
                predict = fit(X[train], y[train])
                seconds += time.process_time() - started
                scores.append(100 * np.mean(predict(X[test]) == y[test]))
            means.append(np.mean(scores))
        yield [name, *(f"{own:.2f}" for own in (*means, np.mean(means))), f"{seconds:.2f} s"]


def at_scale(n_rows: int, limit: str | None, options: dict[str, Any]) -> list[str]:
    model = dtree.DecisionTreeClassifier(max_depth=4, n_jobs=1, **options)
    model.fit(shapes.make("dense", 120_000), "y")
    folder, started = shapes.parquet("dense", n_rows), time.process_time()
    with dask.config.set({"dtree.memory-limit": limit} if limit else {}):
        model.fit(folder, "y")
    seconds, peak = time.process_time() - started, peak_bytes()
    accuracy = model.evaluate(shapes.held_out("dense"), "y").accuracy
    return [f"{seconds:.1f} s", f"{peak / 1e9:.2f} GB", f"{accuracy:.2%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["optimum", "held-out", "scale"])
    parser.add_argument("tables", nargs="*", type=Path)
    parser.add_argument("--without", nargs="*", default=[], help="Contenders to leave out.")
    parser.add_argument("--rows", type=int, default=10**7)
    given = parser.parse_args()
    if given.part == "scale":
        in_new_process(shapes.parquet, "dense", given.rows)
        rows = (
            [name, limit or "none", *in_new_process(at_scale, given.rows, limit, options)]
            for limit in (None, "1GB")
            for name, options in (("greedy", {}), ("search, 2 terms", SMALL))
        )
        return print_table(["tree", "memory limit", "CPU", "peak memory", "held out"], rows)
    fits, n_folds = (OPTIMUM, 0) if given.part == "optimum" else (HELD_OUT, 3)
    fits = {name: fit for name, fit in fits.items() if name not in given.without}
    header = ["tree", *(path.stem for path in given.tables), "mean", "CPU"]
    print_table(header, accuracies(fits, given.tables, n_folds))


if __name__ == "__main__":
    main()
