"""A printed condition names the levels that reach its node, and is never cut short."""

import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from dtree import DecisionTreeRegressor as Regressor


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("ordered", [False, True])
def test_a_leaf_lists_just_its_own_levels(seed, ordered):
    rng, levels = np.random.default_rng(seed), list("ABCDEFGHI")
    X = pd.DataFrame({"x": pd.Categorical(levels, levels, ordered=ordered)})
    model = Regressor(max_depth=3).fit(X, rng.random(9))
    conditions, leaves = model.nodes()["condition"], model.apply(X)
    for leaf in set(leaves):
        assert re.findall("[A-I]", conditions[leaf]) == list(X["x"][leaves == leaf])


def test_a_picture_draws_a_long_condition_whole():
    name = "the average balance of all current accounts in the household " * 3 + "in pounds"
    levels = [f"department of {word}" for word in "abcdefghijklmnopqrst"]
    for values, expected in ([np.arange(20) / 1024, ["0.00927734375"]], [levels, levels]):
        model = Regressor(max_depth=1, max_exact_levels=None)
        svg = model.fit({name: values}, np.arange(20.0)).to_svg()
        drawn = " ".join(own.text for own in ElementTree.fromstring(svg).findall(".//{*}text"))
        assert all(part in drawn for part in [name, *expected])
