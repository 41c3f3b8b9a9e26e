"""SQLite's CSV import keeps a blank as text, whatever the column's type."""

import sqlite3
from contextlib import closing

import pytest

from dtree import DecisionTreeClassifier


@pytest.mark.parametrize("like", [0, 1])
@pytest.mark.parametrize("declared", ["REAL", "INTEGER", "TEXT", ""])
@pytest.mark.parametrize(
    "values",
    [
        ("-1.5", "2.5"),
        ("3", "12"),
        (str(2**60), str(2**61)),
        ("false", "TRUE"),
        ("2024-01-01", "2024-03-01"),
        ("2024-01-01 09:00:00", "2024-01-01 10:00:00"),
    ],
)
def test_blanks_go_where_predict_sends_them(tmp_path, values, declared, like):
    rows = [(values[0], 0), (values[1], 1), ("", like), ("NA", like)]
    (path := tmp_path / "rows.csv").write_text("x,y\n" + "".join(f"{x},{y}\n" for x, y in rows))
    sql = DecisionTreeClassifier().fit(path, "y").to_sql("sqlite")
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE t (x {declared}, y)")
        database.executemany("INSERT INTO t VALUES (?, ?)", rows)
        assert database.execute(f"SELECT x FROM t WHERE ({sql}) IS NOT y").fetchall() == []


@pytest.mark.parametrize(
    ("spelled", "plain"),
    [
        (("13.5%", "70%"), (0.135, 0.7)),
        (("1.234", "20.000,5"), (1234, 20000.5)),
        (("31/01/2024", "01/03/2024"), ("2024-01-31", "2024-03-01")),
    ],
)
def test_spelled_text_is_an_error_and_not_missing(spelled, plain):
    model = DecisionTreeClassifier().fit({"x": [*spelled, None]}, [0, 1, 0])
    with closing(sqlite3.connect(":memory:")) as database:
        query = f"SELECT {model.to_sql('sqlite')} FROM (SELECT ? AS x)"
        found = [database.execute(query, [x]).fetchone()[0] for x in (*plain, "", "#DIV/0!")]
        assert found == [0, 1, 0, 0]
        for text in spelled:
            with pytest.raises(sqlite3.OperationalError, match="Convert this text"):
                database.execute(query, [text])
