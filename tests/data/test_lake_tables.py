"""No deleted row of a Delta, Iceberg or Hudi table is read."""

import json
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from reading import read, write


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows(columns):
    return sorted(zip(columns["x"], columns["k"], strict=True), key=repr)


@pytest.mark.parametrize("seed", range(4))
def test_delta_tables_have_the_rows_that_their_own_reader_finds(seed):
    rng = np.random.default_rng(seed)
    for step in range(7):
        new = pa.table({"x": rng.integers(0, 99, 6), "k": ["a", "b c/%", None] * 2})
        mode = "overwrite" if step == seed else "append"
        write_deltalake("t", new, partition_by=["k"] if seed % 2 else None, mode=mode)
        DeltaTable("t").delete(f"x < {rng.integers(30)}")
        if step == 2 * seed:
            DeltaTable("t").create_checkpoint()
    os.symlink("t", "link")
    expected = rows(DeltaTable("t").to_pyarrow_table().to_pydict())
    for path in ("t", "link", "t/**/*.parquet", "*t/*"):
        assert rows(read(path)) == expected
    if seed % 2:
        assert rows(read("t/k=a")) == [row for row in expected if row[1] == "a"]
    else:
        assert rows(read(DeltaTable("t").file_uris())) == expected
    with pytest.raises(ValueError, match=r"Delta table, and .* is not one of its current files"):
        read(sorted(Path("t").rglob("part*.parquet")))


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        ({"add": {"path": "0.parquet", "deletionVector": {"cardinality": 1}}}, "deletion vectors"),
        ({"metaData": {"configuration": {"delta.columnMapping.mode": "name"}}}, "column mapping"),
        ({"remove": {"path": "0.parquet"}}, "have been deleted"),
        ({"add": {"path": "1.parquet"}}, "1.parquet is missing"),
        ({"add": {"size": 1}}, "cannot be read"),
    ],
)
def test_a_delta_table_that_cannot_be_read_rightly_is_refused(action, cause):
    write("t/0.parquet", x=[0, 1])
    os.mkdir("t/_delta_log")
    for version, entry in enumerate([{"add": {"path": "0.parquet"}}, action]):
        Path(f"t/_delta_log/{version:020}.json").write_text(json.dumps(entry))
    with pytest.raises((ValueError, FileNotFoundError), match=cause):
        read("t")


def test_iceberg_files_must_be_those_of_the_current_snapshot():
    def commit(version, live, n_deletes=0):
        totals = {
            "total-data-files": str(len(live)),
            "total-delete-files": str(n_deletes),
            "total-files-size": str(sum(map(os.path.getsize, live))),
        }
        state = {"current-snapshot-id": 5, "snapshots": [{"snapshot-id": 5, "summary": totals}]}
        Path(f"t/metadata/{version:05}-ab.metadata.json").write_text(json.dumps(state))

    write(old := "t/data/x_bucket=0/0.parquet", x=[0])
    os.mkdir("t/metadata")
    Path("t/metadata/snap.avro").write_bytes(b"Obj")
    commit(9, [old])
    assert read("t") == read("t/data") == {"x": [0]}
    write(new := "t/data/x_bucket=0/1.parquet", x=[1, 2])
    commit(10, [new])
    assert read([new]) == {"x": [1, 2]}
    for path in ("t", "t/data", "t/*/*/*.parquet", old, [old, new]):
        with pytest.raises(ValueError, match="an Iceberg table"):
            read(path)
    commit(11, [new], n_deletes=1)
    with pytest.raises(ValueError, match="an Iceberg table"):
        read([new])


@pytest.mark.parametrize("path", ["t", "t/2024", "t/*/*/*.parquet", ["t/2024/01/a.parquet"]])
def test_hudi_is_refused(path):
    write("t/2024/01/a.parquet", x=[0])
    os.mkdir("t/.hoodie")
    with pytest.raises(ValueError, match="a Hudi table"):
        read(path)


def test_folders_named_data_and_metadata_are_no_table():
    write("t/data/0.parquet", x=[0])
    os.mkdir("t/metadata")
    Path("t/metadata/notes.json").write_text("{}")
    assert read("t") == {"x": [0]}
