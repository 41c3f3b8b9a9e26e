"""Bins share a sample evenly, and a common value has one to itself."""

import numpy as np
import pytest

from dtree.data.bins import distinct_keys, keys_of, quantile_bins
from dtree.tree.features import Feature
from dtree.tree.keys import MISSING_32


def expected_firsts(values, n_bins):
    """The lowest value of each bin."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= n_bins:
        return distinct
    heavy = counts > 2 * len(values) / n_bins
    cuts = {i for i in range(1, len(distinct)) if heavy[i - 1] or heavy[i]}
    light, spare = np.repeat(np.arange(len(distinct)), counts * ~heavy), n_bins - len(cuts)
    for k in range(1, spare):
        cuts.add(min(light[-(-len(light) * k // spare) - 1] + 1, len(distinct) - 1))
    return distinct[[0, *sorted(cuts)]]


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32", "float64"])
def test_bins_follow_the_quantiles(dtype):
    rng = np.random.default_rng(0)
    feature = Feature("x", "float", dtype) if dtype[0] == "f" else Feature("x", "integer")
    for _ in range(150):
        n, n_bins = rng.integers(1, 400), int(rng.integers(2, 40))
        values = rng.normal(0, rng.choice([2, 30, 1000]), n).round()
        values = np.where(rng.random(n) < rng.random(), rng.choice(values[:3], n), values)
        values = np.sort(values.astype(dtype))
        lows, keys = quantile_bins(values, n_bins, feature), keys_of(values)
        assert len(lows) <= n_bins
        assert values[keys.searchsorted(lows)].tolist() == expected_firsts(values, n_bins).tolist()


def test_missing_values_and_the_sign_of_zero_make_no_key():
    keys, counts = distinct_keys(np.array([-1.0, -0.0, 0.0, 2.0, np.nan, np.nan]))
    assert keys.tolist() == keys_of(np.array([-1.0, 0.0, 2.0])).tolist()
    assert counts.tolist() == [1, 2, 1]
    keys, counts = distinct_keys(np.array([MISSING_32, 3, 3], np.int32))
    assert (keys.tolist(), counts.tolist()) == ([3], [2])
