import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from helpers import awkward_table
from sklearn import metrics
from sklearn.dummy import DummyClassifier, DummyRegressor

import dtree
from dtree.cli import main
from dtree.evaluation.ranking import aucs

MODELS = {
    "tree": ("DecisionTree", {"max_depth": 4}),
    "fractional": ("DecisionTree", {"max_depth": 4, "missing": "fractional"}),
    "stop": ("DecisionTree", {"max_depth": 4, "missing": "stop"}),
    "forest": ("RandomForest", {"n_estimators": 5, "max_depth": 4}),
    "boosting": ("GradientBoosting", {"n_estimators": 5, "max_depth": 3}),
}


def fitted(name, n_classes, **more):
    family, parameters = MODELS[name]
    rows = awkward_table(3, 1500, n_classes)
    kind = getattr(dtree, family + ("Classifier" if n_classes else "Regressor"))
    return kind(**parameters | more).fit(rows[:800], "y"), rows[:800], rows[800:]


def some_weights(rows, weighted):
    rng = np.random.default_rng(0)
    return rng.exponential(size=len(rows)) * (rng.random(len(rows)) > 0.1) if weighted else None


def assert_classifier_figures(result, model, rows, weights):
    y, predicted, scores = rows["y"], model.predict(rows), model.predict_proba(rows)
    options, label = {"sample_weight": weights}, result.pos_label
    actual, called, score = y == label, predicted == label, scores[:, label]
    false, true, thresholds = metrics.roc_curve(actual, score, drop_intermediate=False, **options)
    expected = {
        "accuracy": metrics.accuracy_score(y, predicted, **options),
        "error": metrics.zero_one_loss(y, predicted, **options),
        "expected_loss": metrics.zero_one_loss(y, predicted, **options),
        "true_positive_rate": metrics.recall_score(actual, called, **options),
        "false_positive_rate": 1 - metrics.recall_score(~actual, ~called, **options),
        "precision": metrics.precision_score(actual, called, zero_division=np.nan, **options),
        "f1": metrics.f1_score(actual, called, **options),
        "auc": metrics.roc_auc_score(actual, score, **options),
        "ks": np.abs(true - false).max(),
        "log_loss": metrics.log_loss(y, scores, **options),
        "average_squared_error": metrics.mean_squared_error(
            np.eye(scores.shape[1])[y], scores, **options
        ),
    }
    found = {name: getattr(result, name) for name in expected}
    assert found == pytest.approx(expected, rel=1e-10, abs=1e-12, nan_ok=True)
    np.testing.assert_allclose(result.confusion, metrics.confusion_matrix(y, predicted, **options))
    np.testing.assert_allclose(result.roc, np.c_[thresholds, false, true], atol=1e-12)
    each = [metrics.roc_auc_score(y == k, scores[:, k], **options) for k in model.classes_]
    np.testing.assert_allclose(result.by_class["auc"], each)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("name", MODELS)
def test_classifier_figures_equal_scikit_learns(name, n_classes, weighted):
    model, train, rows = fitted(name, n_classes)
    weights = some_weights(rows, weighted)
    result = model.evaluate(rows, "y", weights)
    assert result.pos_label == model.classes_[model.positive_class_]
    assert result.auc_error == 0
    assert_classifier_figures(result, model, rows, weights)
    if name != "forest":  # Its trees' roots hold resamples.
        null = DummyClassifier().fit(train, train["y"])
        assert_classifier_figures(result.null, null, rows, weights)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_regressor_figures_equal_scikit_learns(name, weighted):
    model, train, rows = fitted(name, 0)
    weights = some_weights(rows, weighted)
    result = model.evaluate(rows, "y", weights)
    # Boosting starts from the mean as rounded for its sums.
    null = model.base_[0] if name == "boosting" else train["y"].mean()
    assert null == pytest.approx(train["y"].mean())
    constant = DummyRegressor(strategy="constant", constant=null).fit(train, train["y"])
    pairs = [(result, model), (result.null, constant)]
    for own, predictor in pairs[: 1 if name == "forest" else 2]:
        scorers = metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score
        expected = [f(rows["y"], predictor.predict(rows), sample_weight=weights) for f in scorers]
        assert [own.rmse, own.mae, own.r2] == pytest.approx(expected, rel=1e-9)


def test_r2_of_a_constant_target():
    model = dtree.DecisionTreeRegressor().fit({"x": [0, 1], "y": [0.1, 0.7]}, "y")
    assert model.evaluate({"x": [0, 0, 0], "y": [0.1] * 3}, "y").r2 == 1
    assert model.evaluate({"x": [0, 1, 0], "y": [0.1] * 3}, "y").r2 == 0


def test_lift_shares_tied_scores_in_proportion():
    model, _, rows = fitted("tree", 2)
    result = model.evaluate(rows, "y", pos_label=1)
    score = model.predict_proba(rows)[:, 1]
    shared = rows["y"].groupby(score).transform("mean").to_numpy()[np.argsort(-score)]
    rates, overall = shared.reshape(10, -1).mean(axis=1), rows["y"].mean()
    np.testing.assert_allclose(result.lift["rate"], rates)
    np.testing.assert_allclose(result.lift["lift"], rates / overall)
    np.testing.assert_allclose(result.lift["gain"], rates.cumsum() / rates.sum())
    np.testing.assert_allclose(
        result.lift["cumulative_lift"], rates.cumsum() / np.arange(1, 11) / overall
    )
    np.testing.assert_allclose(result.null.lift["lift"], 1)


@pytest.mark.parametrize("name", ["tree", "stop"])
@pytest.mark.parametrize("n_classes", [0, 2])
def test_leaf_table_sets_training_beside_these_rows(name, n_classes):
    model, train, rows = fitted(name, n_classes)
    leaves = model.evaluate(rows, "y", pos_label=1 if n_classes else None).leaves.set_index("node")
    columns = {"": rows, "train_": train}
    for prefix, own in columns.items():
        groups = own["y"].groupby(model.apply(own))
        assert leaves[prefix + "rows"].sum() == len(own)
        seen = leaves.loc[groups.size().index]
        np.testing.assert_array_equal(seen[prefix + "rows"], groups.size())
        if n_classes or not prefix:
            np.testing.assert_allclose(
                seen[prefix + "rate" if n_classes else "mean"], groups.mean()
            )


def test_a_score_histogram_is_within_its_stated_error(monkeypatch):
    model, _, rows = fitted("fractional", 2, max_depth=12, min_samples_leaf=3)
    exact = model.evaluate(rows, "y")
    monkeypatch.setattr("dtree.evaluation.tally.EXACT_SCORES", 500)
    monkeypatch.setattr("dtree.evaluation.tally._HISTOGRAM_BINS", 1)
    binned = model.evaluate(rows, "y")
    assert 0 < abs(binned.auc - exact.auc) <= binned.auc_error < 0.02
    assert binned.log_loss == exact.log_loss
    np.testing.assert_allclose(binned.lift["gain"], exact.lift["gain"], atol=0.02)
    parts = model.evaluate(dd.from_pandas(rows, npartitions=11), "y")
    pd.testing.assert_frame_equal(parts.roc, binned.roc)


@pytest.mark.parametrize("n_classes", [0, 3])
def test_every_kind_of_input_gives_the_same_figures(n_classes, tmp_path, client):
    model, _, rows = fitted("fractional", n_classes)
    expected, lazy = model.evaluate(rows, "y"), dd.from_pandas(rows, npartitions=10)
    lazy.to_parquet(tmp_path)
    for X, y in [(str(tmp_path), "y"), (lazy, "y"), (lazy, lazy["y"]), (rows, rows["y"].values)]:
        result = model.evaluate(X, y)
        pd.testing.assert_frame_equal(result.metrics, expected.metrics)
        pd.testing.assert_frame_equal(result.leaves, expected.leaves)


@pytest.mark.parametrize("seed", range(10))
def test_all_classes_areas_equal_a_count_of_pairs(seed):
    rng = np.random.default_rng(seed)
    scores, positive, negative = rng.integers(0, 4, (3, 5, rng.integers(1, 9))) / 3
    wins = (np.sign(scores[:, :, None] - scores[:, None, :]) + 1) / 2
    pairs = positive[:, :, None] * negative[:, None, :]
    with np.errstate(invalid="ignore"):
        expected = (wins * pairs).sum(axis=(1, 2)) / pairs.sum(axis=(1, 2))
    np.testing.assert_allclose(aucs(scores, positive, negative), expected, atol=1e-14)


def test_rows_of_one_class_have_no_auc():
    model, _, rows = fitted("tree", 2)
    result = model.evaluate(rows[rows["y"] == 0], "y", pos_label=1)
    assert np.isnan([result.auc, result.true_positive_rate]).all()
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["auc"] is None
    assert "auc" in str(result)


def test_bad_requests_name_their_cause():
    (classifier, _, rows), (regressor, _, _) = fitted("tree", 2), fitted("tree", 0)
    with pytest.raises(ValueError, match=r"pos_label 7 is not one of the classes \[0, 1\]"):
        classifier.evaluate(rows, "y", pos_label=7)
    with pytest.raises(ValueError, match="needs a classifier"):
        regressor.evaluate(rows, "y", pos_label=1)
    with pytest.raises(ValueError, match="contains infinity"):
        regressor.evaluate(rows.assign(y=np.inf), "y")
    with pytest.raises(ValueError, match="cannot be compared"):
        dtree.compare([classifier, regressor], rows, "y")


def test_labels_stay_text():
    table = {"x": [1, 2, 3], "y": ["<b>", "\x1b[2J", "\x1b[2J"]}
    result = dtree.DecisionTreeClassifier().fit(table, "y").evaluate(table, "y")
    assert "\x1b" not in str(result)
    assert "<b>" not in result._repr_html_() and "&lt;b&gt;" in result._repr_html_()


def test_compare_has_a_row_for_each_model_and_the_null_model():
    (first, _, rows), (second, _, _) = fitted("tree", 2), fitted("tree", 2, max_depth=1)
    table = dtree.compare([first, second], rows, "y")
    assert table.index.tolist() == [*(f"DecisionTreeClassifier {i}" for i in (1, 2)), "null model"]
    assert table["leaves"].tolist() == [first.get_n_leaves(), 2, 1]
    assert table["auc"].tolist() == [m.evaluate(rows, "y").auc for m in (first, second)] + [0.5]


def test_command_line(tmp_path):
    model, _, rows = fitted("tree", 2)
    first, second, data = (str(tmp_path / name) for name in ("a.dtree", "b.dtree", "d.parquet"))
    model.save(first)
    fitted("tree", 2, max_depth=1)[0].save(second)
    rows.to_parquet(data)

    def run(*more):
        return CliRunner().invoke(main, ["evaluate", first, data, *more])

    assert run().output == f"{model.evaluate(rows, 'y')}\n"
    figures = json.loads(run("--json", "--pos-label", "0").output)
    assert figures["pos_label"] == 0
    assert figures["precision"] == model.evaluate(rows, "y", pos_label=0).precision
    assert "b.dtree" in run("--compare", second).output
    compared = json.loads(run("--compare", second, "--json").output)
    assert [row["model"] for row in compared] == [first, second, "null model"]
    assert "'z' is not in" in run("--target", "z").output
