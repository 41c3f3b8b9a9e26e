"""A binned fit keeps what the scan read, or reads large plain files again."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import assert_same_tree

import dtree
from dtree.data.files.parquet import ParquetPiece

N_FILES, N_ROWS = 4, 50_000


def write(folder, digits, seed=0):
    rng = np.random.default_rng(seed)
    for i in range(N_FILES):
        x = rng.normal(size=(3, N_ROWS)).round(digits)
        table = pa.table({"a": x[0], "b.c": x[1], "y": x[0] * x[1] + x[2]})
        pq.write_table(
            table, folder / f"{i}.parquet", use_dictionary=digits < 9, compression="none"
        )


def fit(data):
    return dtree.DecisionTreeRegressor(max_depth=4, max_bins=256, n_jobs=2).fit(data, "y")


@pytest.fixture
def readings(monkeypatch):
    """The files that were read, with every table taken for a large one."""
    origins, batches = [], ParquetPiece.batches
    monkeypatch.setattr("dtree.engine.scanning._ALWAYS_KEPT", 0)
    monkeypatch.setattr(
        ParquetPiece,
        "batches",
        lambda own, *args: origins.append(own.origin) or batches(own, *args),
    )
    return origins


@pytest.mark.parametrize(("digits", "times"), [(1, 1), (15, 2)])
def test_only_plain_files_are_read_again(tmp_path, readings, digits, times):
    write(tmp_path, digits)
    assert_same_tree(fit(tmp_path), fit(pq.read_table(tmp_path)))
    assert len(readings) == times * N_FILES


def test_values_that_change_between_readings_start_the_fit_again(tmp_path, readings, monkeypatch):
    write(tmp_path, 15)
    with monkeypatch.context() as patch:
        patch.setattr("dtree.engine.loading.complete_survey", lambda *_: write(tmp_path, 15, 1))
        model = fit(tmp_path)
    assert_same_tree(model, fit(pq.read_table(tmp_path)))
