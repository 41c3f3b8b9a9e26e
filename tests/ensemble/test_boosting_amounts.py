"""Boosting for counts and costs."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_tree
from sklearn.metrics import mean_tweedie_deviance

from dtree import GradientBoostingRegressor

LOSSES = {1: "poisson", 1.5: "tweedie", 2: "gamma"}


def claims(power, n_rows, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"a": rng.integers(0, 4, n_rows), "b": rng.normal(size=n_rows)})
    rate, frame["years"] = np.exp(frame["a"] / 2 + np.tanh(frame["b"])), rng.uniform(0.1, 1, n_rows)
    counts, costs = rng.poisson(rate * frame["years"]), rng.gamma(2, rate * frame["years"] / 2)
    return frame.assign(y={1: counts, 1.5: rng.gamma(counts, 1), 2: costs}[power]), rate


@pytest.mark.parametrize("power", LOSSES)
def test_whole_steps_give_each_leaf_its_rate(power):
    frame = claims(power, 500)[0].drop(columns="b")
    model = GradientBoostingRegressor(
        loss=LOSSES[power], exposure="years", n_estimators=6, learning_rate=1, l2_regularization=0
    )
    sums = frame.assign(expected=model.fit(frame, "y").predict(frame)).groupby("a").sum()
    np.testing.assert_allclose(sums["expected"], sums["y"], rtol=1e-5)


@pytest.mark.parametrize("power", LOSSES)
@pytest.mark.parametrize("n_rows", [3000, 24_000])
def test_it_nears_the_true_rate_in_any_unit_and_partitions(power, n_rows):
    frame, (test, rate) = claims(power, n_rows)[0], claims(power, 5000, seed=1)
    model = GradientBoostingRegressor(
        loss=LOSSES[power], exposure="years", n_estimators=50, max_depth=3
    )
    found = model.fit(frame, "y").evaluate(test, "y")
    best = mean_tweedie_deviance(
        test["y"] / test["years"], rate, sample_weight=test["years"], power=power
    )
    assert found.deviance < 1.04 * best and abs(found.actual_to_expected - 1) < 0.05
    np.testing.assert_allclose(found.deciles["weight"], test["years"].sum() / 10, rtol=0.2)
    assert found.deciles["prediction"].is_monotonic_increasing
    trees, predicted = model.trees_, model.predict(test)
    model.fit(dd.from_pandas(frame.assign(y=frame["y"] * 1024), 3), "y")
    np.testing.assert_allclose(model.predict(test), 1024 * predicted, rtol=1e-6)
    for one, other in zip(trees, model.fit(dd.from_pandas(frame, 3), "y").trees_, strict=True):
        assert_same_tree(one, other)


@pytest.mark.parametrize("power", LOSSES)
def test_it_stops_by_the_deviance(power):
    frame = claims(power, 2000)[0].assign(held=np.arange(2000) % 4 == 0)
    frame["y"] *= 1000
    given = {"exposure": "years", "validation": "held", "n_iter_no_change": None}
    model = GradientBoostingRegressor(loss=LOSSES[power], n_estimators=5, **given).fit(frame, "y")
    found = model.evaluate(frame[frame["held"]], "y")
    np.testing.assert_allclose(
        model.validation_loss_[[0, -1]], [found.null.deviance, found.deviance]
    )


@pytest.mark.parametrize("power", LOSSES)
def test_one_enormous_claim_overflows_nothing(power):
    frame = claims(power, 1000)[0].drop(columns="years").astype(float)
    frame.loc[0, "y"] = 1e9
    model = GradientBoostingRegressor(loss=LOSSES[power], n_estimators=30, min_samples_leaf=1)
    found = model.fit(frame, "y").evaluate(frame, "y")
    assert 0 < model.predict(frame).min() and found.deviance < found.null.deviance / 2
