"""Sums hold for any spread of target and weights, and any number of rows."""

import os
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from helpers import PATHS, assert_same_tree, engine_path

import dtree
from dtree.data.blocks import Rows
from dtree.histogram.layout import decode, plan_layout
from dtree.histogram.row_stats import RowStats, tally
from dtree.native.jit import kernel

N_SEEDS = int(os.environ.get("DTREE_TEST_SEEDS", "1"))  # Raise it for a longer search.
TARGETS = {
    "normal": lambda z, rng: z,
    "offset": lambda z, rng: z + 1e9,
    "tiny": lambda z, rng: z * 2.0**-200,
    "lognormal": lambda z, rng: np.exp(rng.uniform(1, 5) * z),
    "mostly zero": lambda z, rng: np.where(z > 1.5, np.exp(4 * z), 0),
    "mostly near zero": lambda z, rng: np.where(z > 0.5, z, 1e-12 * z),
    "outlier": lambda z, rng: np.append(10.0 ** rng.choice([4, 12, 38, 90]), z[1:]),
}
WEIGHTS = {
    "none": lambda n, rng: None,
    "counts": lambda n, rng: rng.integers(1, 10 ** rng.integers(1, 15), n).astype(float),
    "shares": lambda n, rng: rng.random(n) / n,
    "spread": lambda n, rng: 10 ** rng.uniform(-12, 12, n),
}


def draw(seed, target, weight, n_rows):
    rng = np.random.default_rng([seed, n_rows])
    frame = pd.DataFrame({"x": rng.normal(size=n_rows), "k": rng.integers(0, 9, n_rows)})
    z = 0.8 * frame["x"].to_numpy() + 0.6 * rng.normal(size=n_rows)
    return frame, TARGETS[target](z, rng), WEIGHTS[weight](n_rows, rng)


def best_gain(frame, y, w):
    y, best = (y - np.average(y, weights=w)).astype(np.longdouble), 0
    for _, column in frame.items():
        order = np.argsort(column.to_numpy(), kind="stable")
        (left, right), (own, other) = (
            (np.cumsum(v)[:-1], np.cumsum(v[::-1])[::-1][1:])
            for v in (w[order].astype(np.longdouble), (w * y)[order])
        )
        gains = (own / left - other / right) ** 2 * left * right / (left + right)
        best = max(best, gains[np.diff(column.to_numpy()[order]) > 0].max(initial=0))
    return float(best)


@pytest.mark.parametrize("seed", range(N_SEEDS))
@pytest.mark.parametrize("weight", WEIGHTS)
@pytest.mark.parametrize("target", TARGETS)
def test_nodes_have_the_rows_means_and_best_splits(target, weight, seed):
    sizes = [300, 2049, 19_999, 20_001, 100_000, 100_001]
    turn = seed + list(TARGETS).index(target) + list(WEIGHTS).index(weight)
    frame, y, w = draw(seed, target, weight, sizes[turn % len(sizes)])
    model = dtree.DecisionTreeRegressor(max_depth=3).fit(frame, y, w)
    tree, ends, w = model.tree_, model.apply(frame), np.ones(len(y)) if w is None else w
    usual = np.median(np.abs(y - np.median(y))[y != np.median(y)])
    assert tree.n_leaves > 1
    for node in range(tree.n_nodes):
        inside = (ends >= node) & (ends < node + tree.size[node])
        own, weights = y[inside], w[inside]
        assert tree.rows[node] == len(own)
        assert tree.weight[node] == pytest.approx(weights.sum(), rel=1e-6)
        mean = np.average(own, weights=weights)
        assert tree.value[node, 0] == pytest.approx(mean, rel=1e-6, abs=1e-5 * usual)
        if not tree.is_leaf[node]:
            best = best_gain(frame[inside], own, weights)
            # A float64 holds a gain to 16 digits of the node's whole sum of squares.
            noise = weights @ (1e-13 * (own - np.median(y)) ** 2 + 1e-10 * usual**2)
            assert tree.gains[node] == pytest.approx(best, rel=1e-5, abs=noise)


@pytest.mark.parametrize("n_rows", [300, 100_001])
@pytest.mark.parametrize("has_nulls", [False, True])
@pytest.mark.parametrize("sign", [-1, 1])
def test_a_far_target_on_a_light_row_is_cut_off_at_either_end(sign, has_nulls, n_rows):
    x, y, w = np.linspace(0, 1, n_rows), np.cos(np.arange(n_rows)), np.full(n_rows, 1e10)
    y[-3], w[-5:], x[:20] = 1e38, 1e-9, np.nan if has_nulls else 0
    tree = dtree.DecisionTreeRegressor(max_depth=1).fit({"x": sign * x}, y, w).tree_
    assert sorted(tree.rows) == [3, n_rows - 3, n_rows]
    assert tree.gains[0] == pytest.approx(1e-9 * 1e38**2 / 3)


@pytest.mark.parametrize(("target", "weight"), [("outlier", "none"), ("lognormal", "spread")])
def test_every_path_agrees_when_sums_take_several_words(target, weight):
    frame, y, w = draw(3, target, weight, 700)
    trees = []
    for path in PATHS:
        with engine_path(path, n_bins=16):
            trees.append(dtree.DecisionTreeRegressor(max_depth=4).fit(frame, y, w))
        assert_same_tree(trees[0], trees[-1])


@pytest.mark.parametrize("n_rows", [3000, 20_001])
@pytest.mark.parametrize("kind", ["ExtraTrees", "RandomForest", "GradientBoosting"])
def test_ensembles_follow_a_skewed_target(kind, n_rows):
    frame, y, _ = draw(0, "normal", "none", n_rows)
    model = getattr(dtree, f"{kind}Regressor")(n_estimators=30, max_depth=4).fit(
        frame, np.exp(3 * y)
    )
    low, high = model.predict({"x": [-1.0, 2.5], "k": [4, 4]})
    assert high > 3 * low > 0


@kernel
def add_up(layout, rows, indices, shares, row_stats, totals):
    tally(layout, rows, indices, shares, row_stats, totals)


@pytest.mark.parametrize("n_rows", [2**27, 2**31 - 1, 2**32 - 1, 10**10])
@pytest.mark.parametrize("weight", WEIGHTS)
@pytest.mark.parametrize("target", TARGETS)
def test_ten_billion_rows_neither_overflow_nor_blur(target, weight, n_rows, monkeypatch):
    """Each of a few rows stands for many copies, whose sums are multiples of its own."""
    frame, y, w = draw(0, target, weight, 64)
    schemas = []
    monkeypatch.setattr(
        "dtree.grow.planning.plan_layout",
        lambda schema, **options: schemas.append(schema) or plan_layout(schema, **options),
    )
    dtree.DecisionTreeRegressor(max_depth=1).fit(frame, y, w)
    copies = n_rows // len(y)
    schema = replace(schemas[0], n_rows=copies * len(y), n_used=copies * len(y))
    layout, each = plan_layout(schema), []
    rows = Rows(targets=y, weights=np.empty(0) if w is None else w)
    for row in np.arange(len(y), dtype=np.uint32):
        each.append(np.zeros(layout.n_stats, np.int64))
        add_up(layout, rows, np.array([row]), np.empty(0), RowStats(layout), each[-1])
    assert (np.abs(np.array(each, object)).sum(axis=0) * copies < 2**63).all()
    counts, values = decode(layout, np.array(each) * copies)
    assert (counts == copies).all()
    w = np.ones(len(y)) if w is None else w
    assert values[:, 0] == pytest.approx(w * copies, rel=1e-6)
    exact = [float(Fraction(own) - Fraction(layout.centre)) for own in y]
    means = values[:, 1] / values[:, 0] / layout.target_scale
    assert means == pytest.approx(exact, rel=1e-9, abs=1e-6 * schema.target_spread)


def test_a_target_beyond_the_limit_is_refused_by_name():
    frame = pd.DataFrame({"x": range(5), "claim": [1, 2, 3, 4, 1.7e308]})
    with pytest.raises(ValueError, match=r"'claim'.*usual spread"):
        dtree.DecisionTreeRegressor().fit(frame, "claim")


def test_totals_that_lose_rows_stop_the_fit(monkeypatch):
    def faulty(*args, **options):
        layout = plan_layout(*args, **options)
        layout.count_mask = 7
        return layout

    monkeypatch.setattr("dtree.grow.planning.plan_layout", faulty)
    frame, y, _ = draw(0, "normal", "none", 100)
    with pytest.raises(ArithmeticError, match="do not add up"):
        dtree.DecisionTreeRegressor(max_depth=2).fit(frame, y)


@pytest.mark.parametrize("n_rows", [2000, 20_001])
@pytest.mark.parametrize("kind", ["DecisionTree", "RandomForest", "ExtraTrees", "GradientBoosting"])
@pytest.mark.parametrize("task", ["Regressor", "Classifier"])
def test_the_unit_of_weights_and_features_changes_nothing(kind, task, n_rows):
    frame, y, w = draw(0, "normal", "shares" if n_rows == 2000 else "none", n_rows)
    y, w = y if task == "Regressor" else y > 1, np.ones(n_rows) if w is None else w
    size = {"max_depth": 3} | ({} if kind == "DecisionTree" else {"n_estimators": 5})
    scores = []
    for weight_unit, unit in [(1, 1), (1 / 3000, 2.0**-40), (1e9, 2.0**40)]:
        model = getattr(dtree, kind + task)(**size).fit(frame * unit, y, w * weight_unit)
        scores.append(getattr(model, "predict_proba", model.predict)(frame * unit))
    np.testing.assert_allclose(scores[1:], [scores[0]] * 2, atol=1e-5)


def test_c45_splits_a_feature_in_any_unit():
    x = np.random.default_rng(0).normal(size=300)
    frame = pd.DataFrame({"dose": x * 1e-9, "y": x > 0})
    assert dtree.C45Classifier().fit(frame, "y").score(frame, "y") == 1


@pytest.mark.parametrize(
    "model", [dtree.C45Classifier(), dtree.DecisionTreeClassifier(criterion="logworth")]
)
def test_methods_that_count_weights_say_when_they_are_not_counts(model):
    frame, y, w = draw(0, "normal", "shares", 200)
    with pytest.warns(UserWarning, match="divide them by their mean"):
        model.fit(frame, y > 0, w)


def test_boosting_holds_rows_out_when_told_to_stop_early():
    frame, y, _ = draw(0, "normal", "none", 2000)
    model = dtree.GradientBoostingRegressor(n_estimators=60, n_iter_no_change=2)
    assert model.fit(frame, np.roll(y, 1)).n_estimators_ < 20
