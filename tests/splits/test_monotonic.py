"""Monotonic constraints, by sweeping each feature through every value."""

import numpy as np
import pandas as pd
import pytest
from helpers import PATHS, assert_same_tree, awkward_table, engine_path
from sklearn import clone
from sklearn.base import is_classifier
from sklearn.isotonic import isotonic_regression

import dtree
from dtree import DecisionTreeClassifier, DecisionTreeRegressor
from dtree.tree.monotonic import made_monotonic

CONSTRAINED = ["smooth", "tails", "steps", "grade", "day"]


def table(seed, classify, n_rows=500):
    frame, rng = awkward_table(seed, n_rows, 2 * classify), np.random.default_rng(seed)
    frame["grade"] = pd.Categorical(rng.choice(list("CAB"), n_rows), list("CAB"), ordered=True)
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, n_rows), "D")
    frame["shop"] = rng.integers(0, 40, n_rows).astype(str).astype(object) + "s"
    if not classify:
        lift = 3 * (frame["day"].dt.day_of_week > 4) + 3 * frame["shop"].str.startswith("1")
        frame["y"] = np.exp(np.tanh(frame["y"] / 3)) + lift
    return frame


def assert_monotonic(model, frame, constraints):
    for name, direction in constraints.items():
        values = frame[name].dropna().drop_duplicates().sort_values()
        rows = frame.iloc[np.repeat(np.arange(25), len(values))].copy()
        rows[name] = values.iloc[np.tile(np.arange(len(values)), 25)].array
        found = model.predict_proba(rows)[:, 1] if is_classifier(model) else model.predict(rows)
        slack = 1e-14 * (model.missing == "fractional")
        assert (direction * np.diff(found.reshape(25, -1)) >= -slack).all(), name


def random_constraints(seed):
    signs = np.random.default_rng(seed).choice([-1, 1], len(CONSTRAINED))
    return dict(zip(CONSTRAINED, signs.tolist(), strict=True))


MODELS = [
    DecisionTreeClassifier(),
    DecisionTreeRegressor(),
    DecisionTreeClassifier(max_depth=None, criterion="entropy", shrinkage=20),
    DecisionTreeClassifier(max_depth=6, priors=[0.9, 0.1], missing="stop"),
    DecisionTreeClassifier(max_depth=4, max_branches=4, criterion="gain_ratio"),
    DecisionTreeRegressor(max_depth=4, max_branches=3, criterion="logworth", min_logworth=0),
    DecisionTreeRegressor(max_depth=7, missing="surrogate"),
    DecisionTreeRegressor(max_depth=6, missing="fractional", criterion="gamma"),
    DecisionTreeRegressor(max_depth=6, missing="impute", criterion="quantile", quantile=0.8),
    DecisionTreeRegressor(max_depth=3, criterion="poisson", max_terms=2, n_candidates=3),
    dtree.RandomForestClassifier(n_estimators=4),
    dtree.ExtraTreesRegressor(n_estimators=4),
    dtree.BaggingRegressor(n_estimators=3),
    dtree.GradientBoostingClassifier(n_estimators=15, subsample=0.7),
    dtree.GradientBoostingRegressor(n_estimators=15, loss="tweedie"),
    dtree.GradientBoostingRegressor(n_estimators=8, loss="absolute_error"),
]


@pytest.mark.filterwarnings("ignore:Set aside")
@pytest.mark.parametrize("seed", range(len(MODELS)))
def test_no_sweep_goes_the_wrong_way(seed, tmp_path):
    model, constraints = clone(MODELS[seed]), random_constraints(seed)
    frame, later = (table(own, is_classifier(model)) for own in (seed, seed + 100))
    model.set_params(monotonic_cst=constraints).fit(frame, "y").save(tmp_path / "model.dtree")
    assert model._predictor.n_leaves > len(model._predictor.trees)
    assert_monotonic(dtree.load(tmp_path / "model.dtree"), frame, constraints)
    if hasattr(model, "prune"):
        assert_monotonic(model.prune(n_leaves=7), frame, constraints)
        assert_monotonic(model.prune(later, "y"), frame, constraints)
        assert_monotonic(model.edit(later, "y").model, frame, constraints)


@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error", "poisson"])
def test_bins_and_passes_give_the_same_tree(criterion):
    classify = criterion in ("gini", "entropy")
    frame = table(len(criterion), classify, 1200).drop(columns="shop")
    kind = DecisionTreeClassifier if classify else DecisionTreeRegressor
    model = kind(
        criterion=criterion, max_depth=6, max_competitors=0, monotonic_cst=random_constraints(1)
    )
    whole = model.fit(frame, "y").tree_
    for path in PATHS[:3]:
        with engine_path(path, n_bins=12):
            assert_same_tree(whole, model.fit(frame, "y"))


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("search", ["means", "medians", "grids"])
def test_the_cut_is_the_best_that_goes_the_right_way(direction, search, monkeypatch):
    rng = np.random.default_rng(2)
    x = np.sort(rng.uniform(0, 9, 301))
    y = np.sin(x) + x / 8 + rng.normal(size=301) / 4
    middle, power = (np.mean, 2) if search == "means" else (np.median, 1)
    best = min(
        sum((np.abs(own - middle(own)) ** power).sum() for own in (y[:cut], y[cut:]))
        for cut in range(1, 301)
        if direction * (middle(y[cut:]) - middle(y[:cut])) > 0
    )
    monkeypatch.setattr(
        "dtree.grow.kinds.absolute.MOST_SORTED_ROWS", 1 if search == "grids" else 999
    )
    criterion = "squared_error" if search == "means" else "absolute_error"
    with engine_path("levels", n_bins=8):
        model = DecisionTreeRegressor(criterion=criterion, max_depth=1, monotonic_cst=[direction])
        errors = np.abs(y - model.fit(x[:, None], y).predict(x[:, None])) ** power
    assert errors.sum() == pytest.approx(best)


def test_a_constraint_that_the_rows_keep_changes_nothing():
    X = np.random.default_rng(0).normal(size=(300, 1))
    free, held = (
        DecisionTreeRegressor(max_depth=6, monotonic_cst=own).fit(X, -(X[:, 0] ** 3))
        for own in (None, [-1])
    )
    np.testing.assert_array_equal(free.predict(X), held.predict(X))


@pytest.mark.parametrize("direction", [1, -1])
def test_branches_out_of_order_are_pooled(direction):
    rng = np.random.default_rng(4)
    x = rng.integers(0, 8, 200)
    model = DecisionTreeRegressor(max_depth=1, max_branches=8)
    tree = model.fit({"x": x}, rng.normal(size=8)[x] + direction * x / 3).tree_
    expected = isotonic_regression(
        tree.value[1:, 0], sample_weight=tree.weight[1:], increasing=direction > 0
    )
    assert tree.n_leaves == 8 and 1 < len(set(expected)) < 8
    np.testing.assert_allclose(made_monotonic(tree, tree.value, {"x": direction})[1:, 0], expected)


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        ({"colour": 1}, "'colour', whose levels have no order"),
        ({"smoth": 1}, "smoth"),
        ({"y": 1}, "'y', which is not a feature"),
        ({"smooth": 2}, "is 2 for 'smooth'"),
        ([1, 0], "has 2 values, but there are 6"),
    ],
)
def test_a_bad_constraint_is_named(constraints, message):
    with pytest.raises(ValueError, match=message):
        DecisionTreeRegressor(monotonic_cst=constraints).fit(awkward_table(0, 50, 0), "y")


def test_three_classes_have_no_direction():
    with pytest.raises(ValueError, match="two classes"):
        DecisionTreeClassifier(monotonic_cst={"smooth": 1}).fit(awkward_table(0, 90, 3), "y")
