"""One table as users might hold it: through each interface, and in awkward shapes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import dask.dataframe as dd
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks import peers


class Given(NamedTuple):
    data: Any  # What dtree is given: an input with the column `y`, or a pair of arrays.
    read: Callable[[], pa.Table]  # How a peer gets a table from the same input.


def _stored(table: pa.Table, folder: Path, n_files: int = 1, **options: Any) -> Given:
    size = -(-len(table) // n_files)
    for i in range(0, len(table), size):
        pq.write_table(table[i : i + size], folder / f"{i:09}.parquet", **options)
    text = [field.name for field in table.schema if pa.types.is_dictionary(field.type)]
    return Given(folder, lambda: pq.read_table(folder, read_dictionary=text))


def _csv(table: pa.Table, folder: Path) -> Given:
    pyarrow.csv.write_csv(table, folder / "data.csv")
    return Given(folder / "data.csv", lambda: pyarrow.csv.read_csv(folder / "data.csv"))


def _dask_frame(table: pa.Table, folder: Path) -> Given:
    lazy = dd.read_parquet(_stored(table, folder, 4).data)
    return Given(lazy, lambda: pa.Table.from_pandas(lazy.compute(), preserve_index=False))


def _in_memory(data: Any, to_arrow: Callable[[Any], pa.Table]) -> Given:
    return Given(data, lambda: to_arrow(data))


def _arrays(table: pa.Table, _: Path) -> Given:
    X = np.ascontiguousarray(peers.as_matrix(table)[:, :-1])
    return Given((X, table["y"].to_numpy()), lambda: table)


def _changed(change: Callable[[int, np.ndarray], Any], **options: Any) -> Callable[..., Given]:
    def make(table: pa.Table, folder: Path) -> Given:
        columns = [change(i, column.to_numpy()) for i, column in enumerate(table.columns[:-1])]
        return _stored(pa.table([*columns, table["y"]], table.column_names), folder, **options)

    return make


def _mostly_null(i: int, values: np.ndarray) -> pa.Array:
    return pa.array(values, mask=np.random.default_rng(i).random(len(values)) < 0.9)


def _long_strings(i: int, values: np.ndarray) -> Any:
    if i % 7:
        return values
    levels = np.clip(30 * values + 100, 0, 199).astype(np.int32)
    return pa.DictionaryArray.from_arrays(levels, [f"{'long' * 50} {k}" for k in range(200)])


def _wide(table: pa.Table, folder: Path) -> Given:
    rows, rng = table[: max(len(table) // 70, 1000)], np.random.default_rng(0)
    noise = {f"n{i}": rng.standard_normal(len(rows), np.float32) for i in range(1972)}
    columns = dict(zip(rows.column_names, rows.columns, strict=True))
    return _stored(pa.table(noise | columns), folder)


def _many_classes(table: pa.Table, folder: Path) -> Given:
    rows = table[: max(len(table) // 20, 1000)]
    score = rows["x0"].to_numpy() + np.random.default_rng(0).normal(size=len(rows))
    return _stored(rows.set_column(28, "y", [score.argsort().argsort() * 100 // len(rows)]), folder)


INTERFACES: dict[str, Callable[[pa.Table, Path], Given]] = {
    "parquet": _stored,
    "CSV": _csv,
    "Dask DataFrame": _dask_frame,
    "pandas": lambda table, _: _in_memory(table.to_pandas(), pa.Table.from_pandas),
    "Polars": lambda table, _: _in_memory(pl.from_arrow(table), pl.DataFrame.to_arrow),
    "NumPy": _arrays,
    "cluster": _stored,
    "command line": _stored,
}
SHAPES: dict[str, Callable[[pa.Table, Path], Given]] = {
    "sorted rows": lambda table, folder: _stored(table.sort_by("x0"), folder),
    "float64 and int64": _changed(
        lambda i, x: x.astype(float) if i % 2 else (x * 1e12).astype(int)
    ),
    "90% null": _changed(_mostly_null),
    "long strings": _changed(_long_strings, store_schema=False),
    "zstd": lambda table, folder: _stored(table, folder, compression="zstd"),
    "small files": lambda table, folder: _stored(table, folder, min(len(table) // 200, 5000)),
    "2,000 columns": _wide,
    "100 classes": _many_classes,
}
