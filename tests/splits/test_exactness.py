"""Each split is the one that an exhaustive search would choose, however few the bins."""

import numpy as np
import pandas as pd
import pytest
from brute_force import check_every_node
from helpers import PATHS, assert_same_tree, awkward_table, engine_path
from sklearn import tree as sklearn_tree

import dtree

TASKS = [
    ("gini", 2),
    ("gini", 5),
    ("entropy", 2),
    ("entropy", 4),
    ("misclassification", 3),
    ("squared_error", 0),
]


def make(criterion, **parameters):
    kind = (
        dtree.DecisionTreeRegressor
        if criterion == "squared_error"
        else dtree.DecisionTreeClassifier
    )
    return kind(criterion=criterion, **parameters)


def weights_for(seed, n_rows):
    rng = np.random.default_rng(seed)
    return [None, rng.integers(0, 4, n_rows).astype(float), rng.lognormal(0, 2, n_rows)][seed % 3]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("criterion", "n_classes"), TASKS)
def test_tree_equals_brute_force(criterion, n_classes, seed):
    frame = awkward_table(seed, 220, n_classes)
    y, weights = frame.pop("y").to_numpy(), weights_for(seed, 220)
    leaf = [1, 7][seed % 2]
    if leaf > 1:  # With a least leaf size, only sorted prefixes of the levels are tried.
        del frame["colour"]
    model = make(
        criterion, max_depth=4, min_samples_leaf=leaf, missing=["learn", "majority"][seed > 3]
    )
    if criterion == "misclassification":
        model.set_params(max_depth=3)
    with engine_path(PATHS[seed % len(PATHS)], n_bins=[3, 5, 9][seed % 3]):
        model.fit(frame, y, weights)
    check_every_node(model, frame, y, weights)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("criterion", "n_classes"), TASKS)
def test_bins_never_change_the_tree(criterion, n_classes, seed):
    """Windows of thousands of rows are divided into finer bins before their values are fetched."""
    frame = awkward_table(seed, 40_000, n_classes)
    model = make(criterion, max_depth=5, max_competitors=0, min_samples_leaf=1 + 20 * seed)
    weights = weights_for(seed, len(frame))
    expected = model.fit(frame, "y", weights).tree_
    for path in ("one task", "levels"):
        with engine_path(path, n_bins=3):
            assert_same_tree(model.fit(frame, "y", weights), expected)


@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error"])
@pytest.mark.parametrize("noise", [1, 1e6])
def test_large_table_has_the_leaves_of_scikit_learn(criterion, noise):
    rng = np.random.default_rng(1)
    X = rng.integers(-(2**22), 2**22, (120_000, 4)).astype(np.float32)
    y = X[:, 0] / 2**22 + (X[:, 1] > X[:, 2]) + noise * rng.normal(size=len(X))
    y = y if criterion == "squared_error" else y > 0
    model = make(criterion, max_depth=5, min_samples_leaf=200).fit(X, y)
    peer = getattr(sklearn_tree, type(model).__name__)(
        criterion=criterion, max_depth=5, min_samples_leaf=200
    )
    np.testing.assert_array_equal(model.apply(X), peer.fit(X, y).apply(X))
    order = rng.permutation(len(X))
    np.testing.assert_array_equal(model.apply(X), model.fit(X[order], y[order]).apply(X))


def test_every_cut_tied_stays_within_memory():
    x = np.repeat(np.arange(30_000.0), 2)
    frame = pd.DataFrame({"a": x, "b": -x, "y": np.tile([0, 1], 30_000)})
    for path in ("one task", "spilled levels"):
        with engine_path(path):
            model = dtree.DecisionTreeClassifier(max_depth=1).fit(frame, "y")
        assert model.nodes()["condition"][1] == "a < 0.5"


def test_rare_rule_is_recovered_to_the_cent():
    rng = np.random.default_rng(0)
    amount = np.round(rng.lognormal(5, 1.2, 300_000), 2)
    amount[:2] = 9999.99, 10_000.00
    table = {"noise": rng.normal(size=len(amount)), "amount": amount, "flag": amount > 9999.995}
    model = dtree.DecisionTreeClassifier().fit(table, "flag")
    assert list(model.nodes()["condition"][1:]) == [
        "amount < 9999.995 or missing",
        "amount >= 9999.995",
    ]


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("n_leaves", [2, 9, 40])
def test_best_first_growth_equals_scikit_learn(path, n_leaves):
    frame = awkward_table(3, 900, 0, nulls=False)[["smooth", "steps", "y"]]
    y = frame.pop("y")
    with engine_path(path):
        model = dtree.DecisionTreeRegressor(max_depth=None, max_leaf_nodes=n_leaves).fit(frame, y)
    peer = sklearn_tree.DecisionTreeRegressor(max_leaf_nodes=n_leaves).fit(frame, y)
    assert model.get_n_leaves() == n_leaves
    np.testing.assert_allclose(model.predict(frame), peer.predict(frame), rtol=1e-9)


@pytest.mark.parametrize(
    "parameters",
    [
        {"min_samples_split": 90},
        {"min_samples_leaf": 0.05},
        {"min_impurity_decrease": 0.004},
        {"min_weight_fraction_leaf": 0.07, "class_weight": {0: 3.5}},
        {"class_weight": "balanced", "max_depth": 3},
    ],
)
def test_stopping_rules_and_class_weights_equal_scikit_learn(parameters):
    frame = awkward_table(5, 900, 3, nulls=False)[["smooth", "y"]]
    y, parameters = frame.pop("y"), {"max_depth": 5} | parameters
    model = dtree.DecisionTreeClassifier(**parameters).fit(frame, y)
    peer = sklearn_tree.DecisionTreeClassifier(**parameters).fit(frame, y)
    np.testing.assert_allclose(model.predict_proba(frame), peer.predict_proba(frame), atol=1e-12)


def test_relative_decrease_stops_weak_splits():
    frame = awkward_table(0, 900, 0)
    tree = dtree.DecisionTreeRegressor(min_relative_decrease=0.02).fit(frame, "y").tree_
    inner = ~tree.is_leaf
    shares = (
        tree.splits["gain"][tree.split_start[:-1][inner]] / (tree.impurity * tree.weight)[inner]
    )
    assert inner.any() and shares.min() >= 0.02
    assert tree.n_nodes < dtree.DecisionTreeRegressor().fit(frame, "y").tree_.n_nodes


def test_competitors_of_a_small_table_are_exact():
    frame = awkward_table(2, 3000).drop(columns="twin")
    tree = dtree.DecisionTreeClassifier(max_depth=1).fit(frame, "y").tree_
    assert len(tree.splits) == 5
    for split in tree.splits:
        name = tree.features[split["feature"]].name
        alone = dtree.DecisionTreeClassifier(max_depth=1, features=[name]).fit(frame, "y").tree_
        assert split["gain"] == alone.splits["gain"][0]
        np.testing.assert_array_equal(tree.parts_of(split)[0], alone.keys)


@pytest.mark.parametrize("missing", ["learn", "fractional"])
@pytest.mark.parametrize("seed", range(3))
def test_many_rounds_of_refinement_with_little_room(seed, missing, monkeypatch):
    monkeypatch.setattr("dtree.splits.threshold.node._FOUND_BYTES", 0)
    frame, trees = awkward_table(seed, 60_000, 2 * (seed > 0)), []
    kind = dtree.DecisionTreeClassifier if seed else dtree.DecisionTreeRegressor
    for path in ("one task", "levels"):
        with engine_path(path, n_bins=40):
            trees.append(kind(max_depth=4, missing=missing).fit(frame, "y"))
    assert_same_tree(*trees)
