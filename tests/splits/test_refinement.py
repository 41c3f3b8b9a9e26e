"""Looking inside bins gives the best cut however the rows are found, and whoever counted them."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from brute_force import check_every_node
from helpers import assert_same_tree, engine_path

import dtree
from dtree.grow.level_wise import inheriting


def noise(seed, n_rows, n_columns, classify):
    """Floats around zero, rounded and missing ones, and integers of any size."""
    rng = np.random.default_rng(seed)
    kinds = [
        lambda: rng.normal(size=n_rows).astype(np.float32),
        lambda: np.round(rng.lognormal(size=n_rows), 2),
        lambda: np.where(rng.random(n_rows) < 0.1, np.nan, rng.standard_cauchy(n_rows)),
        lambda: rng.integers(-(2**50), 2**50, n_rows),
        lambda: rng.integers(0, 700, n_rows, np.int32),
    ]
    frame = pd.DataFrame({f"x{i}": kinds[i % len(kinds)]() for i in range(n_columns)})
    return frame.assign(y=rng.integers(0, 2, n_rows) if classify else rng.normal(size=n_rows))


def make(classify, **parameters):
    kind = dtree.DecisionTreeClassifier if classify else dtree.DecisionTreeRegressor
    return kind(**parameters)


@pytest.mark.parametrize("missing", ["learn", "fractional"])
@pytest.mark.parametrize("classify", [True, False])
def test_inherited_finer_bins_give_the_tree_that_counting_does(classify, missing):
    frame = noise(1, 30_000, 10, classify)
    weights = np.random.default_rng(2).uniform(0.5, 2, len(frame))
    model = make(classify, max_depth=6, missing=missing)
    with engine_path("one task", n_bins=20):
        counted = model.fit(frame, "y", sample_weight=weights).tree_
    resolving = mock.patch.object(inheriting, "resolve", wraps=inheriting.resolve)
    with engine_path("levels", n_bins=20), resolving as resolve:
        inherited = model.fit(frame, "y", sample_weight=weights).tree_
    assert resolve.call_count >= 3
    assert_same_tree(counted, inherited)


@pytest.mark.parametrize("path", ["one task", "levels"])
@pytest.mark.parametrize("n_columns", [1, 7, 36])
def test_noise_in_rows_of_any_width_is_cut_at_its_best(n_columns, path):
    frame = noise(n_columns, 200, n_columns, classify=True)
    y = frame.pop("y").to_numpy()
    with engine_path(path, n_bins=5), mock.patch("dtree.grow.level_wise.batches._FEW_ROWS", 0):
        model = make(True, max_depth=2).fit(frame, y)
    check_every_node(model, frame, y)
