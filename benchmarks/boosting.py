"""100 rounds of depth-6 boosting from parquet, against the peers at their default bins."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import peers, shapes
from benchmarks.harness import measure, print_table

ROWS = {"dense": 10**6, "mixed": 10**6, "wide": 100_000, "classes": 200_000, "regression": 10**6}
DEPTH = 6


def fit_dtree(folder: Path, shape: str, rounds: int) -> Any:
    import dtree

    kind = (
        dtree.GradientBoostingRegressor
        if shape == "regression"
        else dtree.GradientBoostingClassifier
    )
    return kind(n_estimators=rounds, max_depth=DEPTH).fit(folder, "y")


def fit_lightgbm(folder: Path, shape: str, rounds: int, **options: Any) -> Any:
    X, y, categories = peers.read_numbers(folder)
    options |= {"objective": "regression" if shape == "regression" else "binary", "lambda_l2": 1}
    if shape == "classes":
        options |= {"objective": "multiclass", "num_class": 10}
    return peers.lightgbm(X, y, categories, X.column_names, rounds, DEPTH, **options)


def fit_quantized(folder: Path, shape: str, rounds: int) -> Any:
    return fit_lightgbm(folder, shape, rounds, use_quantized_grad=True)


def fit_xgboost(folder: Path, shape: str, rounds: int) -> Any:
    X, y, categories = peers.read_numbers(folder)
    options: dict[str, Any] = {
        "objective": "reg:squarederror" if shape == "regression" else "binary:logistic"
    }
    if shape == "classes":
        options = {"objective": "multi:softprob", "num_class": 10}
    return peers.xgboost(
        peers.as_matrix(X), y, categories, X.column_names, rounds, DEPTH, eta=0.1, **options
    )


def held_out_loss(model: Any, folder: Path, shape: str, rounds: int) -> float:
    """The log loss or, for regression, the mean squared error."""
    table = shapes.held_out(shape, 100_000)
    y = table["y"].to_numpy()
    if type(model).__module__.startswith("dtree"):
        found = getattr(model, "predict_proba", model.predict)(table)
    else:
        found = peers.predict(model, table)
    if shape == "regression":
        return float(np.mean((found - y) ** 2))
    found = found if found.ndim == 2 else np.stack([1 - found, found], axis=1)
    return float(-np.log(found[np.arange(len(y)), y]).mean())


CONTENDERS = {
    "LightGBM": fit_lightgbm,
    "XGBoost": fit_xgboost,
    "LightGBM, quantized": fit_quantized,
    "dtree": fit_dtree,
}


def compare(shape: str, n_rows: int, rounds: int) -> Iterator[list[str]]:
    folder, small = shapes.parquet(shape, n_rows), shapes.parquet(shape, 20_000)
    found = {
        name: measure(fit, folder, shape, rounds, warm_up=(small, shape, 2), score=held_out_loss)
        for name, fit in CONTENDERS.items()
    }
    for name, own in found.items():
        ratio = "" if name == "dtree" else f"{own.seconds / found['dtree'].seconds:.1f}x"
        yield [f"{shape}, {n_rows:,}", name, f"{own.seconds:.2f}", ratio, f"{own.score:.4f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", default=list(ROWS), choices=list(ROWS))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of rows")
    parser.add_argument("--rounds", type=int, default=100)
    given = parser.parse_args()
    print_table(
        ["shape, rows", "program", "seconds", "times dtree's", "held-out loss"],
        (
            row
            for shape in given.shapes
            for row in compare(shape, int(given.scale * ROWS[shape]), given.rounds)
        ),
    )


if __name__ == "__main__":
    main()
