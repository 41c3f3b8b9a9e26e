"""A workbook or a SAS file gives the model that its rows do in memory."""

import datetime
import pickle
import sys
from pathlib import Path

import fsspec
import numpy as np
import openpyxl
import pandas as pd
import pyarrow.parquet as pq
import pyreadstat
import pytest
from click.testing import CliRunner
from reading import read

import dtree
from dtree.cli import main
from dtree.data.sources.inputs import open_source


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def loans(n=90):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "debt": np.where(rng.random(n) < 0.1, np.nan, rng.integers(1000, 9000, n) / 1000),
            "term": rng.integers(1, 60, n),
            "town": rng.choice(np.array(["Ely", "Åre", "=1+1x", None]), n),
            "day": [datetime.date(2024, 1, 1) + datetime.timedelta(i % 40) for i in range(n)],
        }
    )
    return frame.assign(bad=rng.integers(0, 2, n))


def text_of(data):
    model = dtree.DecisionTreeClassifier(max_depth=5, pruning=None).fit(data, "bad")
    return model.to_text(), model.classes_.dtype.kind


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append([None if pd.isna(cell) else cell for cell in row])
        for cell in (cell for row in sheet for cell in row if cell.data_type == "f"):
            cell.data_type = "s"
    book.save("book.xlsx")
    return "book.xlsx"


def cells(frame):
    return [list(frame), *frame.to_numpy().tolist()]


@pytest.mark.parametrize(
    ("above", "below"),
    [
        ([], []),
        ([["Loans of 2024"]], [["Source: the ledger"]]),
        ([[], ["Loans"], ["As of", datetime.date(2024, 3, 31)], []], [[], ["All are gross."]]),
        ([["Loan", None, "Borrower", None, "Outcome"]], [[], ["Total", 99]]),
    ],
)
def test_what_lies_around_a_sheets_table_is_left_out(above, below, recwarn):
    rows = [[None, *row] for row in above + cells(loans()) + below]
    if below and below[-1][0] == "Total":
        rows[-1][1:] = [loans()["debt"].sum(), None, "Total"]
    assert text_of(workbook(loans=rows)) == text_of(loans())


@pytest.mark.parametrize("names", [["term"], ["town", "term"], ["term", "town", "day"]])
@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("title", [[], [["Loans"], []]])
def test_the_header_of_a_narrow_table_is_found(names, index, title):
    frame = loans(9)[names].fillna("Rye")
    rows = [[i - 1 if i else None] * index + row for i, row in enumerate(cells(frame))]
    assert read(workbook(a=title + rows)) == frame.to_dict("list")


def test_cells_keep_their_types():
    noon = datetime.datetime(2024, 1, 2, 12)
    midnight = noon.replace(hour=0)
    rows = [["n", "at", "code", "ok"], [1.234, noon, "007", True], ["-", midnight, "NA", False]]
    rows.append(["#DIV/0!", None, " 12 ", None])
    assert read(workbook(a=rows)) == {
        "n": [1.234, None, None],
        "at": [noon, midnight, None],
        "code": ["007", None, "12"],
        "ok": [True, False, None],
    }


def test_numbers_stored_as_text_are_numbers():
    rows = cells(loans())
    for row in rows[1::3]:
        row[1] = str(row[1])
    assert text_of(workbook(a=rows)) == text_of(loans())


def test_a_total_is_not_learnt_from():
    totals = [loans()["debt"].sum(), loans()["term"].sum(), "Total", None, loans()["bad"].sum()]
    with pytest.raises(ValueError, match="is a total"):
        text_of(workbook(a=[*cells(loans()), totals]))


def test_one_of_several_sheets_must_be_named():
    workbook(train=[["x"], [1]], test=[["x"], [2]])
    for path in ("book.xlsx", "book.xlsx#other"):
        with pytest.raises(ValueError, match=r"\['train', 'test'\].*book.xlsx#train"):
            read(path)
    assert read(["book.xlsx#test", "book.xlsx#train"]) == {"x": [2, 1]}


def write(name, frame):
    if name.endswith("xlsx"):
        Path(workbook(a=cells(frame))).rename(name)
    else:
        (pyreadstat.write_xport if "xpt" in name else pyreadstat.write_sas7bdat)(frame, name)
    return name


@pytest.mark.parametrize("name", ["a.sas7bdat", "a.xpt", "a.xlsx"])
def test_files_are_read_in_parts_from_any_store(name, tmp_path):
    frame = loans().assign(debt=lambda rows: rows["debt"].round() + (rows.index > 50) / 4)
    assert text_of(write(name, frame)) == text_of(frame)
    fsspec.filesystem("memory").put(name, f"/{tmp_path.name}/k=7/{name}")
    assert text_of(f"memory://{tmp_path.name}") == text_of(frame)
    source = open_source(name, lambda read, files: list(map(read, files)))
    pieces = pickle.loads(pickle.dumps(source.pieces(20, 1)))
    found = [b["term"].to_pylist() for piece in pieces for _, b in piece.batches(["term"], 7)]
    assert np.concatenate(found).tolist() == frame["term"].tolist()

    part = dtree.train_test_split(name, test_size=0.5)[0]
    assert part.dtypes["debt"] == part.compute().dtypes["debt"] == "float64"

    model = dtree.DecisionTreeClassifier(max_depth=4).fit(frame, "bad")
    assert model.predict(name).compute().tolist() == model.predict(frame).tolist()
    model.save("m.dtree")
    line = f"predict m.dtree {name} -o out.parquet --keep day --keep debt"
    assert CliRunner().invoke(main, line.split(), catch_exceptions=False).exit_code == 0
    assert pq.read_table("out.parquet")["day"].to_pylist() == frame["day"].tolist()


@pytest.mark.parametrize(
    ("name", "module"),
    [("a.sas7bdat", "pyreadstat"), ("a.xpt", "pyreadstat"), ("a.xlsx", "python_calamine")],
)
def test_a_damaged_file_or_an_absent_library_is_named(name, module, monkeypatch):
    content = Path(write(name, loans())).read_bytes()
    Path(name).write_bytes(content[: len(content) * 2 // 3 | 1])
    with pytest.raises(ValueError, match=rf"{name} .*(truncated|damaged)"):
        text_of(name)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=f"pip install {module.replace('_', '-')}"):
        text_of(name)
