"""Sweeping small trees gives the router's nodes and digits."""

import numpy as np
import pyarrow as pa
import pytest
from random_trees import COLUMNS, random_model, random_tree, rows_for

import dtree
from dtree.data.columns.column import to_column
from dtree.predict.predictor import Predictor
from dtree.tree.routing import Walk
from dtree.tree.sweeping import build_sweeper, can_sweep, sweep


def assert_same(predictor, table):
    chunk = {f.name: to_column(f.name, table[f.name], "", f.is_category) for f in predictor.used}
    columns, as_floats = predictor.columns(chunk)
    assert can_sweep(predictor.trees)
    sweeper = build_sweeper(predictor.trees, predictor.values, predictor.first_outputs, as_floats)
    for outputs, trees in [(len(predictor.base_scores), 0), (0, len(predictor.trees))]:
        sums, ends = np.full((2, len(table), outputs), 0.1), np.zeros((2, len(table), trees), int)
        Walk(predictor.router(as_floats), columns)(sums[0], ends[0])
        sweep(sweeper, columns, sums[1], ends[1])
        np.testing.assert_array_equal(*sums)
        np.testing.assert_array_equal(*ends)
    return sweeper


@pytest.mark.parametrize("seed", range(12))
def test_rows_on_the_cuts_of_every_type(seed):
    rng, features, width = np.random.default_rng(seed), random_model(0).tree_.features, 1 + seed % 2
    depths = [8, *rng.integers(0, 7, 1 + seed)]
    trees = [random_tree(rng, features, width, False, depth, binary=True) for depth in depths]
    outputs = [width * (i % 3) for i in range(len(trees))]
    predictor = Predictor(trees, [t.value for t in trees], base=np.zeros(6), first_output=outputs)
    table = rows_for(list(COLUMNS), seed, 500 + 7 * seed)
    if seed % 3 == 0:
        halves = table["select"].to_numpy() + rng.choice([0, 0.5, -0.25], len(table))
        table = table.set_column(table.column_names.index("select"), "select", [halves])
    assert_same(predictor, table)


def test_any_number_of_cuts_and_levels():
    rng, n = np.random.default_rng(0), 3000
    columns = {f"k{k}": rng.integers(0, k, n) for k in (2, 16, 17, 33, 65, 129, 255, 600)}
    columns |= {f"c{k}": rng.integers(0, k, n).astype(str).astype(object) + "c" for k in (7, 8, 63)}
    columns |= {"close": 1 + rng.random(n) * 1e-6, "single": rng.normal(size=n).astype("f4")}
    table = pa.table({k: pa.array(v, mask=rng.random(n) < 0.1) for k, v in columns.items()})
    forest = dtree.RandomForestRegressor(
        n_estimators=150, max_depth=8, max_features=1, max_bins=1024, max_exact_levels=None
    )
    sweeper = assert_same(forest.fit(table, rng.normal(size=n))._predictor, table)
    assert {1, 16, 32, 254} <= set(sweeper.rankings["n_cuts"])
