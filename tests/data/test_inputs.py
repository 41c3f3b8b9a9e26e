"""Data as users have it."""

import datetime
import decimal

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import assert_same_tree, awkward_table

import dtree
from dtree import DecisionTreeClassifier as Classifier
from dtree import DecisionTreeRegressor as Regressor


def write(folder, *tables):
    for i, table in enumerate(tables):
        pq.write_table(pa.table(table), folder / f"{i}.parquet")
    return folder


def conditions(model):
    return list(model.nodes()["condition"][1:])


def test_empty_partitions(tmp_path):
    frame = awkward_table(0, 500)
    parts = [frame[:0], frame, frame[:0]]
    expected = Classifier().fit(frame, "y")
    assert_same_tree(expected, Classifier(n_jobs=8).fit(write(tmp_path, *parts), "y"))
    assert_same_tree(expected, Classifier().fit(dd.from_map(lambda i: parts[i], range(3)), "y"))
    for nothing in (frame[:0], tmp_path / "0.parquet", dd.from_pandas(frame[:0], npartitions=1)):
        with pytest.raises(ValueError, match="0 sample"):
            Classifier().fit(nothing, "y")


def test_class_absent_from_a_partition(tmp_path):
    write(tmp_path, {"x": [1, 2, 3], "y": [0, 0, 0]}, {"x": [4, 5, 6], "y": [0, 1, 1]})
    assert conditions(Classifier().fit(tmp_path, "y")) == ["x < 4.5 or missing", "x >= 4.5"]


def test_levels_are_matched_by_value(tmp_path):
    def part(levels, y):
        return {"x": pa.array(levels).dictionary_encode(), "y": y}

    model = Classifier().fit(
        write(tmp_path, part(list("caa"), [1, 0, 0]), part(list("ab"), [0, 1])), "y"
    )
    later = pd.DataFrame({"x": pd.Categorical(["b", "a", "z", None], ["z", "b", "a"])})
    assert model.predict(later).tolist() == [1, 0, 0, 0]


def test_level_absent_from_the_node_goes_as_missing():
    frame = pd.DataFrame(
        {
            "g": [0] * 6 + [1] * 9,
            "x": [*"aaabb", None, *"ccaaabbbb"],
            "y": [0, 0, 0, 1, 1, 1] + [2] * 9,
        }
    )
    model = Classifier().fit(frame, "y")
    assert model.predict({"g": [0, 0, 0], "x": ["c", "new", None]}).tolist() == [1, 1, 1]
    assert "x = b or missing or other" in model.to_text()


@pytest.mark.parametrize("other", ["Café", "cafe\u0301", "café.", "café\xa0", "\uff43afé"])
def test_levels_that_look_alike_are_kept_apart_with_a_warning(other, recwarn):
    table = {"x": ["café", other, "cafe"], "y": [0, 1, 2]}
    assert Classifier(categorical_features=["x"]).fit(table, "y").get_n_leaves() == 3
    assert not recwarn
    with pytest.warns(UserWarning, match="'x' has the levels .* kept apart"):
        Classifier().fit(table, "x")


def test_ordered_levels(tmp_path):
    def part(levels, y):
        return pd.DataFrame({"x": pd.Categorical(levels, levels, ordered=True), "y": y})

    write(tmp_path, part(["low", "mid"], [0, 0]), part(["mid", "high"], [0, 1]))
    assert conditions(Classifier().fit(tmp_path, "y")) == ["x in {low, mid} or missing", "x = high"]
    write(tmp_path, part(["high", "mid"], [1, 0]))
    with pytest.raises(ValueError, match="'x' has conflicting orders"):
        Classifier().fit(tmp_path, "y")


def test_types_widen_without_loss(tmp_path):
    write(
        tmp_path, {"x": pa.nulls(1), "y": [0]}, {"x": [1, 2], "y": [0, 0]}, {"x": [2.5], "y": [1]}
    )
    assert conditions(Classifier().fit(tmp_path, "y")) == ["x < 2.25 or missing", "x >= 2.25"]
    write(tmp_path, {"x": [2**53 + 1], "y": [0]})
    with pytest.raises(ValueError, match=r"'x' in .*0\.parquet"):
        Classifier().fit(tmp_path, "y")
    write(tmp_path, {"x": ["one"], "y": [0]})
    with pytest.raises(ValueError, match=r"'x' holds text in .*0\.parquet but integers in"):
        Classifier().fit(tmp_path, "y")
    write(tmp_path, {"y": [0]})
    with pytest.raises(ValueError, match=r"'x' is in some files but not in .*0\.parquet"):
        Classifier().fit(tmp_path, "y")


@pytest.mark.parametrize("n_levels", [300, 70_000])
def test_many_levels_are_pooled_by_exact_counts(tmp_path, n_levels):
    rng = np.random.default_rng(0)
    level = rng.zipf(1.1, 150_000) % n_levels
    ids = np.char.add("id", np.arange(len(level)).astype(str))
    table = pa.table({"id": ids, "x": np.char.zfill(level.astype(str), 5), "y": level % 3})
    model = Classifier(max_depth=3).fit(table, "y")
    assert_same_tree(model, Classifier(max_depth=3).fit(write(tmp_path, table[:9], table[9:]), "y"))
    unique, feature = model.tree_.features
    assert (unique.levels, unique.pooled_rows) == ((), len(level))
    kept = np.isin(level, [int(name) for name in feature.levels])
    assert feature.pooled_rows == (~kept).sum()
    counts = np.bincount(level)[level]
    assert counts[kept].min() >= counts[~kept].max(initial=0)
    assert (model.predict(table) == level % 3)[kept].mean() > 0.99
    assert "id: levels too rare" in model.to_text()


@pytest.mark.parametrize(
    "column",
    [
        pd.array([0, 0, 1, 1, None], "Int64"),
        pd.array([0, 0, 1, 1, None], "Float64"),
        pd.array([False, False, True, True, None], "boolean"),
        pd.array([0, 0, 1, 1, None], "uint8[pyarrow]"),
        pd.array(["a", "a", "b", "b", None], "string"),
        pd.cut([0, 0, 5, 5, np.nan], 2),
        pd.to_timedelta([0, 0, 1, 1, None], "s"),
        pd.to_datetime([0, 0, 1, 1, None], utc=True),
        [decimal.Decimal(text) for text in ["0.1", "0.1", "0.2", "0.2"]] + [None],
        [datetime.time(hour) for hour in [1, 1, 2, 2]] + [None],
        np.array([0, 0, 1, 1, np.nan], np.float16),
    ],
)
def test_nullable_columns(column):
    frame = pd.DataFrame({"x": column, "y": [0, 0, 1, 1, 2]})
    assert Classifier().fit(frame, "y").predict(frame).tolist() == [0, 0, 1, 1, 2]


def test_null_and_nan_are_both_missing():
    table = pl.DataFrame({"x": [1.0, 2.0, None, float("nan")], "y": [0, 0, 1, 1]})
    assert conditions(Classifier().fit(table, "y")) == ["x is not missing", "x is missing"]


def test_columns_are_matched_by_name():
    frame = awkward_table(1)
    model = Classifier(max_depth=10).fit(frame, frame["y"])
    assert "y" not in model.feature_names_in_
    shuffled = frame[frame.columns[::-1]].assign(extra=[[1]] * len(frame))
    np.testing.assert_array_equal(model.predict(shuffled), model.predict(frame))
    with pytest.raises(ValueError, match="'steps' is not in"):
        model.predict(frame.drop(columns="steps"))
    with pytest.raises(
        ValueError, match=r"'smooth'.* holds text, but the model was fitted on floats"
    ):
        model.predict(frame.assign(smooth="a"))


@pytest.mark.parametrize(
    ("values", "threshold"),
    [
        ([0, 1e-7], "5e-08"),
        ([0.1, 0.2], "0.15"),
        (np.array([0.1, 0.2], np.float32), "0.15"),
        ([1.0, np.nextafter(1, 2)], "1.0000000000000002"),
        ([1e308, 1.7e308], "1.35e+308"),
        ([20240130, 20240131], "20240130.5"),
        ([2**53, 2**53 + 1], "9007199254740992.5"),
        ([-(2**63), 2**63 - 1], "0"),
        (np.array([2**63, 2**63 + 1], np.uint64), "9223372036854775808.5"),
        (np.array([10**18, 10**18 + 1], "M8[ns]"), "2001-09-09 01:46:40.000000001"),
        ([datetime.date(2024, 1, 30), datetime.date(2024, 1, 31)], "2024-01-31"),
    ],
)
def test_neighbouring_values_are_separated(values, threshold):
    model = Classifier().fit({"x": values, "y": [0, 1]}, "y")
    assert conditions(model)[1] == f"x >= {threshold}"
    assert model.predict({"x": values}).tolist() == [0, 1]


def test_other_types_at_prediction_follow_the_printed_threshold():
    model = Classifier().fit({"x": [0, 1], "y": [0, 1]}, "y")
    assert model.predict({"x": [0.4, 0.5, np.nan]}).tolist() == [0, 1, 0]
    model = Classifier().fit({"x": np.array([0, 2], "M8[s]"), "y": [0, 1]}, "y")
    assert model.predict({"x": np.array([10**9 - 1, 10**9], "M8[ns]")}).tolist() == [0, 1]


def test_infinity_and_missing_survive_saving(tmp_path):
    for y in ([0, 0, 0, 1, 1], [0, 0, 1, 2, 2]):
        table = {"x": [0, 1, np.inf, np.nan, np.nan], "y": y}
        Classifier().fit(table, "y").save(tmp_path / "model")
        assert dtree.load(tmp_path / "model").predict(table).tolist() == y


@pytest.mark.parametrize(("scale", "shift"), [(2.0**-40, 0), (2.0**40, 0), (1, 1e9), (2.0**600, 0)])
def test_scale_of_the_target(scale, shift):
    frame = awkward_table(2, 2000, 0)
    y = np.round(frame.pop("y") * 1024) / 1024
    plain, scaled = (Regressor(max_depth=6).fit(frame, target) for target in (y, y * scale + shift))
    assert conditions(plain) == conditions(scaled)
    np.testing.assert_allclose(
        scaled.predict(frame), plain.predict(frame) * scale + shift, rtol=1e-12
    )


def test_one_huge_target_leaves_the_other_means_right():
    frame = awkward_table(2, 150_000, 0)
    y = 1 + frame.pop("y").to_numpy() / 100
    y[77] = 1e12
    model = Regressor(max_depth=12).fit(frame, y)
    means = pd.Series(y).groupby(model.apply(frame)).transform("mean")
    np.testing.assert_allclose(model.predict(frame), means, rtol=1e-12)


def test_weights():
    frame = awkward_table(4, 300)
    repeats = np.random.default_rng(0).integers(0, 4, len(frame))
    weighted = Classifier(max_depth=10).fit(frame.assign(w=repeats), "y", "w")
    repeated = Classifier(max_depth=10).fit(frame.loc[frame.index.repeat(repeats)], "y")
    assert conditions(weighted) == conditions(repeated)
    for bad, message in [(0, "all are zero"), (-1, "negative"), (np.nan, "missing in 300 rows")]:
        with pytest.raises(ValueError, match=message):
            Classifier().fit(frame, "y", np.full(len(frame), bad))


def test_rows_without_a_target_are_counted():
    with pytest.warns(UserWarning, match="2 of 4 rows have no target"):
        model = Classifier().fit({"x": [1, 2, 3, 9], "y": ["a", None, None, "b"]}, "y")
    assert conditions(model)[1] == "x >= 5"


def test_hive_partitions_index_and_markers(tmp_path):
    frame = pd.DataFrame(
        {"x": 1.0, "month": range(1, 13), "y": [0] * 9 + [1] * 3}, [*"abcdefghijkl"]
    )
    frame.to_parquet(tmp_path, partition_cols=["month"])
    for marker in ("_SUCCESS", "_metadata", ".hidden.crc"):
        (tmp_path / marker).touch()
    for path in (tmp_path, f"{tmp_path}/*/*.parquet", sorted(tmp_path.glob("*/*.parquet"))):
        model = Classifier().fit(path, "y")
        assert list(model.feature_names_in_) == ["x", "month"]
        assert conditions(model)[1] == "month >= 9.5"
    assert model.predict(tmp_path).compute().to_dict() == frame["y"].to_dict()


@pytest.mark.parametrize("index", [[10, 20, 30, 40], [1, 1, 0, 1]])
def test_lazy_predictions_stay_on_their_rows(index):
    frame = pd.DataFrame({"x": [1, 9, 9, 1], "y": list("abba")}, index)
    lazy = dd.from_pandas(frame, npartitions=2, sort=False)
    model = Classifier(max_depth=1).fit(frame, "y")
    other = Classifier().fit(frame[["x"]], list("cddc"))
    result = lazy.assign(p=model.predict(lazy), q=other.predict(lazy)).compute()
    assert (list(result["p"]), list(result["q"])) == (list("abba"), list("cddc"))
    assert list(model.predict_proba(lazy).compute()["b"]) == [0, 1, 1, 0]


@pytest.mark.parametrize("step", ["read", "filter", "merge", "shuffle"])
def test_separate_dask_columns_stay_paired(tmp_path, step):
    x = np.random.default_rng(0).permutation(4000)
    frame = pd.DataFrame({"x": x, "key": x % 7, "y": x % 1000 < 500, "pad": "text " * 20})
    dd.from_pandas(frame, npartitions=16).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path)
    if step == "filter":
        lazy = lazy[lazy["key"] > 1]
    elif step == "merge":
        lazy = lazy.merge(dd.from_pandas(pd.DataFrame({"key": range(7)}), npartitions=2), on="key")
    elif step == "shuffle":
        lazy = lazy.shuffle("key")
    assert Classifier().fit(lazy[["x"]], lazy["y"]).get_n_leaves() == 8


def test_dask_arrays():
    X = np.random.default_rng(0).normal(size=(900, 4))
    y = X[:, 0] * X[:, 3]
    model = Regressor().fit(da.from_array(X, chunks=(200, 3)), da.from_array(y, chunks=77))
    assert_same_tree(model, Regressor().fit(X, y))
    assert_same_tree(model, Regressor().fit(da.from_array(X, chunks=300), y))
    np.testing.assert_array_equal(
        model.predict(da.from_array(X, chunks=3)).compute(), model.predict(X)
    )


def test_errors_name_the_cause(tmp_path):
    frame = awkward_table(0, 50, 0)
    frame.to_parquet(path := tmp_path / "data.parquet")
    with pytest.raises(ValueError, match=r"'y' is continuous. Use a regressor"):
        Classifier().fit(path, "y")
    with pytest.raises(ValueError, match="Did you mean 'colour'"):
        Classifier().fit(path, "COLOR")
    with pytest.raises(ValueError, match=r"'colour' .* must be a number"):
        Regressor().fit(path, "colour")
    with pytest.raises(
        ValueError, match=r"max_depth must be .* an integer of at least 1 or None, not 0"
    ):
        Regressor(max_depth=0).fit(path, "y")
    with pytest.raises(TypeError, match=r"'tags' .* has type list"):
        Regressor().fit(frame.assign(tags=[[1]] * 50), "y")
    with pytest.raises(FileNotFoundError, match="nowhere"):
        Regressor().fit(tmp_path / "nowhere", "y")
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match=r"data\.parquet cannot be read .* truncated"):
        Regressor().fit(tmp_path, "y")


def test_awkward_names_stay_text():
    name, levels = 'O\'Neil "x" <b>', ["=1+1", "\x1b[31mred\n"]
    text = Classifier().fit({name: levels, "y": levels}, "y").to_text()
    assert "\x1b" not in text and len(text.splitlines()) == 4
    assert repr(name) in text and "'=1+1'" in text


def test_a_failed_fit_leaves_the_model_as_it_was():
    frame = awkward_table(0)
    model = Classifier().fit(frame, "y")
    before = model.to_text()
    with pytest.raises(ValueError, match="continuous"):
        model.fit(frame, "smooth")
    assert model.to_text() == before


def test_rows_as_dicts():
    table = {"a": [1.0, 2.0, 2.0, None], "c": ["x", "x", "yy", "x"], "y": list("pqrs")}
    model = Classifier().fit(table, "y")
    assert model.predict({"a": 2.0, "c": "yy"}).tolist() == ["r"]
    assert model.predict([{"c": "x"}, {"c": "x", "a": 1}]).tolist() == ["s", "p"]
    records = pd.DataFrame(table).to_dict("records")
    assert_same_tree(model, Classifier().fit(records, "y"))
    with pytest.raises(ValueError, match="Column 'c' is a single value"):
        model.predict({"a": [1.0, 2.0], "c": "x"})
