from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import dtree

STEPS = {
    "shuffle": lambda frame: frame.shuffle("key"),
    "index": lambda frame: frame.set_index("key"),
    "sort": lambda frame: frame.sort_values("key"),
    "join": lambda frame: frame.merge(frame[["id", "key"]], on="id", broadcast=False),
}


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    columns = {"id": range(3000), "key": rng.integers(0, 40, 3000), "y": rng.random(3000) < 0.03}
    return dd.from_pandas(pd.DataFrame(columns), npartitions=6)


@pytest.mark.parametrize("step", STEPS)
def test_each_row_of_a_shuffled_frame_is_in_one_part(frame, step):
    rng = np.random.default_rng(0)
    # A shuffle's order varies only now and then; this makes sure that it does.
    mixed = STEPS[step](frame).map_partitions(lambda rows: rows.take(rng.permutation(len(rows))))
    train, test = (part.compute() for part in dtree.train_test_split(mixed, stratify="y"))
    assert sorted([*train["id"], *test["id"]]) == list(range(3000))
    assert len(test) == 750
    assert abs(3 * test["y"].sum() - train["y"].sum()) <= 4


def test_a_frame_that_changes_unforeseen_is_refused(frame):
    train, _ = dtree.train_test_split(frame.map_partitions(lambda rows: rows.sample(frac=1)))
    with pytest.raises(ValueError, match="have changed"):
        train.compute()


def test_columns_of_objects_keep_their_values(frame):
    priced = frame.assign(price=frame["id"].map(Decimal, meta=("price", object)))
    train = dtree.train_test_split(priced)[0].compute()
    assert train["price"].tolist() == list(map(Decimal, train["id"]))


def test_a_part_can_become_an_array(frame):
    train, _ = dtree.train_test_split(frame[["id", "key"]])
    np.testing.assert_array_equal(train.to_dask_array(lengths=True).compute(), train.compute())
