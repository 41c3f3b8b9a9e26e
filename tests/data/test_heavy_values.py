"""A common value's own bin spares an exact search some reading, and changes no split."""

from unittest import mock

import numpy as np
import pandas as pd

import dtree
from dtree.data import schema


def test_a_mostly_zero_column_gives_the_same_tree():
    rng, n = np.random.default_rng(0), 300_000
    x = rng.normal(size=(3, n))
    frame = pd.DataFrame(
        {
            "claim": np.maximum(x[0], 0) ** 2,
            "gain": np.where(abs(x[1]) < 1, 0, x[1] - np.sign(x[1])),
        }
    ).assign(capped=np.minimum(x[2] * 1e6, 0).astype(int))
    y = (frame != 0).sum(axis=1) + x[0] + rng.normal(size=n) > 2
    with mock.patch.object(schema, "narrow_heavy_bins") as skipped:
        expected = dtree.DecisionTreeClassifier(max_depth=6, pruning=None).fit(frame, y)
    found = dtree.DecisionTreeClassifier(max_depth=6, pruning=None).fit(frame, y)
    assert skipped.call_count == 3
    assert found.to_text() == expected.to_text()
    drift = [model.monitor(frame).features["psi"] for model in (found, expected)]
    np.testing.assert_allclose(*drift, atol=1e-4)
