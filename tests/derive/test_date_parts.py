import numpy as np
import pandas as pd
import pytest

import dtree
from dtree.pruning.validating import Validator
from dtree.tree.recipes import MISSING_32, DatePart

MICROSECONDS = 86_400 * 10**6


def issued(kind="timestamp", n=3000):
    """Rows whose target follows the weekday, month, day and hour, from 1968 to 1972."""
    rng = np.random.default_rng(0)
    when = pd.Series(pd.to_datetime(rng.integers(-7 * 10**7, 7 * 10**7, n), unit="s"))
    y = 4 * (when.dt.day_of_week > 4) + 2 * (when.dt.month < 3) + (when.dt.day > 25)
    y = y + (when.dt.hour < 6) * (kind != "date") + rng.normal(0, 0.1, n)
    when[::50] = pd.NaT
    forms = {
        "timestamp": when.dt.as_unit("us"),
        "nanoseconds": when.dt.as_unit("ns"),
        "zoned": when.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        "date": when.dt.date.where(when.notna(), None),
    }
    return pd.DataFrame({"issued": forms[kind], "x": rng.normal(size=n)}), y.to_numpy()


def test_parts_agree_with_the_calendar():
    rng = np.random.default_rng(1)
    days = np.append(np.arange(-30_000, 50_000), rng.integers(-700_000, 2_900_000, 5000))
    ticks = days * MICROSECONDS + rng.integers(0, MICROSECONDS, len(days))
    known = pd.DatetimeIndex(ticks.astype("M8[us]"))
    wanted = {"weekday": known.day_of_week, "month": known.month - 1, "day": known.day}
    for part, right in wanted.items():
        assert np.array_equal(DatePart((0,), part, MICROSECONDS).values([ticks]), right)
        assert np.array_equal(DatePart((0,), part, 1).values([days.astype(np.int32)]), right)
    assert np.array_equal(DatePart((0,), "hour", MICROSECONDS).values([ticks]), known.hour)
    assert DatePart((0,), "day", 1).values([np.array([MISSING_32], np.int32)]) == MISSING_32


@pytest.mark.parametrize("kind", ["timestamp", "nanoseconds", "zoned", "date"])
def test_the_default_tree_finds_and_names_them(kind, tmp_path):
    X, y = issued(kind)
    model = dtree.DecisionTreeRegressor().fit(X, y)
    assert model.score(X, y) > 0.95
    assert "weekday of issued in {Sat, Sun}" in model.to_text()
    assert model.feature_importances_[0] > 0.99
    model.save(tmp_path / "m.dtree")
    assert np.array_equal(dtree.load(tmp_path / "m.dtree").predict(X), model.predict(X))
    assert np.allclose(model.shap_values(X[:50]).sum(axis=1), model.predict(X[:50]))
    assert "weekday of issued" in model.to_html(X=X, y=y)


def test_a_tree_of_given_size_takes_them_when_asked():
    X, y = issued()
    assert "weekday" not in dtree.DecisionTreeRegressor(max_depth=2).fit(X, y).to_text()
    assert (
        "weekday" in dtree.DecisionTreeRegressor(max_depth=2, date_parts=True).fit(X, y).to_text()
    )
    assert "weekday" not in dtree.DecisionTreeRegressor(date_parts=False).fit(X, y).to_text()


@pytest.mark.parametrize("missing", ["learn", "surrogate", "fractional", "impute"])
@pytest.mark.parametrize("kind", ["zoned", "date"])
def test_onnx_agrees(kind, missing):
    runtime = pytest.importorskip("onnxruntime")
    X, y = issued(kind)
    model = dtree.DecisionTreeRegressor(missing=missing).fit(X, y)
    session = runtime.InferenceSession(model.to_onnx().SerializeToString())
    assert np.allclose(session.run(["prediction"], model.onnx_inputs(X))[0], model.predict(X))


@pytest.mark.parametrize(
    "model",
    [
        dtree.RandomForestRegressor(n_estimators=30, max_features=None, oob_score=True),
        dtree.GradientBoostingRegressor(n_estimators=40),
        dtree.BaggingRegressor(n_estimators=3),
    ],
)
def test_ensembles_take_them(model):
    X, y = issued()
    assert model.fit(X[:2000], y[:2000]).score(X[2000:], y[2000:]) > 0.9
    assert model.permutation_importance(X, y).index[0] == "issued"


@pytest.mark.parametrize(("n_days", "n_fits"), [(5, 1), (50, 2)])
def test_only_a_date_with_parts_is_also_tried_without(n_days, n_fits, monkeypatch):
    fits, with_folds = [], Validator._with_folds
    monkeypatch.setattr(Validator, "_with_folds", lambda *own: fits.append(1) or with_folds(*own))
    days = np.random.default_rng(0).integers(0, n_days, 200)
    dtree.DecisionTreeRegressor().fit({"day": days.astype("M8[D]")}, days % 3)
    assert len(fits) == n_fits
