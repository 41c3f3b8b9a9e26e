"""A round whose levels have too many histograms for the limit goes depth first."""

from unittest import mock

import numpy as np
import pytest

import dtree
from dtree.engine.memory import Budget
from dtree.ensemble.boosting import rounds

_HISTOGRAM = 8 * 2 * 5 * 256  # Bytes.


def rows(n_classes):
    rng = np.random.default_rng(0)
    X = rng.random((1500, 5))
    y = np.sin(9 * X[:, 0]) + X[:, 1] * X[:, 2] + rng.random(len(X))
    X[rng.random(X.shape) < 0.1] = np.nan
    return X, np.argsort(np.argsort(y)) * n_classes // len(y) if n_classes else y


@pytest.mark.parametrize("in_memory", [True, False])
@pytest.mark.parametrize(("n_classes", "n_histograms"), [(7, 6), (7, 19), (2, 6), (0, 24)])
def test_the_model_is_the_same_with_room_for_few_histograms(
    n_classes, n_histograms, in_memory, monkeypatch
):
    X, y = rows(n_classes)
    options = {"n_estimators": 3, "min_samples_leaf": 3, "max_features": 3, "validation": 0.2}
    if n_classes:
        model, method = dtree.GradientBoostingClassifier(subsample=0.8, **options), "predict_proba"
    else:
        model, method = dtree.GradientBoostingRegressor(loss="quantile", **options), "predict"
    expected, losses = getattr(model.fit(X, y), method)(X), model.validation_loss_
    monkeypatch.setattr(rounds, "_LEAST_ROOM", n_histograms * _HISTOGRAM)
    monkeypatch.setattr(rounds, "fits_in_memory", lambda *_: in_memory)
    with (
        mock.patch.object(Budget, "working", 200_000),
        mock.patch.object(rounds, "Job", wraps=rounds.Job) as job,
    ):
        model.fit(X, y)
    assert job.call_args.args[-2] is not None
    np.testing.assert_array_equal(getattr(model, method)(X), expected)
    np.testing.assert_array_equal(model.validation_loss_, losses)


def test_a_limit_with_no_room_for_one_path_is_refused(monkeypatch):
    monkeypatch.setattr(rounds, "_LEAST_ROOM", 0)
    monkeypatch.setattr(Budget, "working", 200_000)
    with pytest.raises(MemoryError, match="lower max_bins"):
        dtree.GradientBoostingClassifier(n_estimators=1).fit(*rows(2))
