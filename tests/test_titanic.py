import re
from pathlib import Path

import pyarrow.parquet as pq

PAGE = Path(__file__).parent.parent / "docs" / "titanic.md"


def test_the_walk_through_prints_what_it_shows(reference, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table = reference("rpart_ptitanic_default")[1]
    pq.write_table(table, "ptitanic.parquet")
    steps = re.findall(r"```py\n(.*?)```\n\n```text\n(.*?)```", PAGE.read_text(), re.DOTALL)
    assert len(steps) == 5
    names = {}
    for code, shown in steps:
        exec(code, names)
        assert capsys.readouterr().out.split() == shown.split()

    rows = table.to_pandas().dropna(subset="age")
    minors = (rows["sex"] == "male") & (rows["age"] < 18)
    below = names["edited"].tree_.children(names["males"] + 1)
    assert rows.assign(end=names["edited"].apply(rows))["end"].isin(below).equals(minors)
