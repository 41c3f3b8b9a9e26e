"""Search beyond the greedy split."""

import numpy as np
import pandas as pd
import pytest
from helpers import PATHS, assert_same_tree, awkward_table, engine_path

import dtree
from dtree import DecisionTreeClassifier, DecisionTreeRegressor

pytestmark = pytest.mark.filterwarnings("ignore::dtree.estimators.base.LeakWarning")


def impurity(model):
    tree = model.tree_
    return tree.ending(tree.weight * tree.impurity).sum()


def fewest_mistakes(X, y, depth):
    best = len(y) - np.bincount(y).max()
    for column in X.T if depth and best else ():
        for left in (column < value for value in np.unique(column)[1:]):
            best = min(best, sum(fewest_mistakes(X[s], y[s], depth - 1) for s in (left, ~left)))
    return best


def lured(n=2000):
    """The target is a's side times b's. The lure gains more than either does alone."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(0, 10, (n, 2)), columns=["a", "b"])
    y = (frame["a"] < 4) ^ (frame["b"] < 5)
    return frame.assign(lure=y ^ (rng.random(n) < 0.35)), y


@pytest.mark.parametrize("seed", range(6))
def test_enough_candidates_reach_the_optimum(seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 4, (150, 3))
    y = (X[:, 0] * X[:, 1] + X[:, 2] + rng.integers(0, 2, 150)) % 3
    model = DecisionTreeClassifier(max_depth=2, criterion="misclassification", n_candidates=64)
    assert (model.fit(X, y).predict(X) != y).sum() == fewest_mistakes(X, y, 2)


@pytest.mark.parametrize("size", [{"max_depth": 2}, {"max_leaf_nodes": 4}, {}, {"cp": 0.01}])
def test_it_sees_past_a_lure(size):
    X, y = lured()
    model = DecisionTreeClassifier(n_candidates=8, **size).fit(X, y)
    assert (model.get_n_leaves(), model.score(X, y)) == (4, 1)
    assert model.summary(0)["feature"].tolist()[1] == "lure"
    assert DecisionTreeClassifier(max_leaf_nodes=4).fit(X, y).score(X, y) < 0.9


@pytest.mark.parametrize("seed", range(12))
def test_it_keeps_the_limits_and_is_never_worse_than_greedy(seed):
    frame = awkward_table(seed, 400, n_classes := [0, 2, 4][seed % 3])
    weights = np.random.default_rng(seed).choice([0, 0.3, 1, 2.7], 400) if seed % 2 else None
    options = [
        {"max_depth": 3, "min_samples_leaf": 15},
        {"max_leaf_nodes": 6, "missing": "majority"},
        {"max_depth": 2, "missing": "surrogate", "max_bins": 16},
        {"max_leaf_nodes": 40, "missing": "stop", "max_features": 4},
    ][seed % 4]
    kind = DecisionTreeClassifier if n_classes else DecisionTreeRegressor
    greedy, model = (kind(n_candidates=n, **options).fit(frame, "y", weights) for n in (1, 4))
    assert impurity(model) <= impurity(greedy) * (1 + 1e-9)
    assert model.get_n_leaves() <= options.get("max_leaf_nodes", 8)
    assert model.get_depth() <= options.get("max_depth", 10)
    assert model.tree_.rows.min() >= options.get("min_samples_leaf", 1)
    assert np.isfinite(model.tree_.splits["gain"]).all()


@pytest.mark.parametrize(
    ("missing", "n_classes", "max_bins"),
    [("learn", 3, None), ("surrogate", 0, None), ("fractional", 2, None), ("learn", 2, 32)],
)
def test_a_sample_gives_the_shape_and_all_rows_the_totals(
    missing, n_classes, max_bins, monkeypatch
):
    monkeypatch.setattr("dtree.sketch.sample._MOST_ROWS", 700)
    monkeypatch.setattr("dtree.sketch.growing.MOST_SKETCHED_LEAVES", 5)
    frame = awkward_table(1, 2000, n_classes)
    frame["smooth"] += frame["steps"]
    kind = DecisionTreeClassifier if n_classes else DecisionTreeRegressor
    model = kind(max_depth=5, missing=missing, max_bins=max_bins, n_jobs=3, exclude="twin")
    model.set_params(max_terms=2, n_candidates=2, distance_features=[["smooth", "tails"]])
    frame["y"] += 0 if n_classes else 9 * (frame["smooth"] > frame["steps"])
    trees = []
    for path in PATHS:
        with engine_path(path, n_bins=32):
            trees.append(model.fit(frame, "y").tree_)
        assert_same_tree(trees[0], trees[-1])
    assert trees[0].rows[0] == len(frame)
    if missing != "fractional":
        ends = np.bincount(model.apply(frame), minlength=trees[0].n_nodes)
        np.testing.assert_array_equal(ends, trees[0].ending(trees[0].rows))


def test_a_cluster_gives_the_same_tree(client, tmp_path):
    table = dtree.datasets.make_applicants(110_000).to_pandas()
    for i, start in enumerate(range(0, len(table), 30_000)):
        table[start : start + 30_000].to_parquet(tmp_path / f"{i}.parquet")
    model = DecisionTreeClassifier(max_depth=2, max_terms=2, n_candidates=2)
    tree = model.fit(tmp_path, "status").tree_
    assert any(feature.recipe for feature in tree.features)
    assert_same_tree(tree, model.fit(table, "status"))


def test_bagged_trees_search_too():
    X, y = lured()
    bagged = dtree.BaggingClassifier(estimator={"max_depth": 2, "n_candidates": 8}, n_estimators=3)
    assert bagged.fit(X, y).score(X, y) == 1


def test_constraints_hold():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((1500, 3)), columns=list("abc"))
    y = np.sin(7 * X["a"]) + X["a"] + (X["b"] > X["c"])
    model = DecisionTreeRegressor(max_depth=3, n_candidates=4, max_terms=2, monotonic_cst={"a": 1})
    assert any(feature.recipe for feature in model.fit(X, y).tree_.features)
    swept = [model.predict(X.assign(a=a)) for a in np.linspace(0, 1, 20)]
    assert (np.diff(swept, axis=0) >= 0).all()
