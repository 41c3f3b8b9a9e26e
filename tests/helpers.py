"""Shared by the tests: data, comparisons, and ways to treat a small table as a large one."""

from contextlib import ExitStack, contextmanager
from unittest import mock

import dask
import numpy as np
import pandas as pd

from dtree.pruning.prunable import Prunable

# Each way that the engine can grow the same tree.
PATHS = ["one task", "levels", "levels then tasks", "spilled levels", "spilled tasks"]


@contextmanager
def engine_path(path, n_bins=None):
    """Treat any table as a large one, grown in the given way, with this many bins."""
    patches = {"dtree.data.schema.SMALL_TABLE": 0, "dtree.engine.loading._SMALLEST_SHARD": 1}
    if n_bins:
        patches["dtree.data.survey.DEFAULT_BINS"] = n_bins
    if path == "one task":
        patches["dtree.grow.level_wise.grower.worth_finishing"] = lambda _f, _p, rows, *_: rows >= 0
    else:
        most = 0 if path.endswith("levels") else 90
        patches["dtree.grow.scheduling.task_rows"] = lambda *_: 0
        patches["dtree.grow.level_wise.grower.worth_finishing"] = lambda _f, _p, rows, *_: (
            rows <= most
        )
    with ExitStack() as stack:
        if path.startswith("spilled"):
            stack.enter_context(dask.config.set({"dtree.memory-limit": "1MB"}))
            patches["dtree.engine.scanning._MAX_CHUNK_ROWS"] = 257
            patches["dtree.engine.memory._LEAST_WORKING"] = 200_000
        for name, value in patches.items():
            stack.enter_context(mock.patch(name, value))
        yield


def local_cluster(**options):
    from distributed import LocalCluster

    return LocalCluster(
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        **options,
    )


def assert_same_tree(first, second):
    """Bit for bit."""
    first, second = getattr(first, "tree_", first), getattr(second, "tree_", second)
    assert first.features == second.features
    for name in ("parent", "rows", "weight", "value", "impurity", "split_start", "keys", "tags"):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name), err_msg=name)
    for name in first.splits.dtype.names:
        np.testing.assert_array_equal(first.splits[name], second.splits[name], err_msg=name)


def awkward_table(seed, n_rows=600, n_classes=2, nulls=True):
    """Ties, heavy tails, duplicates, nulls and a rare class. `n_classes=0` gives a number."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "smooth": rng.normal(size=n_rows).astype(np.float32),
            "tails": rng.standard_cauchy(n_rows) ** 3,
            "steps": rng.integers(-20, 20, n_rows),
            "mostly_zero": np.where(rng.random(n_rows) < 0.7, 0, rng.exponential(size=n_rows)),
            "colour": rng.choice(list("abcdef"), n_rows),
        }
    )
    frame["twin"] = -frame["smooth"]
    signal = (
        frame["smooth"] * rng.normal()
        + np.tanh(frame["tails"]) * (frame["steps"] > 3)
        + frame["colour"].isin(["b", "e"])
        + (frame["mostly_zero"] > 1)
        + rng.normal(size=n_rows) * rng.choice([0.3, 1, 10])
    )
    if n_classes:
        shares = np.linspace(0, 0.97, n_classes)[1:] if n_classes > 2 else [rng.uniform(0.1, 0.9)]
        frame["y"] = np.digitize(signal, np.quantile(signal, shares))
    else:
        frame["y"] = signal + rng.standard_t(2, n_rows)
    for name in ["tails", "mostly_zero", "colour"] * nulls:
        frame[name] = frame[name].mask(rng.random(n_rows) < 0.1 + 0.1 * (signal > 1))
    return frame


def with_tree(model, tree):
    """The model with another tree, and none of the old one's held-out scores."""
    return model._with_state(**Prunable(model._assess, tree).state())
