import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import dtree
from dtree.cli import main
from dtree.datasets import make_loans

LOANS = make_loans(2000)


@pytest.fixture(scope="module")
def model():
    return dtree.GradientBoostingClassifier(n_estimators=5, max_depth=3).fit(LOANS, "status")


@pytest.mark.parametrize("direction", [None, "lowers", "both"])
def test_reasons_are_the_largest_shapley_values(model, direction):
    table = LOANS[:40]
    found = model.reasons(table, 20, direction=direction, details=True)
    for i, values in model.shap_values(table, label="defaulted").iloc[:, :-1].iterrows():
        sizes = {None: values, "lowers": -values, "both": values.abs()}[direction]
        order = sizes[sizes > 0].sort_values(ascending=False, kind="stable").index
        own = {
            part: found.loc[i].filter(like=part).dropna()
            for part in ("reason", "feature", "effect")
        }
        assert list(own["feature"]) == list(order)
        assert list(own["effect"]) == list(values[order])
        assert [text.split(" is ")[0] for text in own["reason"]] == list(order)


@pytest.mark.parametrize(
    ("low", "high", "kind", "text"),
    [
        (0.1, 0.1 + 0.2, None, "0.3"),
        (0.1, 1234567.9, pa.float32(), "1234567.90"),
        (5.0, 32000.0, None, "32000"),
        (1.0, None, None, "missing"),
        (1, 2**62 + 1, None, "4611686018427387905"),
        (1, 2**63 + 1, pa.uint64(), "9223372036854775809"),
        (False, True, None, "true"),
        ("car", "small business", None, "small business"),
        ("car", "missing", None, '"missing"'),
        (datetime.date(2020, 1, 1), datetime.date(2021, 3, 4), None, "2021-03-04"),
        (datetime.datetime(2020, 1, 1), datetime.datetime(2021, 3, 4), None, "2021-03-04"),
        (datetime.timedelta(1), datetime.timedelta(9), None, "9 days"),
        (datetime.time(1), datetime.time(9, 30), None, "09:30:00"),
    ],
)
def test_values_read_as_the_user_wrote_them(low, high, kind, text):
    table = pa.table({"x": pa.array([low, low, high], kind), "y": ["no", "no", "yes"]})
    model = dtree.DecisionTreeClassifier(max_depth=1).fit(table, "y")
    found = model.reasons(table, 1, names={"x": "Your answer"})["reason_1"]
    assert found.fillna("").tolist() == ["", "", f"Your answer is {text}"]


def test_a_new_level_is_named_and_a_regressor_says_which_way():
    model = dtree.DecisionTreeRegressor(max_depth=1).fit({"x": list("aab"), "y": [5, 5, 1]}, "y")
    assert model.reasons({"x": ["new", "b"]})["reason_1"].tolist() == [
        "x is new, which raises the prediction",
        "x is b, which lowers the prediction",
    ]


def test_the_reason_is_the_surrogate_that_routed_the_row():
    table = {"a": [1, 2, 3, 4, 5, 6], "b": [1, 2, 6, 3, 7, 8], "y": [0, 0, 0, 0, 1, 1]}
    model = dtree.DecisionTreeClassifier(max_depth=1, missing="surrogate").fit(table, "y")
    found = model.reasons({"a": [6, None], "b": [8, 8]}, 2).fillna("")
    assert found.to_numpy().tolist() == [["a is 6", ""], ["b is 8", ""]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"top": 0}, "top must be"),
        ({"direction": "up"}, "direction must be"),
        ({"names": {"incme": "Income"}}, "names has 'incme'"),
    ],
)
def test_bad_options_are_named(model, options, message):
    with pytest.raises(ValueError, match=message):
        model.reasons(LOANS, **options)


def test_the_command_writes_what_the_methods_give(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pq.write_table(LOANS, "rows.parquet", row_group_size=700)
    model.save("model")
    line = "predict model rows.parquet --keep income --reasons 15 --shap --label repaid -o"
    for output in "out.parquet", "out.csv":
        result = CliRunner().invoke(main, [*line.split(), output], catch_exceptions=False)
        assert result.exit_code == 0, result.output
    reasons = model.reasons(LOANS, 15, label="repaid").fillna("")
    values = model.shap_values(LOANS, label="repaid").add_prefix("shap_")
    for found in pd.read_parquet("out.parquet"), pd.read_csv("out.csv"):
        assert list(found) == ["income", "prediction", *reasons, *values]
        np.testing.assert_array_equal(found[list(reasons)].astype(object).fillna(""), reasons)
        np.testing.assert_allclose(found[list(values)], values, atol=1e-12)
