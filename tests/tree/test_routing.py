"""Steps and look-ups must send rows where the general rule does."""

import numpy as np
import pandas as pd
import pytest

import dtree
from dtree.tree import routing


@pytest.mark.parametrize("n_levels", [3, 63, 64, 200])
def test_quick_steps_follow_the_general_rule(n_levels):
    rng = np.random.default_rng(n_levels)
    top = np.iinfo(np.int64).max

    def rows(n, n_levels):
        frame = pd.DataFrame(
            {
                "level": np.char.add("L", rng.integers(0, n_levels, n).astype(str)),
                "huge": pd.array(rng.choice([-5, top - 9, top - 7, top], n), "Int64"),
                "flag": pd.array(np.full(n, top), "Int64"),
                "x": rng.normal(size=n),
            }
        )
        return frame.mask(rng.random(frame.shape) < 0.1)

    train, test = rows(1500, n_levels), rows(3000, n_levels + 2)
    forest = dtree.RandomForestRegressor(n_estimators=3, max_exact_levels=None)
    forest.fit(train, rng.normal(size=len(train)))
    quick = forest.apply(test)
    router = forest._predictor.router(())
    assert (router.needs == routing._LOOK_UPS).all()
    assert (router.splits["size"] == 0).any()
    router.needs[:] = routing._RULES
    router.nodes["kind"][router.nodes["kind"] == routing._CUT] = routing._GENERAL
    np.testing.assert_array_equal(forest.apply(test), quick)
