import json
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from helpers import awkward_table
from scipy import special, stats
from sklearn.metrics import roc_auc_score

import dtree

CLASSIFIERS = [
    dtree.DecisionTreeClassifier(max_depth=3, min_samples_leaf=20),
    dtree.RandomForestClassifier(n_estimators=5, max_depth=3),
]


def wilson(hits):
    return stats.binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")


def student(values):
    return stats.ttest_1samp(values, 0).confidence_interval()


@pytest.mark.parametrize("model", CLASSIFIERS, ids=["tree", "forest"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_classifiers_intervals_are_the_textbooks(model, n_classes):
    train, test = np.split(np.arange(1400), [800])
    frame = awkward_table(0, 1400, n_classes)
    model, test = model.fit(frame.iloc[train], "y"), frame.iloc[test]
    result, y = model.evaluate(test, "y", pos_label=1), test["y"].to_numpy()
    called, shares = model.predict(test), model.predict_proba(test)
    wins = np.sign(shares[y == 1, 1][:, None] - shares[y != 1, 1]) / 2 + 0.5
    error = np.sqrt(sum(wins.mean(k).var(ddof=1) / wins.shape[1 - k] for k in (0, 1)))
    auc = wins.mean()
    ends = special.expit(stats.norm.interval(0.95, special.logit(auc), error / auc / (1 - auc)))
    expected = {
        "accuracy": wilson(called == y),
        "error": wilson(called != y),
        "true_positive_rate": wilson(called[y == 1] == 1),
        "false_positive_rate": wilson(called[y != 1] == 1),
        "precision": wilson(y[called == 1] == 1),
        "auc": ends,
        "gini": 2 * ends - 1,
        "average_squared_error": student(((shares - np.eye(n_classes)[y]) ** 2).mean(axis=1)),
        "log_loss": student(-np.log(shares[np.arange(len(y)), y].clip(np.finfo(float).eps))),
    }
    np.testing.assert_allclose(result.intervals.loc[list(expected)], list(expected.values()))
    assert result.gini == pytest.approx(2 * roc_auc_score(y == 1, shares[:, 1]) - 1)
    assert json.loads(result.to_json())["intervals"]["auc"]["low"] == pytest.approx(ends[0])

    bands = result.calibration
    order = np.argsort(-shares[:, 1])
    runs = np.split(order, bands["weight"].cumsum().astype(int)[:-1])
    assert 3 < len(runs) <= 10
    assert all(shares[a, 1].min() > shares[b, 1].max() for a, b in pairwise(runs))
    own = [(shares[run, 1].mean(), np.mean(y[run] == 1), *wilson(y[run] == 1)) for run in runs]
    np.testing.assert_allclose(
        bands[["predicted", "rate", "rate_low", "rate_high"]], own, atol=1e-12
    )
    gaps = [abs(band[0] - band[1]) for band in own]
    assert result.calibration_error == pytest.approx(np.average(gaps, weights=bands["weight"]))


def test_a_regressors_intervals_agree_with_students_and_the_jackknife():
    frame = awkward_table(3, 2000, 0).assign(y=lambda own: own["y"].clip(-8, 8) + 1000)
    model = dtree.DecisionTreeRegressor(max_depth=3).fit(frame[:1000], "y")
    test = frame[1000:]
    result, y = model.evaluate(test, "y"), test["y"].to_numpy()
    errors, found = y - model.predict(test), result.intervals
    np.testing.assert_allclose(found.loc["rmse"], np.sqrt(student(errors**2)))
    np.testing.assert_allclose(found.loc["mae"], student(np.abs(errors)))
    r2 = [1 - np.mean(np.delete(errors, i) ** 2) / np.delete(y, i).var() for i in range(1000)]
    reach = 1.96 * np.sqrt(999 * np.var(r2))
    np.testing.assert_allclose(found.loc["r2"] - result.r2, [-reach, reach], rtol=0.03)


def test_weighted_intervals_cover_the_truth_whatever_the_scale_of_the_weights():
    rng = np.random.default_rng(0)

    def sample(n_rows):
        """Every positive, and one negative in ten, with uneven weights besides."""
        x = rng.integers(0, 4, n_rows)
        y = rng.random(n_rows) < 0.02 + 0.03 * x
        weights = np.where(y, 1, 10) * rng.exponential(size=n_rows)
        return pd.DataFrame({"x": x, "y": y, "w": weights})[y | (rng.random(n_rows) < 0.1)]

    model = dtree.DecisionTreeClassifier(max_depth=2).fit(sample(400_000), "y", "w")
    truth, inside = model.evaluate(sample(1_000_000), "y"), []
    for _ in range(100):
        result = model.evaluate(rows := sample(5000), "y")
        ends, leaves = result.intervals.loc[["auc", "log_loss", "accuracy"]], result.leaves
        figures = truth.metrics["model"][ends.index].between(ends["low"], ends["high"])
        inside.append(
            [*figures, *truth.leaves["rate"].between(leaves["rate_low"], leaves["rate_high"])]
        )
    assert np.mean(inside, axis=0).min() > 0.87 and np.mean(inside) < 0.985
    pd.testing.assert_frame_equal(
        model.evaluate(rows, "y", rows["w"] * 1e6).intervals, result.intervals
    )


def test_perfect_and_one_class_rows_claim_no_false_certainty():
    table = pd.DataFrame({"x": range(20), "y": [0] * 12 + [1] * 8})
    model = dtree.DecisionTreeClassifier(max_depth=1).fit(table, "y")
    assert model.evaluate(table, "y").intervals.loc["auc"].tolist() == pytest.approx(
        [8 / 11.8415, 1], 1e-4
    )
    assert model.evaluate(table[:1], "y").intervals.loc[["auc", "log_loss"]].isna().all(axis=None)
