"""What a tree with no parameters costs, from parquet.

python -m benchmarks.default_tree --rows 10000000
"""

import argparse
import warnings
from pathlib import Path
from typing import Any

import dask
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import dtree
from benchmarks import peers, shapes
from benchmarks.harness import measure, print_table

_PER_FILE = 1_000_000


def with_levels(n_rows: int, n_columns: int, n_levels: int) -> Path:
    """Ten numbers, and categories of which every other one bears on the target."""
    folder = shapes.FOLDER / f"levels-{n_columns}-{n_levels}-{n_rows}"
    if (folder / "_SUCCESS").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    names = pa.array([f"level {i}" for i in range(n_levels)])
    for part, start in enumerate(range(0, n_rows, _PER_FILE)):
        rng, n = np.random.default_rng(part), min(_PER_FILE, n_rows - start)
        x = rng.standard_normal((10, n), np.float32)
        columns = {f"x{i}": values for i, values in enumerate(x)}
        score = x[0] + x[1] * x[2] + rng.standard_normal(n)
        for i in range(n_columns):
            level = (n_levels * rng.random(n) ** 2).astype(np.int32)
            score += 0.5 * (i % 2 == 0) * np.random.default_rng(i).normal(size=n_levels)[level]
            columns[f"c{i}"] = names.take(level)
        table = pa.table(columns | {"y": (score > 0).astype(np.int8)})
        pq.write_table(table, folder / f"part-{part:04}.parquet")
    (folder / "_SUCCESS").touch()
    return folder


def fit(folder: Path, options: dict[str, Any] | None) -> int:
    """The number of leaves. No options stand for LightGBM's one tree of depth 10."""
    if options is None:
        table, y, categories = peers.read_numbers(folder)
        X, names = peers.as_matrix(table), table.column_names
        tree = peers.lightgbm(X, y, categories, names, 1, 10, objective="binary").dump_model()
        return tree["tree_info"][0]["num_leaves"]
    warnings.simplefilter("ignore", dtree.SetAsideWarning)
    options = options.copy()
    with dask.config.set({"dtree.memory-limit": options.pop("memory", None)}):
        model = dtree.DecisionTreeClassifier(**options).fit(folder, "y")
    return model.get_n_leaves()


def _result(result: Any, *_: Any) -> Any:
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--only", help="a word of the table's name")
    given = parser.parse_args()
    default, exact = ("default tree", {}), ("exact tree of depth 10", {"max_depth": 10})
    jobs = {
        "dense": (lambda n: shapes.parquet("dense", n), [default, exact]),
        "mixed": (lambda n: shapes.parquet("mixed", n), [default, exact]),
        "ten categories of 10,000 levels": (
            lambda n: with_levels(n, 10, 10_000),
            [default, ("LightGBM", None)],
        ),
        "a million levels": (
            lambda n: with_levels(n, 1, 1_000_000),
            [("default tree in 1 GB", {"memory": "1GB"})],
        ),
    }

    def rows() -> Any:
        for table, (make, contenders) in jobs.items():
            for name, options in contenders if (given.only or "") in table else ():
                found = measure(
                    fit,
                    make(given.rows),
                    options,
                    warm_up=(make(150_000), options),
                    repeats=given.repeats,
                    score=_result,
                )
                peak = f"{found.peak_bytes / 1e9:.2f}"
                yield table, name, f"{found.seconds:.2f}", peak, f"{found.score:,}"

    print_table(["table", "contender", "seconds", "peak GB", "leaves"], rows())


if __name__ == "__main__":
    main()
