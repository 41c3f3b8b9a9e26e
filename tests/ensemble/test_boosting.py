from unittest import mock

import dask
import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import assert_same_tree, awkward_table, engine_path
from sklearn import ensemble
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import parametrize_with_checks

import dtree
from dtree import GradientBoostingClassifier as Classifier
from dtree import GradientBoostingRegressor as Regressor

CASES = [
    (Classifier, 2, "log_loss"),
    (Classifier, 4, "log_loss"),
    (Regressor, 0, "squared_error"),
    (Regressor, 0, "absolute_error"),
]


def assert_same_model(first, second):
    np.testing.assert_array_equal(first.base_, second.base_)
    np.testing.assert_array_equal(first.validation_loss_, second.validation_loss_)
    for one, other in zip(first.trees_, second.trees_, strict=True):
        assert_same_tree(one, other)


def few_valued_table(rng, n_rows, n_classes):
    X = rng.integers(0, 30, (n_rows, 4)).astype(float)
    y = np.sin(X[:, 0] / 5) + X[:, 1] * X[:, 2] / 400 + rng.normal(size=len(X))
    y = np.digitize(y, [0.5, 1.5][: n_classes - 1]) if n_classes else y
    return X, y


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_equals_scikit_learn_where_bins_lose_nothing(n_classes, weighted):
    rng = np.random.default_rng(0)
    X, y = few_valued_table(rng, 3000, n_classes)
    X[rng.random(X.shape) < 0.05] = np.nan
    weights = rng.uniform(0.5, 2, len(X)) if weighted else None
    # With three classes each curvature here is 3/2 of scikit-learn's.
    damping = 1.5 if n_classes == 3 else 1
    ours = (Classifier if n_classes else Regressor)(
        n_estimators=8, max_depth=3, learning_rate=0.1 * damping, l2_regularization=2 * damping
    )
    kind = (
        ensemble.HistGradientBoostingClassifier
        if n_classes
        else ensemble.HistGradientBoostingRegressor
    )
    peer = kind(max_iter=8, max_depth=3, l2_regularization=2 * (weights.min() if weighted else 1))
    method = "predict_proba" if n_classes else "predict"
    found, expected = (getattr(model.fit(X, y, weights), method)(X) for model in (ours, peer))
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(("n_classes", "share"), [(0, 0), (2, 0.5), (2, 0.001), (3, 0)])
def test_packed_gradients_give_nearly_the_same_model(n_classes, share):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 30, (40_000, 4)).astype(float)
    y = np.sin(X[:, 0] / 5) + X[:, 1] * X[:, 2] / 400 + rng.normal(size=len(X))
    y = np.digitize(y, np.quantile(y, [1 - share] if share else [0.3, 0.8])) if n_classes else y
    model = (Classifier if n_classes else Regressor)(n_estimators=5, max_depth=2)
    method = "predict_proba" if n_classes else "predict"
    packed = getattr(model.fit(X, y), method)(X)
    with mock.patch("dtree.histogram.layout._FEWEST_ROUNDED", 10**9):
        precise = getattr(model.fit(X, y), method)(X)
    assert not np.array_equal(packed, precise)
    np.testing.assert_allclose(packed, precise, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("sigma", [0.1, 1, 4])
def test_weighted_gradients_are_rounded_only_where_little_is_lost(n_classes, sigma):
    rng = np.random.default_rng(0)
    X, y = few_valued_table(rng, 40_000, n_classes)
    weights = rng.lognormal(0, sigma, len(X))
    model = (Classifier if n_classes else Regressor)(
        n_estimators=30, max_depth=3, validation=0.3, random_state=0
    )
    packed = model.fit(X, y, weights).validation_loss_
    with mock.patch("dtree.histogram.layout._FEWEST_ROUNDED", 10**9):
        precise = model.fit(X, y, weights).validation_loss_
    assert np.array_equal(packed, precise) == (sigma == 4)
    np.testing.assert_allclose(packed, precise, rtol=5e-3)


def test_absolute_error_steps_to_each_leafs_median():
    frame = awkward_table(0, 901, 0)
    model = Regressor(loss="absolute_error", n_estimators=1, learning_rate=1, max_depth=2).fit(
        frame, "y"
    )
    assert model.base_[0] == pytest.approx(frame["y"].median())
    medians = frame["y"].groupby(model.apply(frame)[:, 0]).transform("median")
    np.testing.assert_allclose(model.predict(frame), medians, atol=1e-12)


@pytest.mark.parametrize(("kind", "n_classes", "loss"), CASES)
@pytest.mark.parametrize("fewest_rounded", [0, 10**9])
def test_one_model_in_memory_and_from_disk(
    kind, n_classes, loss, fewest_rounded, tmp_path, monkeypatch
):
    monkeypatch.setattr("dtree.histogram.layout._FEWEST_ROUNDED", fewest_rounded)
    frame = awkward_table(1, 1500, n_classes)
    model = kind(
        loss=loss, n_estimators=4, max_depth=3, subsample=0.7, max_features=3, validation=0.2
    )
    expected = kind(**model.get_params()).fit(frame, "y")
    for path in ("levels", "spilled levels"):
        with engine_path(path):
            assert_same_model(model.fit(frame, "y"), expected)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(
        dtree.load(tmp_path / "model").predict(frame), model.predict(frame)
    )


@pytest.mark.parametrize(("kind", "n_classes", "loss"), CASES[1::2])
def test_one_model_on_a_cluster(kind, n_classes, loss, tmp_path, client):
    import pyarrow as pa

    frame = awkward_table(2, 120_000, n_classes)
    pq.write_table(pa.Table.from_pandas(frame), tmp_path / "data.parquet", row_group_size=30_000)
    model = kind(loss=loss, n_estimators=2, max_depth=3, subsample=0.5, validation=0.1)
    assert_same_model(kind(**model.get_params()).fit(frame, "y"), model.fit(tmp_path, "y"))


def test_early_stopping_keeps_the_best_round():
    frame = awkward_table(3, 2000)
    frame["held"] = np.arange(len(frame)) % 4 == 0
    model = Classifier(
        n_estimators=300, learning_rate=0.3, subsample=0.6, validation="held", n_iter_no_change=5
    )
    model.fit(frame, "y")
    losses, held = model.validation_loss_, frame[frame["held"]]
    assert "held" not in model.feature_names_in_
    assert model.n_estimators_ == losses.argmin() == len(losses) - 6 < 300
    # Held-out rows went down the trees by their codes; predicting uses their values.
    assert log_loss(held["y"], model.predict_proba(held)) == pytest.approx(losses.min(), rel=1e-9)


def test_one_weighted_row_gives_no_nan():
    X, y = np.arange(5.0)[:, None], np.arange(5.0) + 3
    assert Regressor().fit(X, y, [1, 0, 0, 0, 0]).predict(X).tolist() == [3] * 5


def test_very_deep_trees_are_the_same_under_a_small_limit():
    model, rows = (
        Classifier(n_estimators=2, max_depth=20, min_samples_leaf=1),
        awkward_table(0, 20_000),
    )
    expected = model.fit(rows, "y").predict_proba(rows)
    with dask.config.set({"dtree.memory-limit": "400MB"}):
        model.fit(rows, "y")
    np.testing.assert_array_equal(model.predict_proba(rows), expected)


@parametrize_with_checks(
    [
        kind(n_estimators=25, learning_rate=0.3, min_samples_leaf=1)
        for kind in (Classifier, Regressor)
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)
