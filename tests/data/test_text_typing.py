"""Text that spells numbers or dates is typed in any table as it is in a CSV file."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

import dtree
from dtree import DecisionTreeClassifier as Classifier

DAYS = pd.date_range("2024-01-01", periods=40)
Y = np.arange(40) >= 20


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ([f"{i / 4}%" for i in range(40)], "float"),
        ([f"${i * 99:,}.50" for i in range(40)], "float"),
        ([f"{i},{125 if i else 5}" for i in range(40)], "float"),
        (["n/a", *map(str, range(1, 40))], "integer"),
        (DAYS.strftime("%d/%m/%Y"), "date"),
        (DAYS.strftime("%m/%d/%Y 9:30"), "timestamp"),
        (np.where(Y, "TRUE", "false"), "boolean"),
        ([f"{i // 10:03}" for i in range(40)], "nominal"),
        ([str(10**23 + i // 10) for i in range(40)], "nominal"),
    ],
)
def test_a_table_is_typed_as_its_csv_file(text, kind, tmp_path):
    frame = pd.DataFrame({"x": list(text), "y": Y})
    frame.to_csv(tmp_path / "rows.csv", index=False)
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=7)
    expected = Classifier().fit(tmp_path / "rows.csv", "y")
    assert expected.tree_.features[0].kind == kind
    for data in (pl.from_pandas(frame), dd.from_pandas(frame, 5), tmp_path / "rows.parquet", frame):
        model = Classifier().fit(data, "y")
        assert model.to_text() == expected.to_text()
    model.save(tmp_path / "model")
    model = dtree.load(tmp_path / "model")
    # One row alone may not show whether the day or the month comes first.
    assert [model.predict(frame[i : i + 1])[0] for i in range(40)] == Y.tolist()
    assert model.edit(frame, "y").model.to_text() == model.to_text()


def test_declared_categories_and_classes_stay_text(tmp_path):
    frame = pd.DataFrame({"x": ["1", "2", "10"] * 2, "y": ["1", "0", "1"] * 2})
    frame.astype("category").to_parquet(tmp_path / "rows.parquet")
    for model in (
        Classifier(categorical_features=["x"]).fit(frame, "y"),
        Classifier().fit(frame.astype("category"), "y"),
        Classifier().fit(dd.from_pandas(frame.astype("category"), 2), "y"),
        Classifier().fit(tmp_path / "rows.parquet", "y"),
    ):
        assert model.tree_.features[0].levels == ("1", "10", "2")
        assert model.classes_.tolist() == ["0", "1"]


def test_a_target_and_weights_of_text_are_numbers():
    frame = pd.DataFrame({"x": [1, 1, 2], "y": ["$1.50", "$3.00", "$9"], "w": ["02", "01", "01"]})
    model = dtree.DecisionTreeRegressor().fit(frame, "y", "w")
    assert model.predict(frame).tolist() == [2, 2, 9]


@pytest.mark.parametrize("place", [0, 1, 2999])
def test_one_word_among_numbers_is_reported(place):
    text = [str(i % 50) for i in range(3000)]
    text[place] = "lots"
    with pytest.warns(UserWarning, match="'x' holds .* numbers but also 'lots'"):
        model = Classifier(max_depth=1).fit({"x": text}, np.arange(3000) % 2)
    assert model.tree_.features[0].kind == "nominal"


def test_bytes_are_not_numbers_in_some_partitions():
    frame = pd.DataFrame({"x": [b"61", b"62", b"\xff", b"61"], "y": [0, 1, 1, 0]})
    with dask.config.set({"dataframe.convert-string": False}):
        model = Classifier().fit(dd.from_pandas(frame, 2), "y")
    assert model.tree_.features[0].levels == ("0xff", "61", "62")


def test_text_that_shows_no_reading_is_refused():
    with pytest.raises(ValueError, match="day or month first"):
        Classifier().fit({"x": ["01/02/2024", "03/04/2024"]}, [0, 1])
    with pytest.raises(ValueError, match="holds text, but the model was fitted on integers"):
        Classifier().fit({"x": ["1", "2"]}, [0, 1]).predict({"x": ["1", "two"]})


def test_a_word_among_numbers_is_named_when_predicting():
    table = {"x": list(map(str, range(20))), "y": [0] * 10 + [1] * 10}
    model, rows = dtree.DecisionTreeClassifier(max_depth=1).fit(table, "y"), {"x": ["15", "other"]}
    with pytest.raises(ValueError, match=r"fitted on integers.*Correct 'other'"):
        model.predict(rows)
    with dask.config.set({"dtree.csv.missing": ["other"]}):
        assert model.predict(rows)[0] == 1


@pytest.mark.parametrize(
    "ids",
    [
        [-(2**63) - 2, -(2**63) - 1],
        [-(10**30), 1 - 10**30],
        [2**64, 2**64 + 1],
        [f"+{10**22}", f"+{10**22 + 1}"],
        [2**63, 2**63 + 1, -1],
    ],
)
def test_whole_numbers_that_no_integer_type_holds_keep_their_digits(ids, tmp_path):
    frame = pd.DataFrame({"x": np.repeat(list(map(str, ids)), 2100)})
    frame["y"] = frame["x"] == str(ids[1])
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    for data in (path, frame, dd.from_pandas(frame, len(ids))):
        model = Classifier().fit(data, "y")
        assert set(model.tree_.features[0].levels) == set(frame["x"])
        assert model.score(data, "y") == 1
    assert len(Classifier().fit(path, "x").classes_) == len(ids)
    mean = dtree.DecisionTreeRegressor(max_depth=1).fit(path, "x").predict(frame).mean()
    assert mean == pytest.approx(np.mean(list(map(float, ids))))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("text", [[b"61", b"62"], [b"2024-01-01", b"2024-01-02"]])
def test_bytes_among_numbers_or_dates_need_no_warning(text):
    frame = pd.DataFrame({"x": [*text, b"\xff", b"\xfe"], "y": [0, 1, 1, 0]})
    with dask.config.set({"dataframe.convert-string": False}):
        for n_partitions in (1, 2, 4):
            model = Classifier().fit(dd.from_pandas(frame, n_partitions), "y")
            assert len(model.tree_.features[0].levels) == 4
