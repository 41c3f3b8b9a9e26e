"""What is particular to Python, PMML, SQL Server and Oracle. `test_exports` runs their rows."""

import datetime
from decimal import Decimal

import databases
import evaluators
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sqlglot
from click.testing import CliRunner
from random_trees import chain_model

import dtree
from dtree.cli import main
from dtree.export import ExportError

NOON = datetime.datetime(2024, 1, 2, 12)


def module_of(model):
    exec(model.to_python(), names := {})
    return names


def one_leaf_each(values, **options):
    model = dtree.DecisionTreeRegressor(max_depth=None, max_exact_levels=None, **options)
    return model.fit(pa.table({"x": values}), np.arange(len(values), dtype=float))


@pytest.mark.parametrize(
    ("fitted", "given"),
    [
        ([1, 2, 9], ["1", np.int64(2), Decimal("2.5"), 9.0, "", None, pd.NA, np.float32("nan")]),
        ([NOON, NOON.replace(hour=14)], ["2024-01-02T13:30", pd.NaT, np.datetime64("2024-01-02")]),
        ([NOON.date(), datetime.date(2024, 1, 3)], ["2024-01-03", pd.Timestamp("2024-01-02")]),
        (pa.array([1, 2, 3], "timestamp[ns]"), [pd.Timestamp(2), np.datetime64(3, "ns")]),
        (pa.array([-2, -1, 3], "duration[ns]"), [pd.Timedelta(-2), pd.Timedelta(-1)]),
        ([False, True], [np.True_, 0, "true", None]),
    ],
)
def test_python_reads_values_as_predict_does(fitted, given):
    model = one_leaf_each(fitted)
    for value in given:
        column = pd.Series([None if value is pd.NA else value])
        assert module_of(model)["predict"]({"x": value}) == model.predict({"x": column})[0], value
    with pytest.raises(KeyError, match="x"):
        module_of(model)["predict"]({})


def test_text_stays_text_and_labels_follow():
    texts = ['"""\nraise SystemExit #', "a\r\nb\\", "]]><x>&amp;", " two  spaces "]
    table = pa.table({texts[0]: texts * 2, "y": texts[::-1] * 2})
    model = dtree.DecisionTreeClassifier(max_depth=3).fit(table, "y")
    leaf = int(model.apply(table)[0])
    model = model.label_leaf(leaf, name=texts[2], action=texts[0])
    found = evaluators.run_python(model.to_python(), table.to_pylist())
    assert found["predict"] == table["y"].to_pylist()
    assert module_of(model)["LEAF_LABELS"] == model.leaf_labels_
    with evaluators.jpmml() as evaluate:
        results = evaluate(model.to_pmml(), table)
    assert results["y"].tolist() == table["y"].to_pylist()
    assert results.loc[0, ["leaf_name", "leaf_action"]].tolist() == [texts[2], texts[0]]
    assert results["leaf_name"].notna().sum() == 2


def test_sql_server_nests_no_deeper_than_it_allows():
    x = np.arange(2**10)
    model = dtree.DecisionTreeRegressor(max_depth=11).fit({"x": x}, x * 1.0)
    sql = model.to_sql("tsql")
    assert max(len(line) - len(line.lstrip()) for line in sql.splitlines()) == 2 * 8
    table = pa.table({"x": [None, *x[::7].tolist()]})
    with databases.tsql() as query:
        assert query(table, [sql]) == [model.predict(table).tolist()]


def test_sql_server_keeps_case_final_spaces_and_backslashes():
    sql = one_leaf_each(["a\\\nb", "z "]).to_sql("sqlserver")
    assert "[x] + N'.' COLLATE Latin1_General_100_BIN2" in sql
    assert "N'z .'" in sql or "N'a\\' + N'\nb.'" in sql
    labels = dtree.DecisionTreeClassifier(max_depth=1).fit({"x": [0, 1]}, ["a\\\nb", "c"])
    assert "N'a\\' + N'\nb'" in labels.to_sql("tsql")


def test_oracle_lists_at_most_a_thousand_levels():
    table = pa.table({"x": [f"k{i}" for i in range(2400)] * 20})
    model = dtree.DecisionTreeRegressor(max_depth=1).fit(table, np.arange(len(table)) % 2 * 1.0)
    sql = model.to_sql("oracle")
    lists = sqlglot.parse_one(sql.replace("d\n", "\n"), "oracle").find_all(sqlglot.exp.In)
    assert max(len(own.expressions) for own in lists) == 1000
    with databases.oracle() as query:
        assert query(table[:2400], [sql]) == [model.predict(table[:2400]).tolist()]


def test_what_a_format_cannot_hold_is_refused():
    for export, reason in [
        (lambda: one_leaf_each(["", "a"]).to_sql("oracle"), "takes for NULL"),
        (lambda: one_leaf_each([0, 1e-310]).to_sql("tsql"), "floats cannot hold"),
        (one_leaf_each([2**53, 2**53 + 1]).to_pmml, "a double cannot tell apart"),
        (one_leaf_each(["a\x1b", "b"]).to_pmml, "XML cannot hold"),
        (chain_model(300).to_pmml, "299 deep"),
    ]:
        with pytest.raises(ExportError, match=reason):
            export()


def test_the_command_writes_them_and_spares_a_users_script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = dtree.RandomForestRegressor(n_estimators=2).fit({"x": range(20)}, np.arange(20.0))
    model.save("m.dtree")
    for name, text in {"m.py": model.to_python(), "m.pmml": model.to_pmml()}.items():
        for _ in range(2):
            assert CliRunner().invoke(main, ["export", "m.dtree", "-o", name]).exit_code == 0
        assert (tmp_path / name).read_text("utf-8") == f"{text}\n"
    (tmp_path / "mine.py").write_text("print(1)")
    assert CliRunner().invoke(main, ["export", "m.dtree", "-o", "mine.py"]).exit_code
    assert (tmp_path / "mine.py").read_text() == "print(1)"
