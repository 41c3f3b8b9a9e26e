"""From one CSV file to a depth-10 tree, against LightGBM, which is handed it by Arrow's reader."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dask
import pyarrow.csv

from benchmarks import peers, shapes
from benchmarks.harness import measure, print_table
from benchmarks.trees import DEPTH, fit_dtree, quality


def csv_file(shape: str, n_rows: int) -> Path:
    path = shapes.FOLDER / f"{shape}-{n_rows}.csv"
    if not path.exists():
        shapes.FOLDER.mkdir(parents=True, exist_ok=True)
        pyarrow.csv.write_csv(shapes.make(shape, n_rows), draft := path.with_suffix(".tmp"))
        draft.rename(path)
    return path


def fit_lightgbm(path: Path, shape: str) -> Any:
    options = pyarrow.csv.ConvertOptions(strings_can_be_null=True, auto_dict_encode=True)
    options.auto_dict_max_cardinality = 1000
    X, y, categories = peers.as_numbers(pyarrow.csv.read_csv(path, convert_options=options))
    return peers.lightgbm(
        X, y, categories, X.column_names, 1, DEPTH, learning_rate=1, force_col_wise=True
    )


def compare(n_rows: int) -> Iterator[list[str]]:
    for shape in ("dense", "mixed"):
        path, small = csv_file(shape, n_rows), csv_file(shape, 120_000)
        for name, fit in {"LightGBM": fit_lightgbm, "dtree, exact": fit_dtree}.items():
            found = measure(fit, path, shape, warm_up=(small, shape), score=quality)
            memory = f"{found.peak_bytes / 1e6:,.0f} MB"
            yield [shape, name, f"{found.seconds:.1f} s", memory, found.score]


def fit_within(limit: str, path: Path) -> Any:
    with dask.config.set({"dtree.memory-limit": limit}):
        return fit_dtree(path, "mixed")


def beyond_memory(n_rows: int, copies: int = 8, limit: str = "1GB") -> Iterator[list[str]]:
    header, rows = csv_file("mixed", n_rows).read_bytes().split(b"\n", 1)
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder, "large.csv")).open("wb") as stream:
            stream.writelines([header, b"\n", *[rows] * copies])
        found = measure(fit_within, limit, path, warm_up=(limit, csv_file("mixed", 120_000)))
        size, memory = f"{path.stat().st_size / 1e9:.1f} GB", f"{found.peak_bytes / 1e6:,.0f} MB"
    yield [f"{copies * n_rows:,}", size, limit, f"{found.seconds:.1f} s", memory]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--beyond-memory", action="store_true", help="8 copies in 1 GB, no peer")
    given = parser.parse_args()
    if given.beyond_memory:
        print_table(["rows", "file", "limit", "time", "peak memory"], beyond_memory(given.rows))
    else:
        print_table(["table", "", "time", "peak memory", "accuracy"], compare(given.rows))
