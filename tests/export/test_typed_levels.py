"""Levels and classes that stand for dates, times and long numbers are such values in exports."""

import datetime
from decimal import Decimal

import databases
import evaluators
import numpy as np
import pyarrow as pa
import pytest

from dtree import DecisionTreeClassifier as Classifier

MOMENTS = [
    datetime.datetime(2024, 1, 1),
    datetime.datetime(2024, 1, 1, 9, 30),
    datetime.datetime(2024, 1, 2, 9, 30, 0, 250_000),
    datetime.datetime(2024, 2, 1, 23),
]
COLUMNS = {
    "timestamp": pa.array(MOMENTS, pa.timestamp("ms")),
    "instant": pa.array(MOMENTS, pa.timestamp("us", "Asia/Tokyo")),
    "time": pa.array([moment.time() for moment in MOMENTS]),
    "date": pa.array([datetime.date(2024, month, 1) for month in range(1, 5)]),
    "duration": pa.array([moment - MOMENTS[1] for moment in MOMENTS]),
    "decimal": pa.array([Decimal(10**20 + i) for i in range(4)]),
}


@pytest.mark.parametrize("kind", COLUMNS)
@pytest.mark.parametrize("dialect", ["duckdb", "sqlite"])
def test_sql_finds_each_level(kind, dialect):
    table = pa.table({"x": COLUMNS[kind]})
    model = Classifier(categorical_features=["x"]).fit(table, np.arange(4))
    if dialect == "sqlite" and kind in ("duration", "decimal"):
        with pytest.raises(ValueError, match=r"no type|stop short"):
            model.to_sql(dialect)
        return
    with getattr(databases, dialect)() as query:
        assert query(table, [model.to_sql(dialect)]) == [[0, 1, 2, 3]]


@pytest.mark.parametrize("kind", [kind for kind in COLUMNS if kind != "instant"])
def test_exports_give_each_class(kind):
    table = pa.table({"x": range(4)})
    model = Classifier().fit(table, COLUMNS[kind])
    with databases.duckdb() as query:
        assert query(table, [model.to_sql("duckdb")]) == [COLUMNS[kind].to_pylist()]
    runtime = pytest.importorskip("onnxruntime")
    session = runtime.InferenceSession(model.to_onnx().SerializeToString())
    found = session.run(["prediction"], {"x": np.arange(4.0)})[0]
    assert found.tolist() == list(map(str, COLUMNS[kind].to_pandas()))


def test_python_and_pmml_find_each_level():
    with evaluators.jpmml() as evaluate:
        for kind, values in COLUMNS.items():
            table = pa.table({"x": values})
            model = Classifier(max_depth=3, categorical_features=["x"]).fit(table, np.arange(4))
            exec(model.to_python(), names := {})
            assert list(map(names["predict"], table.to_pylist())) == [0, 1, 2, 3]
            if kind == "instant":
                table = pa.table({"x": values.cast(pa.timestamp("us"))})
            if kind != "decimal":
                assert evaluate(model.to_pmml(), table).iloc[:, 0].tolist() == [0, 1, 2, 3]
            model = Classifier(max_depth=3).fit({"x": range(4)}, values)
            exec(model.to_python(), names := {})
            assert [names["predict"]({"x": x}) for x in range(4)] == values.to_pylist()
