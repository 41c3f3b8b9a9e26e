"""From parquet to one depth-10 tree: time, peak memory and held-out quality, against the peers."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import peers, shapes
from benchmarks.harness import measure, print_table

ROWS = {"dense": 10**7, "wide": 500_000, "skewed": 3 * 10**6}
DEPTH = 10


def fit_dtree(folder: Path, shape: str, max_bins: int | None = None) -> Any:
    import dtree

    kind = dtree.DecisionTreeRegressor if shape == "regression" else dtree.DecisionTreeClassifier
    return kind(max_depth=DEPTH, max_bins=max_bins).fit(folder, "y")


def fit_dtree_binned(folder: Path, shape: str) -> Any:
    return fit_dtree(folder, shape, 256)


def fit_lightgbm(folder: Path, shape: str) -> Any:
    """One squared-error tree on a 0/1 target is the Gini tree. Ten classes take a tree each."""
    X, y, categories = peers.read_numbers(folder)
    options = {"learning_rate": 1, "force_col_wise": True}
    if shape == "classes":
        options |= {"objective": "multiclass", "num_class": 10}
    return peers.lightgbm(X, y, categories, X.column_names, 1, DEPTH, **options)


def fit_xgboost(folder: Path, shape: str) -> Any:
    X, y, categories = peers.read_numbers(folder)
    options: dict[str, Any] = {"eta": 1, "lambda": 0}
    if shape == "classes":
        options |= {
            "objective": "multi:softprob",
            "num_class": 10,
            "multi_strategy": "multi_output_tree",
        }
    return peers.xgboost(peers.as_matrix(X), y, categories, X.column_names, 1, DEPTH, **options)


def quality(model: Any, folder: Path, shape: str) -> str:
    table = shapes.held_out(shape)
    ours, y = type(model).__module__.startswith("dtree"), table["y"].to_numpy()
    found = model.predict(table) if ours else peers.predict(model, table)
    if shape == "regression":
        return f"R² {1 - np.mean((found - y) ** 2) / y.var():.4f}"
    found = found.argmax(axis=1) if found.ndim == 2 else np.rint(found)
    return f"{np.mean(found == y):.2%}"


CONTENDERS = {
    "LightGBM": fit_lightgbm,
    "XGBoost": fit_xgboost,
    "dtree, 256 bins": fit_dtree_binned,
    "dtree, exact": fit_dtree,
}


def compare(shape: str, n_rows: int, names: list[str], peer_repeats: int) -> Iterator[list[str]]:
    folder, small = shapes.parquet(shape, n_rows), shapes.parquet(shape, 120_000)
    fastest = np.full(2, np.inf)
    for name in names:
        ours = name.startswith("dtree")
        found = measure(
            CONTENDERS[name],
            folder,
            shape,
            warm_up=(small, shape),
            repeats=3 if ours else peer_repeats,
            score=quality,
        )
        times = np.array([found.seconds, found.first_seconds])
        fastest = fastest if ours else np.minimum(fastest, times)
        yield [
            f"{shape}, {n_rows:,}",
            name,
            *(
                f"{own:.2f} ({peer / own:.1f}x)" if ours and peer < np.inf else f"{own:.2f}"
                for own, peer in zip(times, fastest, strict=True)
            ),
            f"{found.peak_bytes / 1e9:.2f}",
            found.score,
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", default=shapes.SHAPES, choices=shapes.SHAPES)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of rows")
    parser.add_argument("--without", nargs="+", default=[], choices=list(CONTENDERS))
    parser.add_argument("--peer-repeats", type=int, default=2)
    given = parser.parse_args()
    names = [name for name in CONTENDERS if name not in given.without]
    print_table(
        ["shape, rows", "program", "best fit, s", "first fit, s", "peak GB", "held out"],
        (
            row
            for shape in given.shapes
            for row in compare(
                shape, int(given.scale * ROWS.get(shape, 5 * 10**6)), names, given.peer_repeats
            )
        ),
    )


if __name__ == "__main__":
    main()
