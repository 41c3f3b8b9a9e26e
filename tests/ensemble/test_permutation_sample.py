"""The rows that permutation importance samples depend on their positions alone."""

import dask.dataframe as dd
import numpy as np
import pandas as pd

import dtree


def test_the_sample_is_the_same_whatever_the_partitions(tmp_path):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(50, size=(3000, 3)), columns=["a", "b", "c"])
    rows["y"] = (rows["a"] + rows["b"] + rng.integers(20, size=len(rows))).astype(float)
    model = dtree.RandomForestRegressor(n_estimators=3, max_depth=4).fit(rows, "y")
    rows.loc[::7, "y"] = np.nan
    parts = dd.from_pandas(rows, npartitions=5)
    parts.to_parquet(tmp_path / "parquet")
    parts.to_csv(tmp_path / "csv" / "part-*.csv", index=False)

    def importance(X, seed=0):
        return model.permutation_importance(X, "y", max_rows=400, n_repeats=2, random_state=seed)

    expected = importance(rows)
    for X in (parts, parts.repartition(npartitions=2), tmp_path / "parquet", tmp_path / "csv"):
        pd.testing.assert_frame_equal(importance(X), expected, check_exact=True)
    assert not importance(rows, seed=1).equals(expected)
