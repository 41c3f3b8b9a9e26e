"""Trees of counts and costs."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import sklearn.tree
from brute_force import candidates
from helpers import PATHS, assert_same_tree, awkward_table, engine_path
from sklearn.metrics import d2_tweedie_score, mean_tweedie_deviance

import dtree
from dtree import DecisionTreeRegressor

KINDS = {
    1: {"criterion": "poisson"},
    1.3: {"criterion": "tweedie", "power": 1.3},
    1.5: {"criterion": "tweedie"},
    2: {"criterion": "gamma"},
}


def policies(seed, power=1, n_rows=400):
    """Awkward features, the `years` insured, and the count or cost `y`."""
    frame, rng = awkward_table(seed, n_rows, 0), np.random.default_rng(seed)
    frame["years"] = rng.uniform(0.02, 1, n_rows)
    rate = np.exp(np.tanh(frame["smooth"]) + (frame["steps"] > 3) - frame["colour"].isin(["b"]))
    counts = rng.poisson(rate * frame["years"]) + (power == 2)
    frame["y"] = counts if power == 1 else rng.gamma(counts, 900 * rate)
    return frame


def deviance(power, y, w):
    if not y.any():
        return 0.0
    mean = np.full(len(y), np.average(y, weights=w))
    own = y * np.log(np.where(y > 0, y, 1) / mean) - y + mean
    if power == 2:
        own = y / mean - 1 - np.log(y / mean)
    elif power > 1:
        p, q = power, 2 - power
        own = y**q / ((1 - p) * q) - y * mean ** (1 - p) / (1 - p) + mean**q / q
    return 2 * w @ own


@pytest.mark.parametrize(("power", "prior"), [(1, 0), (1, 1), (1.3, 0), (1.5, 0), (2, 0)])
def test_every_split_is_the_best_of_all(power, prior):
    frame = policies(int(10 * power), power, 250)
    given = KINDS[power] | {"exposure": "years", "prior_events": prior, "max_depth": 3}
    with engine_path("one task", n_bins=8):
        model = DecisionTreeRegressor(**given, min_samples_leaf=3).fit(frame, "y")
    tree, ends = model.tree_, model.apply(frame.drop(columns="years"))
    for node in np.flatnonzero(~tree.is_leaf):
        rows = frame[(ends >= node) & (ends < node + tree.size[node])]
        y, w = (rows["y"] / rows["years"]).to_numpy(), rows["years"].to_numpy()
        after = min(
            deviance(power, y[left], w[left]) + deviance(power, y[~left], w[~left])
            for feature in tree.features
            for _, left in candidates(rows[feature.name], learn=True)
            if 3 <= left.sum() <= len(y) - 3 and (prior or (y[left].any() and y[~left].any()))
        )
        assert tree.impurity[node] * tree.weight[node] == pytest.approx(deviance(power, y, w))
        assert tree.gains[node] == pytest.approx(deviance(power, y, w) - after)


@pytest.mark.parametrize("case", ["counts", "costs", "narrow", "huge", "wide"])
def test_bins_hide_no_better_cut(case):
    power = {"counts": 1, "costs": 1.5}.get(case, 2)
    frame = policies(3, power, 1000).drop(columns="years")
    frame["y"] = {
        "narrow": 1e6 + np.log1p(frame["y"]), "huge": frame["y"] * 1e40, "wide": frame["y"] ** 3
    }.get(case, frame["y"])  # fmt: skip
    model = DecisionTreeRegressor(**KINDS[power], max_depth=5, max_competitors=0)
    whole = model.fit(frame, "y").tree_
    assert whole.n_leaves > 10
    for path in PATHS[1:4]:
        with engine_path(path, n_bins=12):
            assert_same_tree(whole, model.fit(frame, "y"))


def test_a_poisson_tree_is_scikit_learns():
    rng = np.random.default_rng(0)
    X, w = rng.normal(size=(2000, 4)).astype(np.float32), rng.uniform(0.1, 2, 2000)
    y = rng.poisson(np.exp(X[:, 0] + np.sin(2 * X[:, 1]) - 1))
    given = {"criterion": "poisson", "max_depth": 5, "min_samples_leaf": 10}
    ours, theirs = DecisionTreeRegressor(**given), sklearn.tree.DecisionTreeRegressor(**given)
    np.testing.assert_allclose(ours.fit(X, y, w).predict(X), theirs.fit(X, y, w).predict(X))


def test_prior_events_draw_rates_toward_the_overall_one():
    table = {"x": [0, 0, 1, 1], "years": [1, 2, 1, 4], "y": [0, 0, 3, 1]}
    model = DecisionTreeRegressor(
        criterion="poisson", exposure="years", prior_events=1, max_depth=1
    )
    expected = np.array([1 / (3 + 2), 1 / (3 + 2), 5 / (5 + 2), 5 / (5 + 2)]) * table["years"]
    np.testing.assert_allclose(model.fit(table, "y").predict(table), expected)


MODELS = [
    DecisionTreeRegressor(criterion="poisson"),
    DecisionTreeRegressor(criterion="poisson", max_depth=None),
    DecisionTreeRegressor(criterion="tweedie", max_depth=4, max_branches=4),
    DecisionTreeRegressor(criterion="poisson", max_depth=6, missing="surrogate"),
    DecisionTreeRegressor(criterion="poisson", max_depth=6, missing="fractional"),
    dtree.RandomForestRegressor(criterion="poisson", n_estimators=4),
    dtree.ExtraTreesRegressor(criterion="tweedie", n_estimators=4),
    dtree.BaggingRegressor(estimator={"criterion": "poisson"}, n_estimators=3),
    dtree.GradientBoostingRegressor(loss="poisson", n_estimators=10, l2_regularization=0),
]


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_a_prediction_is_a_rate_above_zero_times_the_exposure(model, tmp_path):
    frame = policies(5)
    frame.loc[frame["steps"] < -5, "y"] = 0
    model = sklearn.clone(model).set_params(exposure="years").fit(frame, "y")
    rates = model.predict(frame.assign(years=1))
    assert (rates > 0).all() and np.ptp(rates) > 0 and "years" not in model.feature_names_in_
    np.testing.assert_array_equal(model.predict(frame), rates * frame["years"])
    frame.to_parquet(tmp_path / "rows.parquet")
    model.save(tmp_path / "model.dtree")
    for rows in (tmp_path / "rows.parquet", dd.from_pandas(frame, 3)):
        found = dtree.load(tmp_path / "model.dtree").predict(rows).compute()
        np.testing.assert_array_equal(found, rates * frame["years"])


def test_an_exposure_is_a_weight_on_the_rate():
    frame = policies(6).assign(w=np.arange(400) % 3)
    frame.loc[:9, ["years", "y"]] = 0
    given = {"criterion": "poisson", "max_depth": 4}
    exposed = DecisionTreeRegressor(**given, exposure="years").fit(
        dd.from_pandas(frame, 3), "y", "w"
    )
    X, rates = frame.drop(columns=["y", "years", "w"]), (frame["y"] / frame["years"]).fillna(0)
    weighted = DecisionTreeRegressor(**given).fit(X, rates, frame["years"] * frame["w"])
    assert_same_tree(exposed, weighted)


@pytest.mark.parametrize(
    ("column", "value", "criterion", "message"),
    [
        ("y", -1, "poisson", "target 'y' is negative in 1 row"),
        ("y", 0, "gamma", "target 'y' is 0 in 1 row"),
        ("years", -1, "tweedie", "exposure 'years' is negative"),
        ("years", np.nan, "poisson", "exposure 'years' is missing"),
        ("years", 0, "poisson", "exposure 'years' is 0, with a target above 0"),
    ],
)
def test_a_bad_count_or_exposure_is_named(column, value, criterion, message):
    good = pd.DataFrame({"x": [1, 2, 3.0], "years": [1, 2, 1.0], "y": [1, 2, 5.0]})
    bad = good.assign(**{column: [value, 1, 1]})
    model = DecisionTreeRegressor(criterion=criterion, exposure="years").fit(good, "y")
    for use in (model.fit, model.evaluate, model.prune):
        with pytest.raises(ValueError, match=message):
            use(bad, "y")
    with pytest.raises(ValueError, match=message):
        model.fit(bad.drop(columns="y"), bad["y"])


def test_what_cannot_be_a_rate_is_refused():
    table = pd.DataFrame({"x": [1, 2], "years": [1, 2], "y": [1, 2]})
    model = DecisionTreeRegressor(criterion="poisson", exposure="years").fit(table, "y")
    with pytest.raises(ValueError, match="'years' is negative"):
        model.predict(table.assign(years=-1))
    with pytest.raises(ValueError, match="years"):
        model.predict(table[["x"]])
    assert np.isnan(model.predict(table.assign(years=np.nan))).all()
    with pytest.raises(ValueError, match="0 in every row"):
        model.fit(table.assign(y=0), "y")
    with pytest.raises(ValueError, match="exposure needs 'poisson'"):
        DecisionTreeRegressor(exposure="years").fit(table, "y")


@pytest.mark.parametrize("power", [1, 1.3, 2])
@pytest.mark.parametrize("shrinkage", [0, 30])
def test_pruning_and_evaluate_use_the_deviance(power, shrinkage):
    train, test = policies(7, power), policies(8, power)
    given = KINDS[power] | {"exposure": "years", "max_depth": 4, "shrinkage": shrinkage}
    model = DecisionTreeRegressor(**given).fit(train, "y")

    def figure(metric, model, rows):
        rates = rows["y"] / rows["years"], model.predict(rows.assign(years=1))
        return metric(*rates, sample_weight=rows["years"], power=power)

    found, table = model.evaluate(dd.from_pandas(test, 3), "y"), model.subtrees(test, "y")
    assert found.deviance == pytest.approx(figure(mean_tweedie_deviance, model, test))
    assert model.score(test, "y") == pytest.approx(figure(d2_tweedie_score, model, test))
    assert found.null.deviance == pytest.approx(table["validation"].iloc[0])
    assert table["validation"].iloc[-1] == pytest.approx(found.deviance)
    assert table["train"].iloc[-1] == pytest.approx(figure(mean_tweedie_deviance, model, train))
    best = figure(mean_tweedie_deviance, model.prune(test, "y"), test)
    assert best == pytest.approx(table["validation"].min())
    by_leaf = test.assign(expected=model.predict(test)).groupby(model.apply(test))
    leaves = found.leaves.query("rows > 0")
    np.testing.assert_allclose(leaves[["actual", "expected"]], by_leaf[["y", "expected"]].sum())
    assert found.deciles["actual"].sum() == pytest.approx(test["y"].sum())
    assert "actual / expected" in model.to_html(test, "y") and "Deciles" in repr(found)


def test_the_default_tree_chooses_its_size_and_shrinkage_by_the_deviance():
    frame = policies(9, n_rows=1500)
    given = {"criterion": "poisson", "exposure": "years"}
    model = DecisionTreeRegressor(**given).fit(frame, "y")
    assert model.cp_table().attrs["measure"] == "poisson_deviance"
    assert 2 < model.get_n_leaves() < 60 and model.shrinkage_ > 0
    # Sums about one set of predictions, moved to another, are the sums about that one.
    tree, plain = model._predictor.trees[0], model._with_state(shrinkage_=None)
    rows = frame, "y", None, None
    moved = plain._held_out(*rows).about(plain._predictor.trees[0], tree, 1.0)
    np.testing.assert_allclose(moved.reached[:, 2], model._held_out(*rows).reached[:, 2])
