import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import assert_same_tree
from scipy import stats

import dtree
from dtree.datasets import make_loans

SIZES = {"test_size": 0.2, "validation_size": 0.3}


@pytest.fixture(scope="module")
def table():
    labels = np.random.default_rng(0).choice(["a", "b", "c", None], 1000, p=[0.7, 0.2, 0.03, 0.07])
    return pd.DataFrame({"id": np.arange(1000), "y": labels})


def ids(parts):
    return [np.asarray(part["id"]).tolist() for part in parts]


@pytest.mark.parametrize("stratify", [None, "y"])
def test_parts_have_exact_sizes_and_keep_every_row_in_order(table, stratify):
    parts = dtree.train_test_split(table, stratify=stratify, **SIZES)
    assert [len(part) for part in parts] == [500, 300, 200]
    assert all(part["id"].is_monotonic_increasing for part in parts)
    pd.testing.assert_frame_equal(pd.concat(parts).sort_index(), table)
    for part in parts if stratify else []:
        expected = table["y"].value_counts(dropna=False) * len(part) / len(table)
        assert (part["y"].value_counts(dropna=False) - expected).abs().max() < 1.5
    assert [len(part) for part in dtree.train_test_split(table, test_size=7)] == [993, 7]


@pytest.mark.parametrize("stratify", [None, "y"])
def test_the_split_does_not_depend_on_the_input_or_its_partitions(table, stratify, tmp_path):
    lazy = dd.from_pandas(table, npartitions=7)
    lazy.to_parquet(tmp_path / "parts", write_index=False)
    table.to_csv(tmp_path / "one.csv", index=False)
    with_gap = dd.concat([lazy.partitions[:2], lazy[lazy["id"] < 0], lazy.partitions[2:]])
    inputs = [
        pa.Table.from_pandas(table),
        pl.from_pandas(table),
        pa.Table.from_pandas(table).to_pydict(),
        lazy,
        with_gap,
        dd.read_parquet(tmp_path / "parts"),
        tmp_path / "parts",
        tmp_path / "one.csv",
    ]
    expected = ids(dtree.train_test_split(table, stratify=stratify, **SIZES))
    for given in inputs:
        parts = dtree.train_test_split(given, stratify=stratify, **SIZES)
        assert ids(parts) == expected
        assert isinstance(parts[0], dd.DataFrame if hasattr(given, "exists") else type(given))


@pytest.mark.parametrize("chunks", [None, 130])
def test_arrays_stay_paired(table, chunks):
    X, y = np.c_[table["id"], -table["id"]], table["id"].to_numpy() % 3
    expected = dtree.train_test_split(table, stratify=y)
    if chunks:
        X, y = da.from_array(X, (chunks, 1)), da.from_array(y, 77)
    parts = [np.asarray(part) for part in dtree.train_test_split(X, y, stratify=y)]
    for own, features, target in zip(expected, parts[:2], parts[2:], strict=True):
        np.testing.assert_array_equal(features[:, 0], own["id"])
        np.testing.assert_array_equal(target, own["id"] % 3)


def test_a_part_of_files_fits_as_the_same_rows_in_memory_do(tmp_path, client, monkeypatch):
    monkeypatch.setattr("dtree.engine.scanning._MAX_CHUNK_ROWS", 700)
    loans = make_loans(3000)
    pq.write_table(loans, tmp_path / "loans.parquet", row_group_size=1000)
    lazy = dtree.train_test_split(tmp_path / "loans.parquet", stratify="status")[0]
    whole = dtree.train_test_split(loans, stratify="status")[0]
    assert lazy.npartitions == 3
    model = dtree.DecisionTreeClassifier(max_depth=4)
    expected = model.fit(whole, "status").tree_
    assert_same_tree(model.fit(lazy, "status"), expected)
    positions = lazy[["amount"]].compute().index
    np.testing.assert_array_equal(loans["amount"].take(positions.to_numpy()), whole["amount"])


def test_every_subset_is_about_as_likely():
    drawn = [
        tuple(dtree.train_test_split(np.arange(6), test_size=2, random_state=seed)[1])
        for seed in range(3000)
    ]
    counts = pd.Series(drawn).value_counts()
    assert len(counts) == 15
    assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test_size": 1.5}, "fraction below 1"),
        ({"test_size": 0.5, "validation_size": 0.5}, "leave none to train on"),
        ({"stratify": "z"}, "'z' is not in"),
        ({"stratify": [1, 2]}, "stratify has 2"),
        ({"random_state": "a"}, "must be an integer"),
    ],
)
def test_bad_requests_name_their_cause(table, options, message):
    with pytest.raises(ValueError, match=message):
        dtree.train_test_split(table, **options)


def test_a_continuous_column_is_no_stratum():
    with pytest.raises(ValueError, match="over 10,000 distinct values"):
        dtree.train_test_split(np.arange(20_000), stratify=np.arange(20_000) / 7)


@pytest.mark.parametrize("stratify", [None, "zip"])
def test_codes_in_a_csv_file_keep_their_zeros(stratify, tmp_path):
    (tmp_path / "codes.csv").write_text("zip,y\n" + "007,a\n7,b\n" * 10)
    train, _ = dtree.train_test_split(tmp_path / "codes.csv", stratify=stratify)
    assert set(train["zip"].compute()) == {"007", "7"}


def test_labels_may_be_a_list_of_text_or_a_frame_of_one_column(table):
    labels = table["y"].fillna("d").tolist()
    *parts, _, test_labels = dtree.train_test_split(table, labels, stratify=table[["y"]])
    assert ids(parts) == ids(dtree.train_test_split(table, stratify="y"))
    assert test_labels == [labels[i] for i in parts[1]["id"]]
    with pytest.raises(ValueError, match="one column"):
        dtree.train_test_split(table, stratify=table)


def test_signed_and_unsigned_files_keep_their_digits(tmp_path):
    for i, values in enumerate([np.array([-1, 2**62 + 1]), np.array([2**63 + 1, 1], "u8")]):
        pd.DataFrame({"x": values}).to_parquet(tmp_path / f"{i}.parquet")
    found = [x for part in dtree.train_test_split(tmp_path) for x in part.compute()["x"]]
    assert sorted(found) == [-1, 1, 2**62 + 1, 2**63 + 1]


@pytest.mark.parametrize("first_type", ["u8", "i8"])
@pytest.mark.parametrize("last", [[2**63 + 1, 2**63 + 2, 9], [10**19, 10, 9]])
def test_large_unsigned_strata_are_the_same_in_every_file(first_type, last, tmp_path):
    values = [np.array([9, 10, 2**62 + 1] * 8, first_type), np.array(last * 8, "u8")]
    frames = [pd.DataFrame({"id": np.arange(24) + 24 * i, "y": y}) for i, y in enumerate(values)]
    for i, frame in enumerate(frames):
        frame.to_parquet(tmp_path / f"{i}.parquet")
    whole = pd.concat([frame.astype({"y": "u8"}) for frame in frames], ignore_index=True)
    expected = dtree.train_test_split(whole, stratify="y")
    for data in (tmp_path, dd.from_pandas(whole, 2)):
        for part, own in zip(dtree.train_test_split(data, stratify="y"), expected, strict=True):
            assert part.compute().to_dict("list") == own.to_dict("list")
        classes = dtree.DecisionTreeClassifier(max_depth=1).fit(data, "y").classes_
        assert classes.tolist() == sorted(set(whole["y"].tolist()))
