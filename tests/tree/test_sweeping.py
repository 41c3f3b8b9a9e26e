"""Sweeping small trees gives the router's nodes and digits."""

import os
import subprocess
import sys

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


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="It compiles for x86 processors.")
@pytest.mark.parametrize("cpu", ["x86-64", "x86-64-v3"])
def test_other_processors_pick_the_same(cpu):
    script = """
import numpy as np
from dtree.native.jit import kernel
from dtree.native.machine import address_of
from dtree.native.vectors import load_lanes, pick, store

@kernel
def look(table, places, out):
    lanes = load_lanes(address_of(places), np.int32, 16)
    store(address_of(out), pick(address_of(table), lanes, 64))

table, places = np.arange(64, dtype="f4") ** 2, np.arange(16, dtype="i4") * 13
look(table, places, out := np.ones(16, "f4"))
assert (out == table[places % 64]).all()
"""
    settings = os.environ | {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": ""}
    subprocess.run([sys.executable, "-c", script], env=settings, check=True)
