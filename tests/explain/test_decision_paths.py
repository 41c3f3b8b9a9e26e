import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from random_trees import COLUMNS, random_model, rows_for
from sklearn.tree import DecisionTreeRegressor

import dtree

X = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)
FRAME = pd.DataFrame(X).add_prefix("x")


def test_a_tree_has_scikit_learns_matrix():
    ours, theirs = (
        kind(max_depth=3, min_samples_leaf=5).fit(X, X[:, 0] + X[:, 1])
        for kind in (dtree.DecisionTreeRegressor, DecisionTreeRegressor)
    )
    found, expected = ours.decision_path(X), theirs.decision_path(X)
    assert found.format == "csr" and found.dtype == expected.dtype
    np.testing.assert_array_equal(found.toarray(), expected.toarray())


@pytest.mark.parametrize("seed", range(3))
def test_a_path_leads_to_the_node_that_apply_gives(seed):
    model, table = random_model(seed, spread=True), rows_for(list(COLUMNS), seed, 100)
    nodes, ends = np.arange(model.tree_.n_nodes), model.apply(table)[:, None]
    expected = (nodes <= ends) & (ends < nodes + model.tree_.size)
    np.testing.assert_array_equal(model.decision_path(table).toarray(), expected)


def test_a_forest_lays_its_trees_side_by_side_also_lazily(tmp_path):
    forest = dtree.RandomForestRegressor(n_estimators=3, max_depth=4).fit(FRAME, X[:, 0])
    each = [tree.decision_path(FRAME).toarray() for tree in forest.estimators_]
    passed, starts = forest.decision_path(FRAME)
    np.testing.assert_array_equal(passed.toarray(), np.hstack(each))
    assert np.diff(starts).tolist() == [own.shape[1] for own in each]
    FRAME.to_parquet(path := tmp_path / "rows.parquet", row_group_size=50)
    for rows in path, dd.from_pandas(FRAME, npartitions=3):
        assert (forest.decision_path(rows)[0].compute() != passed).nnz == 0


def test_a_dask_array():
    tree = dtree.DecisionTreeRegressor(max_depth=3).fit(X, X[:, 0])
    lazy, expected = tree.decision_path(da.from_array(X, (70, 2))), tree.decision_path(X)
    assert lazy.shape == expected.shape and (lazy.compute() != expected).nnz == 0
