"""Many features and classes get fewer bins, which changes no exact split."""

from unittest import mock

import numpy as np
import pytest
from helpers import engine_path

import dtree
from dtree.data import schema


def rows():
    rng = np.random.default_rng(0)
    X = rng.random((4000, 8))
    X[:, 1], X[:, 2] = rng.integers(100, size=4000), rng.integers(5, size=4000)
    X[rng.random(X.shape) < 0.05] = np.nan
    y = np.nansum(X[:, :3] * [6, 0.06, 1], axis=1) + rng.integers(4, size=4000)
    return X, y.astype(int)


def bins_used(model, X, y):
    """The number that each feature gets."""
    with mock.patch.object(schema, "make_bins", wraps=schema.make_bins) as made:
        model.fit(X, y)
    return [len(lows) + 1 for lows in made.call_args.args[1]]


@pytest.mark.parametrize("path", ["one task", "levels", "spilled tasks"])
def test_fewer_bins_give_the_same_exact_tree(path, monkeypatch):
    (X, y), model = rows(), dtree.DecisionTreeClassifier(max_depth=5)
    with engine_path(path):
        assert max(bins_used(model, X, y)) == 256
        expected = model.to_text(), model.apply(X).tolist()
        monkeypatch.setattr(schema, "_LARGE_HISTOGRAM", 7 * len(model.classes_) * 20)
        sizes = bins_used(model, X, y)
    assert max(sizes) == 20 and sizes[2] == 6
    assert (model.to_text(), model.apply(X).tolist()) == expected


def test_boosting_and_a_request_for_more_keep_their_bins(monkeypatch):
    X, y = rows()
    monkeypatch.setattr(schema, "_LARGE_HISTOGRAM", 7 * 4 * 256)
    assert max(bins_used(dtree.RandomForestClassifier(n_estimators=1), X, y)) < 100
    assert max(bins_used(dtree.DecisionTreeClassifier(max_depth=1, max_bins=300), X, y)) == 300
    assert max(bins_used(dtree.GradientBoostingClassifier(n_estimators=1), X, y)) > 250
