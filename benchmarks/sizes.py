"""How a depth-10 tree's time follows its rows and its files, beside the time only to read them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from benchmarks import shapes
from benchmarks.harness import best_of, in_new_process, print_table
from benchmarks.trees import fit_dtree_binned

TABLES = [*((10**power, None) for power in range(3, 8)), (10**6, 1000)]


def time_table(folder: Path) -> tuple[float, float]:
    fit_dtree_binned(shapes.parquet("dense", 120_000), "dense")
    return best_of(4, fit_dtree_binned, folder, "dense")[0], best_of(3, pq.read_table, folder)[0]


def rows() -> Iterator[list[Any]]:
    for n_rows, n_files in TABLES:
        folder = shapes.parquet("dense", n_rows, n_files)
        times = (f"{seconds:.3f}" for seconds in in_new_process(time_table, folder))
        yield [f"{n_rows:,}", f"{len(list(folder.glob('*.parquet'))):,}", *times]


if __name__ == "__main__":
    print_table(["rows", "files", "dtree, 256 bins, s", "Arrow's `read_table`, s"], rows())
