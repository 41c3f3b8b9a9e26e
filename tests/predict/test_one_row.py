"""One row gives what it gives in a table."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from random_trees import COLUMNS, random_model, rows_for

import dtree
from dtree.predict.one_row import run_one_row

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def outcome(method, X):
    try:
        return repr(method(X).tolist())
    except (ValueError, TypeError) as error:
        return str(error)


def assert_as_in_a_table(model, row, methods=("predict", "apply")):
    for name in methods:
        method = getattr(model, name)
        assert outcome(method, row) == outcome(method, {k: [v] for k, v in row.items()}), row


@pytest.mark.parametrize("seed", range(6))
def test_rows_on_the_cuts_of_every_type(seed):
    model, table = random_model(seed, spread=seed % 2), rows_for(list(COLUMNS), seed, 100)
    for method in ("scores", "apply", "predict"):
        found = [run_one_row(model, method, row)[0] for row in table.to_pylist()]
        np.testing.assert_array_equal(found, model._run(method, table, None))


@pytest.fixture(scope="module")
def loans():
    rng, n = np.random.default_rng(0), 3000
    frame = pd.DataFrame(
        {
            "debt": rng.normal(size=n),
            "age": rng.integers(0, 9, n),
            "owner": rng.random(n) < 0.5,
            "plan": rng.choice(["a", "b", "7"], n),
            "shop": [f"s{i}" for i in rng.integers(0, 40, n)],
            "day": (pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 99, n), "D")).date,
            "seen": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 10**7, n), "s"),
        }
    )
    frame["sent"] = frame["seen"].sample(frac=1, random_state=0).array.tz_localize("UTC")
    y = frame["debt"] + frame["age"] / 3 + frame["owner"] + (frame["plan"] == "7")
    y += frame["shop"].str.len() + (frame["seen"].dt.hour > 9) + frame["sent"].dt.month
    return frame.mask(rng.random(frame.shape) < 0.05), y + pd.DatetimeIndex(
        frame["day"]
    ).day_of_week


def test_any_value_in_any_column_is_read_or_refused_as_in_a_table(loans):
    model = dtree.GradientBoostingRegressor(n_estimators=30).fit(*loans)
    row, noon = loans[0].dropna().iloc[0].to_dict(), datetime(2020, 2, 3, 12, 30, 1, 5)
    assert len(model._predictor.used) == len(row)
    assert run_one_row(model, "predict", [row]) is not None
    values = [
        None, np.nan, pd.NA, pd.NaT, np.inf, True, 0, 7, -3, 2.5, 4.0, 2**60, 2**70,
        np.float32(0.1), np.float32("nan"), np.int8(3), np.bool_(False), Decimal("0.5"),
        "", "7", "0.5", "true", "NA",
        "s3", b"a", np.str_("b"), noon, noon.date(), noon.replace(tzinfo=UTC), pd.Timestamp(noon),
        np.datetime64(noon), np.datetime64("NaT"), datetime(1, 1, 1), timedelta(1), "2020-02-03",
        "2020-02-03 23:30:00", "2020-02-03T23:30:00.5Z", "2020-01-31T23:30:00-02:00",
        "2020-02-30 10:00:00", "2020-02-03T24:00:00",
    ]  # fmt: skip
    for name in row:
        for value in values:
            assert_as_in_a_table(model, row | {name: value}, ["predict"])
        assert_as_in_a_table(model, {k: v for k, v in row.items() if k != name})


def test_terms_thresholds_and_exposures(loans):
    frame, y = loans[0][["debt", "age"]].astype({"age": "Int64"}), loans[1]
    sign = loans[0]["debt"].fillna(0) > loans[0]["age"].fillna(0) / 3 - 1
    linear = dtree.DecisionTreeClassifier(max_depth=2, max_terms=2).fit(frame, sign)
    assert linear.tree_.features[-1].recipe
    counts = dtree.DecisionTreeRegressor(max_depth=3, criterion="poisson", exposure="years")
    counts.fit(frame.assign(years=2.0), y.round().clip(0))
    for model in (linear, linear.with_threshold(0.01), counts):
        for row, years in zip(frame.to_dict("records"), [1, 0.5, 0, -1, None] * 20, strict=False):
            assert_as_in_a_table(model, row | {"years": years})


@pytest.mark.parametrize("categorical", [None, [2]])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
def test_arrays_from_many_threads(dtype, categorical):
    X = (np.random.default_rng(0).normal(size=(400, 5)) * 3).round().astype(dtype)
    model = dtree.GradientBoostingClassifier(
        n_estimators=10, exclude=[0], categorical_features=categorical
    ).fit(X, np.digitize(X[:, 1:].sum(axis=1), [-2, 2]))
    X = np.where(X == 1, np.nan, X).astype("f4")
    assert run_one_row(model, "scores", X[:1]) is not None
    with ThreadPoolExecutor(8) as pool:
        found = np.vstack(list(pool.map(model.predict_proba, X[:, None])))
    np.testing.assert_array_equal(found, model.predict_proba(X))
    assert pickle.loads(pickle.dumps(model._predictor)).one_row is None
    with pytest.raises(ValueError, match="expecting 5 features"):
        model.predict(X[:1, :4])
