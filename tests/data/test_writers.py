"""Parquet from each program that writes it, and the stated limits."""

import datetime
import decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import assert_same_tree

from dtree import DecisionTreeClassifier as Classifier
from dtree.data.schema import MAX_CLASSES
from dtree.data.sources.roles import MAX_FEATURES
from dtree.datasets import make_loans


def every_type():
    loans = make_loans(3000)
    columns = {
        name: column.cast(pa.string()) if pa.types.is_dictionary(column.type) else column
        for name, column in zip(loans.column_names, loans.columns, strict=True)
    }
    noise = np.random.default_rng(0).integers(0, 10**5, (4, len(loans)))
    start = datetime.datetime(2024, 1, 1)
    return pa.table(
        columns
        | {
            "seen": [start + datetime.timedelta(milliseconds=int(n)) for n in noise[0]],
            "paid": pa.array(noise[1] * 10**6, pa.timestamp("us", "UTC"), mask=noise[1] < 9000),
            "fee": [decimal.Decimal(int(n)) / 100 for n in noise[2]],
            "ratio": (noise[3] / 7).astype(np.float32),
        }
    )


def with_fastparquet(table, path):
    frame = table.to_pandas(types_mapper={pa.int16(): pd.Int16Dtype()}.get, date_as_object=False)
    text = frame.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz"]).columns
    frame.astype(dict.fromkeys(text, object) | {"fee": float, "region": "category"}).to_parquet(
        path, engine="fastparquet"
    )


WRITERS = {
    "pyarrow": lambda table, path: pq.write_table(table, path, row_group_size=700),
    "old pyarrow": lambda table, path: pq.write_table(
        table, path, version="1.0", use_dictionary=False, compression="gzip"
    ),
    "polars": lambda table, path: pl.from_arrow(table).write_parquet(path),
    "polars categories": lambda table, path: (
        pl.from_arrow(table).cast({pl.String: pl.Categorical}).write_parquet(path)
    ),
    "duckdb": lambda table, path: duckdb.from_arrow(table).write_parquet(str(path)),
    "fastparquet": with_fastparquet,
}


@pytest.mark.parametrize("writer", WRITERS)
def test_each_writer_gives_the_same_model(tmp_path, writer):
    table = every_type()
    if writer == "fastparquet":  # It has no type for dates.
        table = table.set_column(0, "issued", table["issued"].cast(pa.timestamp("us")))
    WRITERS[writer](table, path := tmp_path / "data.parquet")
    expected = Classifier().fit(table, "status")
    assert_same_tree(expected, Classifier().fit(path, "status"))
    assert list(expected.predict(path).compute()) == list(expected.predict(table))


def test_instants_as_spark_writes_them(tmp_path):
    moments = [datetime.datetime(year, 1, 1, tzinfo=datetime.UTC) for year in (2024, 2025, 9999)]
    table = pa.table({"until": moments, "y": [0, 0, 1]})
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    with pq.ParquetWriter(path := tmp_path / "data.parquet", table.schema, **options) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"org.apache.spark.version": "4.0.0"})
    assert_same_tree(Classifier().fit(table, "y"), Classifier().fit(path, "y"))


def test_limits_are_refused():
    with pytest.raises(ValueError, match="20,001 features, and the limit is 20,000"):
        Classifier().fit(np.zeros((2, MAX_FEATURES + 1)), [0, 1])
    labels = np.arange(MAX_CLASSES + 1)
    with pytest.raises(ValueError, match="over 1,000 distinct values, the limit for classes"):
        Classifier().fit({"x": labels}, labels)
    ordered = pd.Categorical([0, 1], range(2**16), ordered=True)
    with pytest.raises(ValueError, match="'x' has over 65,535 ordered levels"):
        Classifier().fit({"x": ordered}, [0, 1])


def test_limits_can_be_reached():
    wide = np.zeros((2, MAX_FEATURES))
    wide[1, -1] = 1
    assert list(Classifier().fit(wide, [0, 1]).predict(wide)) == [0, 1]
    # Each split peels off one class, so the tree is also as deep as it can be.
    labels = np.arange(MAX_CLASSES)
    deep = Classifier(max_depth=None).fit({"x": labels}, labels)
    assert deep.get_depth() > 500 and list(deep.predict({"x": labels})) == list(labels)
    assert len(deep.to_text().splitlines()) >= deep.tree_.n_nodes
