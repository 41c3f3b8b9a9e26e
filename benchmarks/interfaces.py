"""An exact depth-10 tree through every interface and on awkward tables, beside the fastest peer.

The peer is LightGBM's one binned tree or, where that is faster, scikit-learn's. Each side starts
from the same input, and pays for any conversion that it needs.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from sklearn.tree import DecisionTreeClassifier

import dtree
from benchmarks import peers, shapes
from benchmarks.harness import best_of, print_table

Case = tuple[Any, Callable[[], pa.Table]]  # What dtree is given, and how the peer gets a table.


def _stored(table: pa.Table, folder: Path, n_files: int = 1, **options: Any) -> Case:
    size = -(-len(table) // n_files)
    for i in range(0, len(table), size):
        pq.write_table(table[i : i + size], folder / f"{i:09}.parquet", **options)
    text = [field.name for field in table.schema if pa.types.is_string(field.type)]
    return folder, lambda: pq.read_table(folder, read_dictionary=text)


def _with_features(table: pa.Table, change: Callable[[int, np.ndarray], Any]) -> pa.Table:
    columns = [change(i, column.to_numpy()) for i, column in enumerate(table.columns[:-1])]
    return pa.table([*columns, table["y"]], names=table.column_names)


def cases(table: pa.Table) -> dict[str, Callable[[Path], Case]]:
    n_rows, rng = len(table), np.random.default_rng(0)

    def csv(folder: Path) -> Case:
        pyarrow.csv.write_csv(table, folder / "data.csv")
        return folder / "data.csv", lambda: pyarrow.csv.read_csv(folder / "data.csv")

    def frame(folder: Path) -> Case:
        lazy = dd.read_parquet(_stored(table, folder, 4)[0])
        return lazy, lambda: pa.Table.from_pandas(lazy.compute(), preserve_index=False)

    def in_memory(data: Any, to_arrow: Callable[[Any], pa.Table]) -> Case:
        return data, lambda: to_arrow(data)

    def wide(folder: Path) -> Case:
        rows = table[: max(n_rows // 70, 1000)]
        noise = {f"n{i}": rng.standard_normal(len(rows), np.float32) for i in range(1972)}
        return _stored(
            pa.table(noise | dict(zip(rows.column_names, rows.columns, strict=True))), folder
        )

    def changed(change: Callable[[int, np.ndarray], Any]) -> Callable[[Path], Case]:
        return lambda folder: _stored(_with_features(table, change), folder)

    def classes(folder: Path) -> Case:
        rows = table[: max(n_rows // 20, 1000)]
        score = rows["x0"].to_numpy() + rng.normal(size=len(rows))
        return _stored(
            rows.set_column(28, "y", [score.argsort().argsort() * 100 // len(rows)]), folder
        )

    words = pa.array([f"{'long' * 50} {i}" for i in range(200)])
    return {
        "parquet": lambda folder: _stored(table, folder),
        "CSV": csv,
        "Dask DataFrame": frame,
        "pandas": lambda _: in_memory(table.to_pandas(), pa.Table.from_pandas),
        "Polars": lambda _: in_memory(pl.from_arrow(table), pl.DataFrame.to_arrow),
        "NumPy": lambda _: (
            (np.ascontiguousarray(peers.as_matrix(table)[:, :-1]), table["y"].to_numpy()),
            lambda: table,
        ),
        "sorted rows": lambda folder: _stored(table.sort_by("x0"), folder),
        "float64 and int64": changed(
            lambda i, x: x.astype(float) if i % 2 else (x * 1e12).astype(int)
        ),
        "90% null": changed(lambda i, x: pa.array(x, mask=rng.random(n_rows) < 0.9)),
        "long strings": changed(
            lambda i, x: x if i % 7 else words.take(np.clip(30 * x + 100, 0, 199).astype(int))
        ),
        "zstd": lambda folder: _stored(table, folder, compression="zstd"),
        "200 rows a file": lambda folder: _stored(table, folder, min(n_rows // 200, 5000)),
        "2,000 columns": wide,
        "100 classes": classes,
    }


def _fit_dtree(data: Any) -> Any:
    return dtree.DecisionTreeClassifier().fit(*data if isinstance(data, tuple) else (data, "y"))


def _fit_lightgbm(read: Callable[[], pa.Table]) -> None:
    X, y, categories = peers.as_numbers(read())
    options = {"objective": "multiclass", "num_class": y.max() + 1} if y.max() > 1 else {}
    peers.lightgbm(X, y, categories, X.column_names, 1, 10, force_col_wise=True, **options)


def _fit_scikit_learn(read: Callable[[], pa.Table]) -> None:
    X, y, _ = peers.as_numbers(read())
    DecisionTreeClassifier(max_depth=10).fit(peers.as_matrix(X), y)


def compare(n_rows: int, only: list[str] | None) -> Iterator[list[str]]:
    for name, make in cases(shapes.make("dense", n_rows)).items():
        if only and name not in only:
            continue
        with tempfile.TemporaryDirectory() as folder:
            data, read = make(Path(folder))
            ours, model = best_of(2, _fit_dtree, data)
            used = int(model.tree_.rows[0])
            rivals = {"LightGBM": _fit_lightgbm}
            if used * model.n_features_in_ <= 200_000:
                rivals["scikit-learn"] = _fit_scikit_learn
            theirs, peer = min(
                (best_of(1 + (n_rows < 10**5), fit, read)[0], n) for n, fit in rivals.items()
            )
        yield [name, f"{used:,}", f"{ours:.3f}", peer, f"{theirs:.3f}", f"{theirs / ours:.1f}x"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 100_000, 10**7])
    parser.add_argument("--only", nargs="+", help="names of cases")
    given = parser.parse_args()
    _fit_dtree(shapes.make("dense", 200_000))
    print_table(
        ["input", "rows", "dtree, s", "fastest peer", "its s", "ratio"],
        (row for n_rows in given.rows for row in compare(n_rows, given.only)),
    )
