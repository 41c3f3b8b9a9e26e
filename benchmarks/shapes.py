"""Generated tables. The target is `y`. Files are written once, with pyarrow's default settings."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

FOLDER = Path(os.environ.get("DTREE_BENCH_DIR", Path(tempfile.gettempdir(), "dtree-benchmarks")))
SHAPES = ("dense", "mixed", "wide", "classes", "regression", "noise", "skewed")


def _signal(x: np.ndarray) -> np.ndarray:
    """Additive effects, interactions and steps in the first dozen columns."""
    return (
        x[0]
        + 0.8 * x[1] * x[2]
        + np.sin(2 * x[3])
        + 0.6 * np.abs(x[4])
        - 0.9 * (x[5] > 0.5) * x[6]
        + 0.3 * x[7:12].sum(axis=0)
        - 0.5
    )


def make(shape: str, n_rows: int, seed: int = 0) -> pa.Table:
    """Rows of one shape.

    dense: 28 float32 columns, two classes. wide: the same with 500. classes: ten classes.
    regression: a number. noise: a target that no column predicts. mixed: 20 columns of float64,
    integers, dates, booleans and text, with nulls and a 300-level category. skewed: dense, with
    columns that are in turn long-tailed, amounts in cents, rounded to a tenth, and mostly zero.
    """
    rng = np.random.default_rng([seed, SHAPES.index(shape)])
    x = rng.standard_normal(({"wide": 500, "mixed": 14}.get(shape, 28), n_rows), np.float32)
    columns = {f"x{i}": values for i, values in enumerate(x)}
    score = _signal(x) * (shape != "noise") + rng.standard_normal(n_rows, np.float32)
    if shape == "skewed":
        for i in range(0, 28, 4):
            columns[f"x{i}"] = np.exp(2 * x[i])
            columns[f"x{i + 1}"] = np.round(np.exp(3 + x[i + 1], dtype=float), 2)
            columns[f"x{i + 2}"] = np.round(x[i + 2], 1)
            columns[f"x{i + 3}"] = np.maximum(x[i + 3] - 0.25, 0) ** 2
    if shape == "mixed":
        for i in range(0, 14, 2):
            values = np.exp(x[i], dtype=float) if i % 4 else x[i].astype(float)
            columns[f"x{i}"] = pa.array(values, mask=rng.random(n_rows) < 0.1)
        columns["x7"], columns["x9"] = (x[7] * 1e4).astype(int), (x[9] * 5).astype(np.int32)
        for name, n_levels in (("store", 300), ("state", 50), ("channel", 5), ("plan", 3)):
            level = (n_levels * rng.random(n_rows) ** 2).astype(np.int32)
            score += 0.4 * np.random.default_rng(n_levels).normal(size=n_levels)[level]
            indices = pa.array(level, mask=rng.random(n_rows) < 0.02)
            columns[name] = pa.array([f"{name} {i}" for i in range(n_levels)]).take(indices)
        columns["day"] = np.datetime64("2020-01-01") + rng.integers(0, 1500, n_rows)
        columns["member"] = rng.random(n_rows) < 0.3
    if shape == "classes":
        leanings = x[12:22] + 0.7 * rng.standard_normal((10, n_rows), np.float32)
        target = (leanings + np.linspace(-0.5, 0.5, 10, dtype="f4")[:, None] * score).argmax(axis=0)
    else:
        target = score if shape == "regression" else (score > 0).astype(np.int8)
    return pa.table({**columns, "y": target})


def parquet(shape: str, n_rows: int, n_files: int | None = None) -> Path:
    """A folder of files with this many rows in all."""
    folder, per_file = FOLDER / f"{shape}-{n_rows}", 100_000 if shape == "wide" else 1_000_000
    per_file = min(per_file, max(n_rows // 4, 250_000))
    if n_files:
        folder, per_file = FOLDER / f"{folder.name}-in-{n_files}", -(-n_rows // n_files)
    if not (folder / "_SUCCESS").exists():
        folder.mkdir(parents=True, exist_ok=True)
        for i, start in enumerate(range(0, n_rows, per_file)):
            table = make(shape, min(per_file, n_rows - start), seed=i)
            pq.write_table(table, folder / f"part-{i:04}.parquet")
        (folder / "_SUCCESS").touch()
    return folder


def held_out(shape: str, n_rows: int = 200_000) -> pa.Table:
    return make(shape, n_rows // 4 if shape == "wide" else n_rows, seed=10**6)
