"""Parquet's encodings and logical types mean what their writers meant."""

import datetime as dt
import struct

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import assert_same_tree
from reading import read

import dtree
from dtree import DecisionTreeClassifier as Classifier

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
SIZES = ["small", "medium", "large"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.parquet"


@pytest.mark.parametrize("page_version", ["1.0", "2.0"])
@pytest.mark.parametrize(
    ("encoding", "values"),
    [
        ("DELTA_BYTE_ARRAY", ["ab", None, "abc"]),
        ("DELTA_LENGTH_BYTE_ARRAY", [b"a", None, b""]),
        ("DELTA_BINARY_PACKED", [1, None, -(2**62)]),
        ("BYTE_STREAM_SPLIT", [0.5, None, 2.0]),
        ("RLE", [True, None, False]),
    ],
)
def test_encodings(path, encoding, values, page_version):
    options = {"column_encoding": encoding, "data_page_version": page_version}
    pq.write_table(pa.table({"x": values * 9}), path, 10, use_dictionary=False, **options)
    assert read(path) == {"x": values * 9}


@pytest.mark.parametrize(
    "values",
    [
        pa.array([dt.datetime(1, 1, 1), dt.datetime(2024, 1, 1), dt.datetime(9999, 12, 31), None]),
        pa.array([-1, 1, 2, None], pa.timestamp("ns")),
        pa.array([0, 1, 2, None], pa.timestamp("us", "Asia/Tokyo")),
    ],
)
def test_int96(path, values):
    table = pa.table({"x": values, "y": range(4)})
    pq.write_table(table, path, use_deprecated_int96_timestamps=True)
    assert_same_tree(Classifier().fit(table, "y"), Classifier().fit(path, "y"))


@pytest.mark.parametrize("last", [2024, 9999])
def test_int96_with_the_negative_times_of_older_arrow(path, last):
    moments = [dt.datetime(1960, 1, 1, 10, 30), dt.datetime(last, 12, 31)]
    options = {"use_deprecated_int96_timestamps": True, "compression": "none"}
    pq.write_table(pa.table({"x": moments}), path, **options)
    nanoseconds, day = 37_800 * 10**9, 2_436_935
    usual = struct.pack("<qi", nanoseconds, day)
    negative = struct.pack("<qi", nanoseconds - 86_400 * 10**9, day + 1)
    path.write_bytes(path.read_bytes().replace(usual, negative))
    assert negative in path.read_bytes() and read(path) == {"x": moments}


@pytest.mark.parametrize("engine", ["pyarrow", "fastparquet"])
@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical([30, 10, 20]),
        pd.Categorical([0.5, 0.1, 0.2]),
        pd.Categorical([30, 10, 20], ordered=True),
        pd.Categorical(SIZES[::-1], pd.Index(SIZES, dtype=object), ordered=True),
        pd.to_timedelta([40, -3, 1], "D").as_unit("us"),
    ],
)
def test_a_frame_and_its_files_give_one_model(tmp_path, engine, column):
    frame = pd.DataFrame({"x": column, "y": [1, 1, 0]})
    for i in range(3):
        frame[i : i + 1].to_parquet(tmp_path / f"{i}.parquet", engine=engine)
    model = Classifier().fit(tmp_path, "y")
    assert_same_tree(Classifier().fit(frame, "y"), model)
    assert list(model.predict(tmp_path).compute()) == [1, 1, 0]


def test_a_category_of_numbers_serves_as_numbers_where_those_are_needed(path):
    frame = pd.DataFrame({"x": [1, 2, 3], "y": [1.5, 2.5, 4.0]})
    frame.astype("category").to_parquet(path)
    assert list(dtree.DecisionTreeRegressor().fit(path, "y").predict(frame)) == [1.5, 2.5, 4]
    assert list(dtree.DecisionTreeRegressor().fit(frame, "y").predict(path)) == [1.5, 2.5, 4]


def test_the_parts_of_a_split_keep_a_category_of_numbers(path):
    frame = pd.DataFrame({"x": pd.Categorical(np.arange(60) % 3), "y": np.arange(60) % 3 == 1})
    frame.to_parquet(path, row_group_size=7)
    part, _ = dtree.train_test_split(path, random_state=0)
    assert Classifier().fit(part, "y").tree_.features[0].levels == (0, 1, 2)


def test_an_order_is_kept_or_dropped_but_never_invented(path):
    frame = pl.DataFrame({"x": pl.Series(SIZES[::-1], dtype=pl.Enum(SIZES)), "y": [0, 1, 0]})
    frame.write_parquet(path)
    assert Classifier().fit(path, "y").tree_.features[0].levels == tuple(SIZES)
    ordered = pd.Categorical(["medium", "small", "large"], SIZES, ordered=True)
    pd.DataFrame({"x": ordered, "y": [0, 1, 0]}).to_parquet(path, use_dictionary=False)
    assert Classifier().fit(path, "y").tree_.features[0].kind == "nominal"


def test_duckdb_intervals_and_second_version(path):
    rows = "(interval 1 month, 'a'), (interval '2 days 3 seconds', 'b'), (NULL, 'c')"
    duckdb.sql(f"COPY (FROM (VALUES {rows}) t(x, y)) TO '{path}' (PARQUET_VERSION v2)")
    assert read(path) == {"x": [dt.timedelta(30), dt.timedelta(2, 3), None], "y": list("abc")}
