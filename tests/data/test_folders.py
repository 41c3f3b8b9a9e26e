"""Folders, globs and lists: every row once, with its partition columns."""

import datetime as dt
import os
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reading import read, write

import dtree
from dtree import DecisionTreeClassifier as Classifier


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "path",
    [
        "t",
        "t/",
        "t/*",
        "t/**",
        "t/**/*.parquet",
        "t/year=2024/*/*/*",
        ["t/year=2024/shop=a", "t/year=2024/shop=b/"],
        ["t/year=2024/shop=a/*", "t/year=2024/shop=b"],
    ],
)
def test_every_way_in_keeps_the_partition_columns(path):
    for x, shop in enumerate("ab"):
        write(f"t/year=2024/shop={shop}/batch/0.parquet", x=[x])
    write("t/year=2024/_temporary/batch/0.parquet", x=[9])
    assert read(path) == {"x": [0, 1], "year": [2024] * 2, "shop": ["a", "b"]}


def test_a_distant_folder_counts_only_if_it_tells_files_apart():
    for x in (1, 2):
        write(f"run=7/t/day={x}/batch/0.parquet", x=[x])
    assert read(sorted(Path().rglob("*.parquet"))) == {"x": [1, 2], "day": [1, 2]}


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["01", "12"], [1, 12]),
        (["1", "NULL", "__HIVE_DEFAULT_PARTITION__", "nan"], [1, None, None, None]),
        (["EU", "NA", "a%2Fb"], ["EU", "NA", "a/b"]),
        (["0x1F", "12"], ["0x1F", "12"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["1", str(2**63 + 1)], [1, 2**63 + 1]),
        (["2024-01-31 09%3A00%3A00Z"], [dt.datetime(2024, 1, 31, 9, tzinfo=dt.UTC)]),
    ],
)
def test_partition_values(written, meant):
    for i, value in enumerate(written):
        write(f"t/{i}/k={value}/0.parquet", x=[i])
    assert read("t")["k"] == meant


@pytest.mark.parametrize("codes", [("007", "7"), ("007", "012"), ("7", "x")])
@pytest.mark.parametrize("name", ["0.parquet", "0.csv"])
def test_codes_stay_text_in_any_company(codes, name):
    for y, code in enumerate(codes):
        write(path := Path(f"t/code={code}/{name}"), y=[y])
        if name.endswith("csv"):
            path.write_text(f"y\n{y}\n")
    model = Classifier(categorical_features=["code"]).fit("t", "y")
    assert model.tree_.features[0].levels == codes
    assert [model.predict(f"t/code={code}").compute().item() for code in codes] == [0, 1]


@pytest.mark.parametrize("path", ["t", "t/*", "t/*/*.parquet", "t/**/*.parquet", ["t/a", "t/b"]])
def test_a_folder_that_cannot_be_listed_is_an_error(path, monkeypatch):
    def refusing(list_folder):
        def listing(folder):
            if Path(folder).name == "b":
                raise PermissionError(13, "Permission denied", folder)
            return list_folder(folder)

        return listing

    write("t/a/0.parquet", x=[0])
    write("t/b/0.parquet", x=[1])
    with monkeypatch.context() as patch:
        patch.setattr(os, "listdir", refusing(os.listdir))
        patch.setattr(os, "scandir", refusing(os.scandir))
        assert read("t/a*/*") == {"x": [0]}
        with pytest.raises(PermissionError, match="t/b"):
            read(path)


@pytest.mark.parametrize("path", ["t", "t/*/*.parquet"])
def test_links_are_followed_once_and_a_broken_one_is_an_error(path):
    write("t/b/0.parquet", x=[0])
    write("elsewhere/0.parquet", x=[1])
    for link, target in [("t/a", "b"), ("t/c", "../elsewhere"), ("t/b/loop", "..")]:
        os.symlink(target, link)
    assert read(path) == {"x": [0, 1]}
    os.symlink("gone", "t/b/1.parquet")
    with pytest.raises(FileNotFoundError, match=r"1\.parquet"):
        read(path)


def test_a_file_that_changes_or_vanishes_is_an_error():
    write("t.parquet", x=[0, 1], y=[0, 1])
    predictions = Classifier().fit("t.parquet", "y").predict("t.parquet")
    write("t.parquet", x=[0, 1, 2], y=[0, 1, 1])
    with pytest.raises(RuntimeError, match="changed while it was read"):
        predictions.compute()
    os.remove("t.parquet")
    with pytest.raises(FileNotFoundError):
        predictions.compute()


def test_another_filesystem(tmp_path):
    write("0.parquet", x=[0])
    memory, root = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    memory.put("0.parquet", f"{root}/k=1/0.parquet")
    try:
        assert read(root) == read(f"{root}/*/*") == {"x": [0], "k": [1]}
        with pytest.raises(FileNotFoundError, match="no data file"):
            read(f"{root}/absent")
    finally:
        memory.rm(root, recursive=True)


def test_a_remote_file_that_is_replaced_during_a_fit_is_read_afresh(monkeypatch):
    def write_rows(n_rows):
        x = np.random.default_rng(0).random(n_rows)
        with fsspec.open(url, "wb") as stream:
            pq.write_table(pa.table({"x": x, "y": x > 0.5}), stream)

    def replace_once(source, *sizes):
        monkeypatch.undo()
        write_rows(30_000)
        return source.pieces(*sizes)

    url = "memory://replaced/rows.parquet"
    write_rows(20_000)
    monkeypatch.setattr("dtree.data.files.parquet.ParquetSource.pieces", replace_once)
    assert dtree.DecisionTreeClassifier(max_depth=1).fit(url, "y").tree_.rows[0] == 30_000


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("path", ["t", "t/*.parquet", ["t", "t/b.parquet"], "each"])
def test_a_file_with_several_names_is_read_once(link, path):
    write("t/b.parquet", x=[0])
    write("t/c.parquet", x=[1])
    write("t/.hidden", x=[2])
    for name, target in [("latest", "c.parquet"), ("d", ".hidden"), ("e", ".hidden")]:
        link(os.path.abspath(f"t/{target}"), f"t/{name}.parquet")
    each = sorted(Path("t").glob("[a-z]*"))
    assert read(each if path == "each" else path) == {"x": [0, 1, 2]}
    assert read(["t/b.parquet"] * 2) == {"x": [0, 0]}


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_partitions_that_share_their_content_keep_their_rows(link):
    write("store/blob", x=[7])
    for day in (1, 2):
        os.makedirs(f"t/day={day}")
        link(os.path.abspath("store/blob"), f"t/day={day}/0.parquet")
    link(os.path.abspath("t/day=2/0.parquet"), "t/a.parquet")
    os.symlink("day=2", "t/day=0")
    for path in ("t", "t/*", [f"t/day={day}" for day in range(3)]):
        assert read(path) == {"x": [7, 7], "day": [1, 2]}


def test_a_shell_glob_skips_markers_and_notes_but_no_data():
    write("t/a.parquet", x=[0])
    write("t/_b.parquet", x=[1])
    write("t/_temporary/0/c.parquet", x=[2])
    for name in ("_SUCCESS", "_committed_12", "README.md"):
        Path("t", name).touch()
    assert read(sorted(Path("t").iterdir())) == {"x": [1, 0]}
