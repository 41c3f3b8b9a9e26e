"""The same rows give the same model, bit for bit, however they are held and wherever it grows."""

import dask.dataframe as dd
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import PATHS, assert_same_tree, awkward_table, engine_path

import dtree
from dtree.datasets import make_loans

MISSING = ["learn", "surrogate", "fractional", "majority", "stop", "impute", "drop"]


@pytest.mark.parametrize("max_bins", [None, 12])
@pytest.mark.parametrize("n_classes", [0, 3])
@pytest.mark.parametrize("missing", MISSING)
def test_every_path_grows_the_same_tree(missing, n_classes, max_bins):
    frame = awkward_table(len(missing), 1200, n_classes)
    frame["w"] = np.random.default_rng(0).choice([0, 0.3, 1, 2.7], len(frame))
    kind = dtree.DecisionTreeClassifier if n_classes else dtree.DecisionTreeRegressor
    model = kind(max_depth=6, missing=missing, max_bins=max_bins, n_jobs=3)
    model.set_params(max_features=4 if max_bins else None)
    trees = []
    for path in PATHS:
        with engine_path(path, n_bins=8):
            trees.append(model.fit(frame, "y", "w").tree_)
        assert_same_tree(trees[0], trees[-1])
    if missing not in ("fractional", "drop"):  # Predicting sends each row where fitting left it.
        tree, ends = trees[0], model.apply(frame[frame["w"] > 0])
        stayed = tree.rows - tree.sum_of_children(tree.rows)
        np.testing.assert_array_equal(np.bincount(ends, minlength=tree.n_nodes), stayed)


@pytest.fixture(scope="module")
def loans():
    return make_loans(130_000)


@pytest.fixture(scope="module", params=[None, 64])
def fitted(request, loans):
    return dtree.DecisionTreeClassifier(max_depth=7, max_bins=request.param).fit(loans, "status")


def refit(model, data):
    return type(model)(**model.get_params()).fit(data, "status")


def write_parts(table, folder, cuts, **options):
    for i, (start, stop) in enumerate(zip([0, *cuts], [*cuts, len(table)], strict=True)):
        pq.write_table(table[start:stop], folder / f"part.{i}.parquet", **options)
    return folder


def test_tables_in_memory(loans, fitted):
    frame = loans.to_pandas(date_as_object=False)
    assert_same_tree(fitted, refit(fitted, loans.combine_chunks().to_batches()[0]))
    polars = pl.from_arrow(loans).with_columns(pl.col("grade").cast(pl.Enum(list("ABCDE"))))
    assert_same_tree(fitted, refit(fitted, polars))
    assert_same_tree(refit(fitted, frame), refit(fitted, dd.from_pandas(frame, npartitions=7)))
    assert_same_tree(refit(fitted, frame), refit(fitted, pa.Table.from_pandas(frame)))


@pytest.mark.parametrize("cuts", [[], [0, 0, 1, 70_000], list(range(1000, 130_000, 9000))])
def test_files(loans, fitted, tmp_path, cuts):
    assert_same_tree(
        fitted, refit(fitted, write_parts(loans, tmp_path, cuts, row_group_size=40_000))
    )


@pytest.mark.parametrize("n_jobs", [1, 5])
def test_threads(loans, fitted, n_jobs):
    model = dtree.DecisionTreeClassifier(**fitted.get_params() | {"n_jobs": n_jobs})
    assert_same_tree(fitted, model.fit(loans, "status"))


def test_cluster(loans, fitted, tmp_path, client):
    folder = write_parts(loans, tmp_path, list(range(10_000, 130_000, 10_000)))
    assert_same_tree(fitted, refit(fitted, folder))
    np.testing.assert_array_equal(fitted.predict(folder).compute(), fitted.predict(loans))
    frame = loans.to_pandas(date_as_object=False)
    assert_same_tree(refit(fitted, frame), refit(fitted, dd.from_pandas(frame, npartitions=11)))


def test_cluster_with_unlimited_depth_and_surrogates(loans, tmp_path, client):
    model = dtree.DecisionTreeClassifier(max_depth=None, min_samples_leaf=20, missing="surrogate")
    folder = write_parts(loans, tmp_path, [50_000, 90_000])
    assert_same_tree(refit(model, loans), refit(model, folder))
