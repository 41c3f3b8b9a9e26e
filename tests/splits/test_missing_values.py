"""Each way with missing values, checked at every node against plain NumPy."""

import brute_force
import numpy as np
import pandas as pd
import pytest
from helpers import PATHS, assert_same_tree, awkward_table, engine_path

from dtree import DecisionTreeClassifier, DecisionTreeRegressor
from dtree.report.conditions import branch_levels
from dtree.tree.tree import SURROGATE

ROUTED = ["surrogate", "fractional", "majority", "stop"]


def estimator(n_classes, **options):
    return (DecisionTreeClassifier if n_classes else DecisionTreeRegressor)(**options)


def table(seed, n_classes, n_rows=160):
    frame, rng = awkward_table(seed, n_rows, n_classes), np.random.default_rng(seed)
    frame["twin"] += rng.normal(size=n_rows) / 2
    for name in ("smooth", "twin"):
        frame[name] = frame[name].mask(rng.random(n_rows) < 0.25)
    return frame.drop(columns="y"), frame["y"].to_numpy(), rng.uniform(0.5, 2, n_rows)


def branches(tree, split, X):
    """Each row's branch by one split; -1 where it cannot tell."""
    column = X[tree.features[split["feature"]].name]
    if pd.api.types.is_numeric_dtype(column):
        above = column.to_numpy(float) >= tree.thresholds_of(split)[0]
        return np.where(column.isna(), -1, above ^ split["reverse"])
    return np.select([column.isin(levels) for levels in branch_levels(tree, split)], [0, 1], -1)


def best_agreements(X, sent, w):
    """The share of the routed weight that each feature can send the primary's way, if it helps."""
    X, w, sent, found = X[sent >= 0], w[sent >= 0], sent[sent >= 0], {}
    majority = np.bincount(sent, w).max()
    for name, column in X.items():
        known = column.notna().to_numpy()
        for threshold, left in brute_force.candidates(column, learn=False):
            if threshold is None or min(left.sum(), (known & ~left).sum()) >= 2:
                agreeing = max(w[known & (left == sent)].sum(), w[known & (left != sent)].sum())
                if agreeing > majority * (1 + 1e-9):
                    found[name] = max(found.get(name, 0), agreeing / w.sum())
    return found


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("n_classes", [0, 2])
@pytest.mark.parametrize("missing", ROUTED)
def test_every_node_and_prediction(missing, n_classes, seed):
    X, y, w = table(seed, n_classes)
    model = estimator(n_classes, missing=missing, max_depth=3)
    tree, shares = model.fit(X, y, w).tree_, {0: np.ones(len(y))}
    outcomes = np.eye(n_classes)[y] if n_classes else y[:, None]
    predicted = np.zeros(outcomes.shape)
    for node in range(tree.n_nodes):
        share = shares[node]
        own, inside = share * w, share > 0
        assert (tree.rows[node], tree.weight[node]) == (inside.sum(), pytest.approx(own.sum()))
        if not tree.is_leaf[node]:
            (split,) = tree.splits_of(node)
            gain, name, _ = brute_force.best_split(X[inside], y[inside], own[inside], model)
            assert (split["gain"], tree.features[split["feature"]].name) == (
                pytest.approx(gain),
                name,
            )
            sent = branches(tree, split, X)
            known = np.bincount(sent[sent >= 0], own[sent >= 0])
            if missing == "surrogate":
                expected = best_agreements(X.drop(columns=name), np.where(inside, sent, -1), own)
                listed = model.summary(node).query("role == 'surrogate'")
                assert listed.set_index("feature")["agreement"].to_dict() == pytest.approx(expected)
                for surrogate in tree.splits_of(node, SURROGATE):
                    sent = np.where(sent < 0, branches(tree, surrogate, X), sent)
            rest = {"fractional": known / known.sum(), "stop": [0, 0]}.get(
                missing, np.eye(2)[known.argmax()]
            )
            for branch, child in enumerate(tree.children(node)):
                shares[child] = share * np.where(sent < 0, rest[branch], sent == branch)
            share = share * (sent < 0) * (missing == "stop")
        predicted += share[:, None] * np.average(outcomes, axis=0, weights=own)
    ours = model.predict_proba(X) if n_classes else model.predict(X)[:, None]
    np.testing.assert_allclose(ours, predicted, atol=1e-9)


@pytest.mark.parametrize("n_classes", [0, 3])
@pytest.mark.parametrize("missing", [*ROUTED, "impute", "drop"])
def test_every_engine_path_grows_the_same_tree(missing, n_classes):
    X, y, w = table(2, n_classes, 700)
    options = {"priors": "equal", "class_weight": [1, 0.5, 3]} if n_classes else {}
    models = []
    for path in PATHS:
        with engine_path(path, n_bins=16):
            models.append(
                estimator(n_classes, missing=missing, max_depth=5, **options).fit(X, y, w)
            )
            assert_same_tree(models[0], models[-1])
    if missing in ("surrogate", "majority", "stop"):
        tree, ends = models[0].tree_, models[0].apply(X)
        counts = np.bincount(ends, minlength=tree.n_nodes)
        assert counts.tolist() == (tree.rows - tree.sum_of_children(tree.rows)).tolist()


@pytest.mark.parametrize("fills", [None, {"smooth": -9.0, "colour": "unknown"}])
def test_imputing_is_filling_in_beforehand(fills):
    X, y, _ = table(3, 0, 400)
    X = X.astype({"smooth": float, "twin": float})
    usual = X.mean(numeric_only=True).to_dict() | {"colour": X["colour"].mode()[0]}
    filled = X.fillna(usual | (fills or {}))
    model = DecisionTreeRegressor(missing="impute", fill_value=fills, max_depth=4).fit(X, y)
    plain = DecisionTreeRegressor(max_depth=4).fit(filled, y)
    np.testing.assert_allclose(model.predict(X), plain.predict(filled))
    for name in ("smooth", "twin", "tails"):
        np.testing.assert_allclose(
            model.predict(X.assign(**{name: np.nan})),
            plain.predict(filled.assign(**{name: (usual | (fills or {}))[name]})),
        )


def test_dropping_fits_on_complete_rows_and_predicts_by_the_majority():
    X, y, _ = table(4, 2, 400)
    complete = X.notna().all(axis=1).to_numpy()
    model = DecisionTreeClassifier(max_depth=10, missing="drop").fit(X, y)
    plain = DecisionTreeClassifier(max_depth=10, missing="majority").fit(X[complete], y[complete])
    assert_same_tree(model, plain)
    assert (model.predict(X) == plain.predict(X)).all()


def test_class_weights_reach_the_surrogates():
    X, y, _ = table(5, 2)
    by_class = DecisionTreeClassifier(missing="surrogate", class_weight=[1, 3]).fit(X, y)
    assert_same_tree(by_class, DecisionTreeClassifier(missing="surrogate").fit(X, y, 1 + 2 * y))
    assert (
        DecisionTreeClassifier(missing="surrogate", max_surrogates=1)
        .fit(X, y)
        .summary(0)["role"]
        .tolist()
        .count("surrogate")
        == 1
    )
