"""The same values, in another type, order or container, give the same predictions."""

import datetime
import json
import uuid
import zipfile
from decimal import Decimal
from itertools import pairwise

import dask
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import dtree
from dtree import DecisionTreeClassifier as Classifier
from dtree.cli import main
from dtree.tree import file_format
from dtree.tree.features import SHARING

N = 6
DAYS = pd.date_range("2024-01-01", periods=N, freq="MS")
MOMENTS = DAYS + pd.Timedelta("10:30:00.250")
SPANS = pd.to_timedelta([0.5, 2, 10, 60, 3600, 90_000], unit="s")
WHOLE, HALVES = [-3, 0, 1, 7, 10, 100], ["-1.5", "0.1", "1", "2.25", "10", "10.5"]
HUGE = [1, 2, 2**63, 2**63 + 1, 2**63 + 2, 2**64 - 9]
UNITS = ("ms", "us", "ns")


def decimals(values, scale):
    kind = pd.ArrowDtype(pa.decimal128(30, scale))
    return pd.array([Decimal(value) for value in values], kind)


# In each family, every member has the same N values.
FAMILIES = {
    "whole": [
        *(pd.array(WHOLE, kind) for kind in ("int8", "int64", "Int32", "float32", "Float64")),
        decimals(WHOLE, 0),
        decimals(WHOLE, 2),
        list(map(str, WHOLE)),
    ],
    "fractions": [
        *(np.array(HALVES, kind) for kind in ("f4", "f8")),
        decimals(HALVES, 2),
        decimals(HALVES, 7),
        HALVES,
    ],
    "days": [DAYS.date, DAYS.as_unit("s"), DAYS.as_unit("ns"), DAYS.strftime("%d %b %Y")],
    "moments": [*map(MOMENTS.as_unit, UNITS), MOMENTS.astype(str)],
    "instants": [
        MOMENTS.tz_localize("UTC").tz_convert(zone).as_unit(unit)
        for zone, unit in zip(("UTC", "Asia/Kolkata", "America/Lima"), UNITS, strict=True)
    ],
    "spans": list(map(SPANS.as_unit, UNITS)),
    "clocks": [
        pd.array([datetime.time(hour, 30) for hour in range(N)], pd.ArrowDtype(kind))
        for kind in (pa.time32("ms"), pa.time64("us"), pa.time64("ns"))
    ],
    "months": [DAYS.to_period("M"), DAYS.to_period("M").astype(object)],
    "bands": [pd.IntervalIndex.from_breaks(np.arange(N + 1, dtype=kind)) for kind in ("i8", "f8")],
    "bytes": [[b"a", b"\xff\xfe", b"b", b"\x80", b"61", b""]],
    "uuids": [[uuid.UUID(int=255 + i) for i in range(N)]],
    "huge": [np.array(HUGE, np.uint64), decimals(HUGE, 0)],
}
MODELS = [
    Classifier,
    lambda **given: dtree.RandomForestClassifier(n_estimators=3, bootstrap=False, **given),
    lambda **given: dtree.GradientBoostingClassifier(n_estimators=8, min_samples_leaf=1, **given),
]


def in_container(frame, kind, folder):
    if isinstance(frame["x"][0], pd.Period | pd.Interval) and frame["x"].dtype.name in (
        "object",
        "category",
    ):
        kind = "dask" if kind == "dask" else "pandas"  # Arrow cannot write these.
    if kind == "parquet":
        frame.to_parquet(folder / "rows.parquet")
        return folder / "rows.parquet"
    if kind == "dask":
        with dask.config.set({"dataframe.convert-string": False}):
            return dd.from_pandas(frame, npartitions=3)
    return pa.Table.from_pandas(frame) if kind == "arrow" else frame


def predictions(model, data):
    return np.asarray(dask.compute(model.predict(data))[0])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("family", FAMILIES)
def test_the_same_values_give_the_same_predictions(family, seed, tmp_path):
    rng = np.random.default_rng([seed, *family.encode()])
    members, as_category = FAMILIES[family], seed > 0 or family == "bands"
    labels = rng.permutation(np.arange(N) % 2)

    def draw(codes):
        column = pd.Series(members[rng.integers(len(members))]).take(codes).reset_index(drop=True)
        if as_category and family not in ("clocks", "huge", "uuids") and rng.random() < 0.3:
            column = column.astype(object).astype("category")
        frame = pd.DataFrame({"x": column, "other": 1.0, "y": labels[codes]})
        frame = frame[rng.permutation(frame.columns)]
        return in_container(frame, rng.choice(["pandas", "arrow", "dask", "parquet"]), tmp_path)

    model = MODELS[rng.integers(3) * (seed == 2)](categorical_features=["x"] * as_category)
    model.fit(draw(np.repeat(np.arange(N), 10)), "y").save(tmp_path / "model")
    model = dtree.load(tmp_path / "model")
    for _ in range(4):
        codes = rng.integers(N, size=rng.integers(1, 9))
        assert predictions(model, draw(codes)).tolist() == labels[codes].tolist()
    assert model.score(draw(np.arange(N)), "y") == 1
    if isinstance(model, Classifier):
        edited = model.edit(draw(np.arange(N)), "y").model
        assert predictions(edited, draw(np.arange(N))).tolist() == labels.tolist()


@pytest.mark.parametrize("family", FAMILIES)
def test_classes_come_back_in_their_own_type(family, tmp_path):
    X = pd.DataFrame({"x": np.repeat(np.arange(N), 2)})
    for member in FAMILIES[family][2:4] if family == "fractions" else FAMILIES[family][:2]:
        y = pd.Series(member).repeat(2).reset_index(drop=True)
        Classifier(class_weight={y[0]: 2}).fit(X, y).save(tmp_path / "model")
        model = dtree.load(tmp_path / "model")
        found = pd.Series(model.predict(X))
        assert found.tolist() == y.tolist()
        assert type(found.tolist()[0]) is type(y.tolist()[0])
        assert list(model.classes_) == sorted(model.classes_)
        assert model.predict(dd.from_pandas(X, 2)).compute().tolist() == y.tolist()
        assert model.score(X, y) == model.evaluate(X, y, pos_label=y[3]).accuracy == 1
        assert model.edit(X, y).model.to_text() == model.to_text()
        assert [rule.prediction for rule in model.rules()] == list(
            dict.fromkeys(y)
        ) or family == "bytes"


@pytest.mark.parametrize(
    ("values", "version"), [(WHOLE, 1), (DAYS.date, 1), (pd.cut(WHOLE, 3), 1), (MOMENTS, 2)]
)
def test_a_file_has_the_oldest_format_that_holds_it(values, version, tmp_path):
    frame = pd.DataFrame({"x": values, "y": [0, 0, 0, 0, 0, 1]})
    Classifier(max_depth=1, categorical_features=["x"]).fit(frame, "y").save(tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as archive:
        header = json.loads(archive.read("model.json"))
    assert header["format"] == version
    assert "reading" not in header["features"][0][0]


def test_bands_are_classes_beside_a_dask_frame_and_in_a_written_file(tmp_path):
    X, y = pd.DataFrame({"x": WHOLE}), pd.Series(pd.cut(WHOLE, [-5, 5, 500]))
    model, rows = Classifier().fit(dd.from_pandas(X, 2), y), tmp_path / "rows.parquet"
    assert model.predict(X).tolist() == y.tolist()
    model.save(tmp_path / "model")
    X.to_parquet(rows)
    line = ["predict", tmp_path / "model", rows, "-o", tmp_path / "out.csv"]
    assert CliRunner().invoke(main, list(map(str, line))).exit_code == 0
    assert pd.read_csv(tmp_path / "out.csv")["prediction"].tolist() == list(map(str, y))


def test_levels_that_cannot_be_equal_are_refused():
    y = np.arange(N) % 2
    model = Classifier(categorical_features=["x"]).fit(pl.DataFrame({"x": MOMENTS.to_numpy()}), y)
    for other in (MOMENTS.tz_localize("UTC"), SPANS, WHOLE):
        with pytest.raises(ValueError, match="fitted on timestamp categories"):
            model.predict(pd.DataFrame({"x": other}))


@pytest.mark.parametrize("ordered", [False, True])
def test_a_category_of_durations_survives_parquet(ordered, tmp_path):
    frame = pd.DataFrame({"x": pd.Categorical(SPANS, ordered=ordered), "y": np.arange(N) % 2})
    frame.to_parquet(tmp_path / "rows.parquet")
    assert Classifier().fit(tmp_path / "rows.parquet", "y").score(frame, "y") == 1


def test_periods_are_cut_in_time():
    model = Classifier().fit(pd.DataFrame({"x": DAYS.to_period("M")}), np.arange(N) > 2)
    assert "x < 2024-03" in model.to_text()
    days = pd.PeriodIndex(["2024-02-20", "2024-04-02"], freq="D")
    assert model.predict(pd.DataFrame({"x": days})).tolist() == [False, True]


def test_a_column_of_mostly_unseen_levels_is_named():
    model = Classifier().fit({"town": ["ely", "rye"] * 20}, [0, 1] * 20)
    with pytest.warns(UserWarning, match="Most values of column 'town'"):
        model.predict({"town": ["Ely", "Rye"] * 20})


ENDS = [
    np.array([-(2**63), 1 - 2**63, 2 - 2**63, 0, 2**63 - 1]),
    np.array([0, 1, -3, -2, -1]).view("u8"),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("values", ENDS, ids=["int64", "uint64"])
def test_the_ends_of_64_bit_integers_are_parted(values, tmp_path):
    wholes = values.tolist()
    table = pa.table({"x": pa.array([*wholes, None], str(values.dtype)), "y": range(6)})
    pq.write_table(table, tmp_path / "rows.parquet", row_group_size=2)
    for data in (table, tmp_path / "rows.parquet"):
        Classifier(max_depth=6).fit(data, "y").save(tmp_path / "model")
        model = dtree.load(tmp_path / "model")
        assert model.predict(table).tolist() == list(range(6))
    rows = [{"x": x} for x in (*wholes, None)]
    assert [model.predict(row)[0] for row in rows if row["x"] in wholes[:2]] == [0, 1]
    exec(model.to_python(), source := {})
    assert list(map(source["predict"], rows)) == list(range(6))
    assert duckdb.sql(f'SELECT {model.to_sql()} FROM "table"').fetchall() == [
        (y,) for y in range(6)
    ]
    for low, high in pairwise(wholes):
        assert high > low + 1 or f"x < {Decimal(low) + Decimal('0.5')}" in model.to_text()


@pytest.mark.parametrize("values", [ENDS[0][1:3], ENDS[1][2:4]], ids=["int64", "uint64"])
def test_format_1_keeps_its_cuts_at_the_ends_of_integers(values, tmp_path, monkeypatch):
    table = pa.table({"x": values, "y": [0, 1]})
    model = Classifier(max_depth=1).fit(table, "y")
    model.tree_.keys[0] = int(values[1]) - (2**63 - 1) * (values.dtype.kind == "u")
    with monkeypatch.context() as patched:
        patched.setattr(file_format, "_from_format_1", lambda tree: tree)
        model.save(tmp_path / "model")
    assert dtree.load(tmp_path / "model").predict(table).tolist() == [0, 1]


@pytest.mark.parametrize("unit", SHARING)
def test_two_integers_that_share_a_key_are_named(unit):
    frame = pd.DataFrame({"serial": np.array(SHARING[unit], unit or "int64"), "y": [0, 1]})
    with pytest.warns(UserWarning, match="'serial' has both"):
        Classifier().fit(dd.from_pandas(frame, 2), "y")


@pytest.mark.parametrize("make", [*MODELS, dtree.C45Classifier])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_a_class_of_no_weight_keeps_its_column(make, class_weight):
    X, y = np.arange(90.0)[:, None], np.arange(90) // 30
    model = make(class_weight=class_weight).fit(X, y, y != 1)
    shares = model.predict_proba(X)
    assert model.classes_.tolist() == [0, 1, 2]
    assert shares[:, 1].max() < 1e-3 and np.allclose(shares.sum(axis=1), 1)
    assert model.score(X, y, y != 1) == 1


def test_score_counts_an_unseen_class_as_a_mistake():
    model = Classifier().fit({"x": [1, 2], "y": ["a", "b"]}, "y")
    assert model.score({"x": [1, 2, 2, 2], "y": ["a", "b", "b", "c"]}, "y") == 0.75


TWO_CLASSES = {
    "decimals": [Decimal("1.5"), Decimal("100.25")],
    "dates": list(DAYS.date[:2]),
    "bytes": [b"a", b"\xff"],
    "periods": list(DAYS.to_period("M")[:2]),
    "intervals": list(pd.interval_range(0, 2)),
}


@pytest.mark.parametrize("kind", TWO_CLASSES)
def test_classes_of_any_type_come_out_of_files_whole(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows").mkdir()
    # Files of two types are predicted apart, so that each run of rows has only one class.
    for x, dtype in enumerate(["float32", "float64"]):
        rows = pd.DataFrame({"x": np.full(3, x, dtype), "y": [TWO_CLASSES[kind][x]] * 3})
        rows.to_parquet(f"rows/{x}.parquet")
    y = [label for label in TWO_CLASSES[kind] for _ in range(3)]
    (model := Classifier(max_depth=1).fit("rows", "y")).save("model")
    assert model.predict("rows").compute().tolist() == y

    figures = json.loads(json.dumps(model.evaluate("rows", "y").to_dict()))
    assert figures["classes"] == list(map(str, TWO_CLASSES[kind]))

    for output in ("out.parquet", "out.csv"):
        result = CliRunner().invoke(main, ["predict", "model", "rows", "--keep", "y", "-o", output])
        assert result.exit_code == 0, result.output
    assert list(map(str, pd.read_parquet("out.parquet")["prediction"].unique())) == (
        ["1.50", "100.25"] if kind == "decimals" else figures["classes"]
    )
    written = pd.read_csv("out.csv")
    assert written["prediction"].equals(written["y"]) and written["y"].nunique() == 2
