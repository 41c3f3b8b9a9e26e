"""With a client active, small local files stay on threads."""

from unittest import mock

import dask
import dask.dataframe as dd
import fsspec
import numpy as np
import pytest
from helpers import assert_same_tree, awkward_table

import dtree
from dtree.engine.choosing import open_input
from dtree.engine.cluster import ClusterRunner


@pytest.fixture
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = awkward_table(0, 1000)
    frame.to_parquet("rows.parquet")
    frame.to_csv("rows.csv", index=False)
    with dask.config.set({"dtree.local-rows": 2000}):
        yield frame


@pytest.mark.parametrize("path", ["rows.parquet", "rows.csv"])
def test_small_files_need_no_workers(client, frame, path, tmp_path):
    expected = dtree.DecisionTreeClassifier(max_depth=3).fit(frame, "y")
    with mock.patch.object(ClusterRunner, "__init__", side_effect=AssertionError):
        found = dtree.DecisionTreeClassifier(max_depth=3).fit(path, "y")
        assert found.score(path, "y") == expected.score(frame, "y")
        predictions = found.predict(path)
    if path.endswith("parquet"):
        assert_same_tree(found, expected)
    (tmp_path / path).unlink()  # As if the workers had another disk.
    np.testing.assert_array_equal(predictions.compute(), expected.predict(frame))


def is_local(data, n_jobs=None, n_trees=1):
    return open_input(data, n_jobs, None, n_trees)[1].is_local


def test_all_else_goes_to_the_cluster(client, frame):
    assert is_local(frame) and is_local("rows.parquet")
    assert not is_local(dd.from_pandas(frame, npartitions=2))
    with mock.patch("dtree.engine.choosing._LOCAL_BYTES", 100):
        assert not is_local("rows.parquet")
    for rows in 0, 500:
        with dask.config.set({"dtree.local-rows": rows}):
            assert not is_local("rows.parquet") and not is_local("rows.csv")


def test_a_url_goes_to_the_cluster(client, frame):
    frame.to_parquet("memory://choosing/rows.parquet")
    with mock.patch.object(ClusterRunner, "map", lambda _, read, files: list(map(read, files))):
        assert not is_local("memory://choosing/rows.parquet")
    fsspec.filesystem("memory").rm("choosing", recursive=True)


def test_many_trees_go_where_there_are_more_threads(client, frame):
    assert is_local("rows.parquet", n_jobs=1, n_trees=2)
    assert not is_local("rows.parquet", n_jobs=1, n_trees=3)
    assert is_local("rows.parquet", n_jobs=2, n_trees=100)


@pytest.mark.parametrize("rows", [-1, "many", float("nan")])
def test_a_bad_setting_is_named(client, frame, rows):
    with dask.config.set({"dtree.local-rows": rows}), pytest.raises(ValueError, match="local-rows"):
        is_local("rows.parquet")
