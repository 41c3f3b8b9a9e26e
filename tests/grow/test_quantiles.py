"""Trees and boosting for any quantile."""

import numpy as np
import pytest
from brute_force import candidates
from helpers import awkward_table, engine_path
from sklearn.metrics import mean_pinball_loss

from dtree import (
    BaggingRegressor,
    DecisionTreeRegressor,
    GradientBoostingRegressor,
    RandomForestRegressor,
)


def least_loss(quantile, y, w):
    gaps = y - y[:, None]
    return (np.maximum(quantile * gaps, (quantile - 1) * gaps) @ w).min()


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.95])
@pytest.mark.parametrize("on_grids", [False, True])
def test_every_split_is_the_best_of_all(quantile, on_grids, monkeypatch):
    frame = awkward_table(int(100 * quantile), 120, 0).drop(columns="twin")
    y, w = frame.pop("y").to_numpy(), np.random.default_rng(0).uniform(0.2, 3, 120)
    if on_grids:
        monkeypatch.setattr("dtree.grow.kinds.absolute.MOST_SORTED_ROWS", 1)
        monkeypatch.setattr("dtree.splits.per_feature.median_grid.FIRST_GROUPS", 4)
    with engine_path("levels", n_bins=8):
        model = DecisionTreeRegressor(criterion="quantile", quantile=quantile, max_depth=2)
        tree, ends = model.fit(frame, y, w).tree_, model.apply(frame)
    for node in np.flatnonzero(~tree.is_leaf):
        rows = (ends >= node) & (ends < node + tree.size[node])
        own, weights = y[rows], w[rows]
        after = min(
            sum(least_loss(quantile, own[side], weights[side]) for side in (left, ~left))
            for name in frame
            for _, left in candidates(frame[name][rows], learn=True)
        )
        before = least_loss(quantile, own, weights)
        assert tree.impurity[node] * tree.weight[node] == pytest.approx(before)
        assert tree.gains[node] == pytest.approx(before - after)


@pytest.mark.parametrize("quantile", [0.1, 0.25, 0.9])
def test_a_node_predicts_its_exact_quantile(quantile):
    frame = awkward_table(1, 400, 0)
    model = DecisionTreeRegressor(criterion="quantile", quantile=quantile, max_depth=3)
    tree, ends = model.fit(frame, "y").tree_, model.apply(frame)
    for node in range(tree.n_nodes):
        own = frame["y"][(ends >= node) & (ends < node + tree.size[node])]
        expected = np.quantile(own, quantile, method="averaged_inverted_cdf")
        assert tree.value[node, 0] == pytest.approx(expected)


def spreading(seed, n_rows):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(n_rows, 3))
    return X, (1 + 9 * (X[:, 0] > 0.5)) * rng.normal(size=n_rows)


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeRegressor(criterion="quantile"),
        RandomForestRegressor(criterion="quantile", n_estimators=3, max_depth=2),
        GradientBoostingRegressor(loss="quantile", n_estimators=40, max_depth=2),
    ],
    ids=repr,
)
def test_a_quantile_follows_the_spread_where_the_mean_is_flat(model):
    (X, y), held_out = spreading(0, 2000), spreading(1, 2000)
    model.set_params(quantile=0.9).fit(X, y)
    found, predicted = model.evaluate(*held_out), model.predict(held_out[0])
    assert found.pinball_loss == pytest.approx(mean_pinball_loss(held_out[1], predicted, alpha=0.9))
    assert found.coverage == pytest.approx((held_out[1] <= predicted).mean())
    assert abs(found.coverage - 0.9) < 0.03 and found.pinball_loss < 0.8 * found.null.pinball_loss
    assert "pinball loss" in model.to_html(*held_out)


@pytest.mark.parametrize("n_levels", [4, 40])
def test_a_category_whose_levels_differ_only_in_spread_is_used(n_levels):
    rng = np.random.default_rng(0)
    levels, noise = np.repeat(rng.integers(0, n_levels, 2000), 2), rng.normal(size=2000).repeat(2)
    y = noise * np.tile([1, -1], 2000) * np.where(levels % 2, 10, 1)
    table = {"shop": [f"s{own}" for own in levels], "x": rng.normal(size=4000), "y": y}
    for model in (
        DecisionTreeRegressor(criterion="quantile", quantile=0.9),
        GradientBoostingRegressor(loss="quantile", quantile=0.9, n_estimators=30, max_depth=2),
    ):
        predicted = model.fit(table, "y").predict(table)
        assert predicted[levels % 2 == 1].mean() > 4 * predicted[levels % 2 == 0].mean()


def test_pruning_uses_the_pinball_loss():
    model = DecisionTreeRegressor(criterion="quantile", quantile=0.8, max_depth=4)
    (X, y), table = spreading(3, 500), model.fit(*spreading(2, 500)).subtrees(*spreading(3, 500))
    assert table.attrs["measure"] == "pinball_loss"
    for own, row in (
        (model, table["validation"].iloc[-1]),
        (model.prune(X, y), table["validation"].min()),
    ):
        assert row == pytest.approx(mean_pinball_loss(y, own.predict(X), alpha=0.8))


@pytest.mark.parametrize("quantile", [0.05, 0.5, 0.9])
def test_a_deep_forest_has_leaves_large_enough_for_its_quantile(quantile):
    (X, y), held_out = spreading(0, 2000), spreading(1, 4000)
    asked = {"criterion": "quantile", "quantile": quantile}
    for model in RandomForestRegressor(n_estimators=10, **asked), BaggingRegressor(estimator=asked):
        assert model.fit(X, y).evaluate(*held_out).coverage == pytest.approx(quantile, abs=0.03)


@pytest.mark.parametrize("seed", range(5))
def test_a_feature_with_no_cut_allowed_offers_none(seed):
    X, y = spreading(seed, 400)
    X[:, 1] = X[:, 1] > 0.9  # In most nodes, too few rows differ to make a leaf.
    tree = DecisionTreeRegressor(criterion="quantile", max_depth=12, min_samples_leaf=10)
    assert tree.fit(X[:, 1:], y).tree_.rows.min() >= 10
    assert tree.fit(np.repeat([[0], [1]], [395, 5], axis=0), y).get_n_leaves() == 1
