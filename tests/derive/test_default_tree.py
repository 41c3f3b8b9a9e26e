"""What a tree does with no parameters, and with categories of many levels."""

import sqlite3
import warnings

import dask
import numpy as np
import pandas as pd
import pytest
from helpers import PATHS, assert_same_tree, engine_path

import dtree
from dtree import DecisionTreeClassifier, DecisionTreeRegressor


def shops(n_rows, n_levels=300, seed=0, n_classes=2):
    """`shop` and `x` matter. `name` is an id, and `code` is noise."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(9).normal(size=n_levels)
    shop, x = rng.integers(0, n_levels, n_rows), rng.normal(size=n_rows)
    signal = effects[shop] + x + rng.normal(size=n_rows)
    return pd.DataFrame(
        {
            "x": x,
            "shop": pd.Series([f"s{i}" for i in shop]).mask(rng.random(n_rows) < 0.05),
            "name": [f"n{seed}-{i}" for i in range(n_rows)],
            "code": [f"c{i}" for i in rng.integers(0, 500, n_rows)],
            "y": np.digitize(signal, [-0.5, 1][: n_classes - 1]) if n_classes else signal,
        }
    )


def fit(kind, frame, *args, **options):
    with warnings.catch_warnings(action="ignore"):
        return kind(**options).fit(frame, "y", *args)


@pytest.mark.parametrize("options", [{}, {"max_depth": 4}, {"pruning": "auto"}])
def test_ids_and_noise_are_set_aside_and_cost_nothing(options):
    frame, later = shops(6000), shops(6000, seed=1)
    with pytest.warns(UserWarning, match="Set aside.*'name', 'code'"):
        model = DecisionTreeClassifier(**options).fit(frame, "y")
    clean = fit(DecisionTreeClassifier, frame, exclude=["name", "code"], **options)
    assert model.set_aside_ == ["name", "code"] and model.tree_.features[2].levels == ()
    np.testing.assert_array_equal(model.predict_proba(later), clean.predict_proba(later))
    assert model.score(later, "y") > 0.76


def test_a_tree_sizes_itself_to_the_signal():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 4))
    assert DecisionTreeRegressor().fit(X, rng.normal(size=3000)).get_n_leaves() <= 2
    steps = (X[:, 0] > 0) + 2.0 * (X[:, 1] > 1) + rng.normal(size=3000) / 2
    assert DecisionTreeRegressor().fit(X, steps).get_n_leaves() == 4


def test_only_a_tree_that_sizes_itself_is_shrunk():
    frame = shops(500)[["x", "y"]]
    scores = fit(DecisionTreeClassifier, frame).predict_proba(frame)
    assert 0 < scores.min() and scores.max() < 1 and np.allclose(scores.sum(axis=1), 1)
    for size in [{"max_depth": 10}, {"pruning": None}, {"ccp_alpha": 0.0}]:
        model = fit(DecisionTreeClassifier, frame, **size)
        assert model.get_depth() == 10 and model.predict_proba(frame).max() == 1


def test_shrinkage_follows_its_formula():
    frame = pd.DataFrame({"x": range(8), "y": [0.0] * 6 + [8.0] * 2})
    model = fit(DecisionTreeRegressor, frame, max_depth=1, shrinkage=4)
    assert model.predict({"x": [7]})[0] == pytest.approx(2 + 6 / (1 + 4 / 8 + 4 / 16))


@pytest.mark.parametrize("options", [{"cv": 5}, {"validation": 0.3}])
@pytest.mark.parametrize("kind", [DecisionTreeRegressor])
def test_held_out_errors_are_those_of_new_rows(kind, options):
    frame, later = (shops(6000, 600, seed, 0)[["shop", "y"]] for seed in (0, 1))
    model = fit(kind, frame, max_depth=12, pruning="auto", **options)
    assert model.cp_table()["xerror"].min() == pytest.approx(1 - model.score(later, "y"), abs=0.05)


def test_validation_rows_do_not_shape_the_tree():
    frame = shops(4000, 100).assign(held=np.arange(4000) % 4 == 0)
    changed = frame.assign(y=frame["y"] ^ frame["held"])
    first, second = (
        fit(DecisionTreeClassifier, own, validation="held") for own in (frame, changed)
    )
    assert_same_tree(first, second)


@pytest.mark.parametrize("n_classes", [0, 3])
def test_there_is_one_model_on_every_path(n_classes, tmp_path):
    frame, models = shops(1500, 40, n_classes=n_classes), []
    frame.assign(w=1 + np.arange(1500) % 7 / 3).to_parquet(
        tmp_path / "t.parquet", row_group_size=400
    )
    kind = DecisionTreeClassifier if n_classes else DecisionTreeRegressor
    for path in PATHS:
        with engine_path(path):
            models.append(fit(kind, tmp_path / "t.parquet", "w"))
        assert_same_tree(models[0], models[-1])


def test_a_cluster_grows_the_same_tree(client, tmp_path):
    frame = shops(50_000, 25_000)
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=10_000)
    local = fit(DecisionTreeClassifier, frame, max_depth=3)
    assert len(local.tree_.features[1].levels) == (frame["shop"].value_counts() > 1).sum() > 10_000
    assert_same_tree(local, fit(DecisionTreeClassifier, tmp_path / "t.parquet", max_depth=3))


def test_more_levels_than_a_code_can_hold():
    level = np.arange(280_000) % 70_000
    frame = pd.DataFrame({"shop": pd.Categorical(level), "y": level * 7919 % 13 < 6})
    with dask.config.set({"dtree.memory-limit": "1GB"}):
        assert fit(DecisionTreeClassifier, frame).score(frame, "y") == 1


@pytest.mark.parametrize("name", ["DecisionTree", "RandomForest", "GradientBoosting"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_sql_and_a_saved_model_predict_alike(name, n_classes, tmp_path):
    frame, later = (shops(1200, n, seed, n_classes) for n, seed in ((40, 0), (50, 1)))
    size = {} if name == "DecisionTree" else {"n_estimators": 3, "max_depth": 4}
    model = fit(getattr(dtree, f"{name}Classifier"), frame, **size)
    model.save(tmp_path / "model.dtree")
    expected = model.predict_proba(later)
    np.testing.assert_array_equal(
        dtree.load(tmp_path / "model.dtree").predict_proba(later), expected
    )
    assert model.importance().loc["shop", "splits"] > 0 and len(model.feature_importances_) == 4
    database = sqlite3.connect(":memory:")
    database.create_function("exp", 1, np.exp)
    later.to_sql("t", database)
    found = database.execute(f"SELECT {model.to_sql('sqlite', 'probability', label=1)} FROM t")
    np.testing.assert_allclose(np.ravel(found.fetchall()), expected[:, 1], rtol=1e-9)
    database.close()


def test_a_long_set_prints_as_a_count_and_its_commonest():
    frame = shops(6000, 200)[["shop", "y"]]
    model = fit(DecisionTreeClassifier, frame, max_depth=1)
    left = frame["shop"][model.apply(frame) == 1].value_counts()
    commonest = min(left.index[left == left.max()])
    assert model.nodes()["condition"][1].startswith(f"shop in {len(left)} levels {{{commonest}, ")


def test_digits_held_as_text_are_codes_only_if_their_order_says_nothing():
    rng = np.random.default_rng(0)
    shop, age = rng.integers(0, 200, 5000), rng.integers(18, 90, 5000)
    y = rng.normal(size=200)[shop] + age / 20 + rng.normal(size=5000)
    frame = pd.DataFrame({"shop": shop.astype(str), "age": age.astype(str), "y": y})
    features = fit(DecisionTreeRegressor, frame, max_depth=3).tree_.features
    assert [feature.kind for feature in features] == ["nominal", "integer"]


@pytest.mark.parametrize("n_classes", [0, 2])
def test_a_feature_that_gives_the_target_away_is_named(n_classes):
    frame = shops(1000, 5, n_classes=n_classes)[["x", "shop", "y"]]
    kind = DecisionTreeClassifier if n_classes else DecisionTreeRegressor
    with warnings.catch_warnings(action="error"):
        kind(max_depth=2).fit(frame, "y")
    with pytest.warns(UserWarning, match="'paid' alone"):
        kind(max_depth=2).fit(frame.assign(paid=3.0 * frame["y"]), "y")


def test_an_excluded_column_must_exist():
    with pytest.raises(ValueError, match="nmae"):
        DecisionTreeClassifier(exclude="nmae").fit(shops(50), "y")


def test_a_target_with_no_noise_is_fitted_in_full():
    x, y = np.repeat(np.arange(5), 10), np.repeat([1.0, 3, 10, 100, 1000], 10)
    np.testing.assert_allclose(DecisionTreeRegressor().fit({"x": x}, y).predict({"x": x}), y)


def test_levels_may_be_summed_in_any_number_of_passes(monkeypatch):
    frame = shops(3000, n_classes=3)
    whole = fit(DecisionTreeClassifier, frame, max_depth=4)
    monkeypatch.setattr("dtree.derive.target_means._CELLS_IN_A_PASS", 32 * 70)
    assert_same_tree(whole, fit(DecisionTreeClassifier, frame, max_depth=4))
