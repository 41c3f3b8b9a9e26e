"""Many threads, classes and columns change how work is cut up, and never its result."""

import time
import tracemalloc

import dask
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import assert_same_tree

import dtree
from dtree.data.files import bands
from dtree.data.sources.inputs import open_source
from dtree.data.store import LEDGER, Stored
from dtree.engine import memory, scanning
from dtree.engine.memory import MEGABYTE, bounding_mapped_pages, plan_budget
from dtree.engine.runner import ThreadRunner


@pytest.mark.parametrize("limit", [10**9, 2 * 10**9, 10**11])
@pytest.mark.parametrize("n_threads", [1, 2, 64, 1000])
def test_all_the_threads_together_keep_to_the_limit(limit, n_threads):
    budget = plan_budget(limit, n_threads)
    assert min(n_threads, 2) <= budget.n_threads <= n_threads
    assert budget.n_threads * budget.working <= budget.resident
    assert budget.for_tasks_of(200 * MEGABYTE).working >= 200 * MEGABYTE


def test_n_jobs_gives_way_to_the_limit():
    for limit, n_threads in ("1GB", 5), ("2GB", 12), ("100GB", 64):
        with dask.config.set({"dtree.memory-limit": limit}):
            assert len(ThreadRunner(64).threads()) == n_threads


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    x = np.random.default_rng(0).random(60_000)
    table = pa.table({"x": x, "y": (100 * x).astype(int)})
    frame = table.to_pandas().set_index(-(np.arange(len(x)) ** 2))
    frame.to_parquet(path := tmp_path_factory.mktemp("classes") / "rows.parquet")
    return frame, path


def with_little_memory(work):
    """The result, and the most bytes that NumPy and Python held for it."""
    with dask.config.set({"dtree.memory-limit": "100MB", "num_workers": 1}):
        tracemalloc.start()
        try:
            return work(), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()


def test_a_row_group_of_many_classes_is_predicted_in_parts(classes):
    frame, path = classes
    model = dtree.DecisionTreeClassifier(max_depth=4).fit(frame, "y")
    with dask.config.set({"dtree.memory-limit": "100MB"}):
        lazy = model.predict_proba(path)
    assert 800 * lazy.map_partitions(len).compute().max() <= 8 * MEGABYTE
    found = lazy.compute()
    np.testing.assert_array_equal(found, model.predict_proba(frame))
    assert found.index.equals(frame.index)


def test_an_ensemble_never_holds_the_scores_of_all_rows(classes):
    frame, path = classes
    model = dtree.RandomForestClassifier(n_estimators=2, max_depth=4, n_jobs=1).fit(frame, "y")
    for work in (
        lambda: model.predict(frame),
        lambda: model.predict(path).compute(),
        lambda: model.score(path, "y"),
    ):
        expected, (found, peak) = work(), with_little_memory(work)
        np.testing.assert_array_equal(found, expected)
        assert peak < 800 * len(frame)


@pytest.mark.parametrize("on_cluster", [False, True])
def test_boosting_many_classes_in_small_shards(classes, request, on_cluster):
    frame, path = classes
    model = dtree.GradientBoostingClassifier(n_estimators=1, max_depth=1, n_jobs=1)
    expected = model.fit(frame, "y").trees_
    if on_cluster:
        request.getfixturevalue("client")
    found, peak = with_little_memory(lambda: model.fit(path, "y").trees_)
    assert peak < 800 * len(frame)
    for first, second in zip(expected, found, strict=True):
        assert_same_tree(first, second)


@pytest.mark.filterwarnings("ignore:.*drawn by every tree")
def test_out_of_bag_scores_in_small_shards(classes):
    model = dtree.RandomForestClassifier(n_estimators=3, max_depth=3, oob_score=True)
    expected = model.fit(classes[0], "y").oob_score_
    assert with_little_memory(lambda: model.fit(classes[1], "y").oob_score_)[0] == expected


@pytest.mark.parametrize("seed", range(5))
def test_bands_of_columns_join_up_as_the_table(tmp_path, monkeypatch, seed):
    rng, n_rows = np.random.default_rng(seed), 1000
    kinds = pa.float32(), pa.string(), pa.timestamp("ms", "UTC"), pa.int64()
    columns = [pa.array(rng.integers(0, 50, n_rows), mask=rng.random(n_rows) < 0.1)] * 12
    table = pa.table({f"c{i}": own.cast(kinds[rng.integers(4)]) for i, own in enumerate(columns)})
    pq.write_table(table, tmp_path / "wide", row_group_size=int(rng.integers(200, 1200)))
    text = [field.name for field in table.schema if field.type == pa.string()]
    parquet = pq.ParquetFile(tmp_path / "wide", read_dictionary=text)
    monkeypatch.setattr(bands, "_BAND_BYTES", 200_000)
    groups, max_rows = list(range(parquet.num_row_groups)), int(rng.integers(50, 400))
    batches = list(bands.stream_groups(parquet, max_rows, groups, table.column_names, False))
    assert max(map(len, batches)) <= max_rows
    assert pa.Table.from_batches(batches).cast(table.schema).equals(table)


@pytest.mark.parametrize("budget", [None, 0])
def test_runs_are_joined_in_memory_or_on_disk(budget):
    rng = np.random.default_rng(0)
    runs = [
        [rng.integers(9, size=(n, 3), dtype="u1"), np.empty(0), rng.random(n)] for n in (5, 0, 70)
    ]
    for found, *parts in zip(Stored.joining(runs, budget).arrays(), *runs, strict=True):
        np.testing.assert_array_equal(found, np.concatenate(parts), strict=True)


@pytest.mark.skipif(not psutil.LINUX, reason="reads Linux's count of mapped memory")
def test_mapped_pages_are_dropped_near_the_limit_and_read_again():
    def mapped():
        return psutil.Process().memory_info().shared

    stored = Stored([np.ones(8 * MEGABYTE)], budget=0)
    (values,) = stored.arrays()
    assert values.all()
    target, deadline = mapped() - 48 * MEGABYTE, time.monotonic() + 10
    with bounding_mapped_pages(limit=MEGABYTE):
        while mapped() > target and time.monotonic() < deadline:
            time.sleep(0.01)
    assert mapped() <= target and values.all()


@pytest.mark.parametrize("n_rows", [3000, 101_000])
def test_histograms_too_large_for_the_limit_go_to_disk(n_rows, monkeypatch):
    X = np.random.default_rng(0).random((n_rows, 90), np.float32)
    y = 50 * (X[:, -1] > 0.5) + (50 * X[:, 0]).astype(int)
    model = dtree.DecisionTreeClassifier(max_depth=2, criterion="entropy")
    expected, sizes, mapped_zeros = model.fit(X, y).tree_, [], memory.mapped_zeros
    assert set(expected.split_feature[~expected.is_leaf]) == {0, 89}
    monkeypatch.setattr(memory, "_ALWAYS_IN_MEMORY", 16 * MEGABYTE)
    monkeypatch.setattr(memory, "mapped_zeros", lambda n: sizes.append(n) or mapped_zeros(n))
    with dask.config.set({"dtree.memory-limit": "100MB"}):
        assert_same_tree(model.fit(X, y).tree_, expected)
    assert sizes and not LEDGER.writable


@pytest.mark.parametrize("on_cluster", [False, True])
def test_very_many_levels_push_the_rows_to_disk(tmp_path, monkeypatch, request, on_cluster):
    rng = np.random.default_rng(0)
    level = rng.integers(25_000, size=90_000)
    table = pa.table({"c": level.astype(str), "y": level % 2 + rng.normal(size=len(level))})
    pq.write_table(table, path := tmp_path / "rows.parquet", row_group_size=30_000)
    model = dtree.DecisionTreeRegressor(max_depth=2)
    expected, mapped = model.fit(path, "y").tree_, LEDGER.mapped
    monkeypatch.setattr(scanning, "_BYTES_FOR_A_LEVEL", 10**8)
    if on_cluster:
        request.getfixturevalue("client")
    assert_same_tree(model.fit(path, "y").tree_, expected)
    assert on_cluster or LEDGER.mapped > mapped


def test_varied_text_is_streamed_with_no_growing_dictionary(tmp_path):
    varied = np.random.default_rng(0).integers(10**15, size=200_000).astype(str)
    table = pa.table({"varied": varied, "same": ["long " * 20] * len(varied)})
    pq.write_table(table, tmp_path / "rows.parquet")
    source = open_source(tmp_path / "rows.parquet", ThreadRunner(1).map, None)
    (piece,) = source.pieces(20_000, 1)
    for _, batch in piece.batches(source.names, 20_000):
        assert batch["varied"].nbytes < 30 * 20_000 and batch["same"].nbytes < 5 * 20_000
