"""The editor counts all of a subtree's levels in one pass. Plainer ways must give the same."""

from contextlib import nullcontext
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from helpers import assert_same_tree, awkward_table, engine_path
from random_trees import COLUMNS, LABELS, random_model, rows_for

import dtree
from dtree.editor import surgery
from dtree.editor.rows import recounting
from dtree.tree.tree import COMPETITOR, STAY


def rows_sent_on(model, rows, node, last):
    """How many rows a node's splits up to the one numbered `last` route, by `apply`."""
    tree, numbers = model.tree_, np.arange(len(model.tree_.splits))
    splits = tree.splits.copy()
    splits["missing"][tree.split_start[node]] = STAY
    later = (numbers > last) & (numbers < tree.split_start[node + 1])
    ends = model._with_state(
        tree_=surgery.without_splits(replace(tree, splits=splits), later)
    ).apply(rows)
    return np.count_nonzero((ends > node) & (ends < node + tree.size[node]))


@pytest.mark.parametrize("path", [None, "levels", "spilled levels"])
@pytest.mark.parametrize("seed", range(4))
def test_a_random_tree_gets_the_counts_of_apply(seed, path):
    n_classes, rows = seed % 2 * 3, rows_for(tuple(COLUMNS), seed, 1300)
    y = np.random.default_rng(seed).integers(3, size=len(rows))
    with engine_path(path, n_bins=4) if path else nullcontext():
        given = np.array(LABELS)[y] if n_classes else y
        model = random_model(seed, n_classes=n_classes).edit(rows, given).model
    tree, ends = model.tree_, model.apply(rows)
    for node in range(tree.n_nodes):
        own = y[(ends >= node) & (ends < node + tree.size[node])]
        assert tree.rows[node] == len(own)
        if len(own):
            expected = np.bincount(own, minlength=3) if n_classes else own.mean()
            np.testing.assert_allclose(tree.value[node], expected, atol=1e-12)
        before = 0
        for number in range(*tree.split_start[node : node + 2]):
            if tree.splits["role"][number] != COMPETITOR:
                sent = rows_sent_on(model, rows, node, number)
                assert tree.splits["rows"][number] == sent - before
                before = sent


@pytest.mark.parametrize("missing", ["learn", "majority", "stop"])
@pytest.mark.parametrize("seed", range(4))
def test_one_pass_equals_a_pass_for_each_level(seed, missing):
    rows, rng = awkward_table(seed, 2000, seed % 2 * 3), np.random.default_rng(seed)
    weights = rng.exponential(size=len(rows)) if seed > 1 else None
    kind = dtree.DecisionTreeClassifier if seed % 2 else dtree.DecisionTreeRegressor
    model = kind(max_depth=7, missing=missing).fit(rows[:500], "y")

    def edited():
        editor = model.edit(rows, "y", weights).split(0, "tails", 0.1).grow(1).move_cut(0, 0.7)
        return editor.add_cut(0, -0.2).send_missing(0, "best").send_missing(1, "own").model

    with engine_path("levels", n_bins=16):
        in_one_pass = edited()
        with mock.patch.object(recounting, "sweep", recounting.count_by_level):
            assert_same_tree(in_one_pass, edited())


def test_a_tree_that_shares_rows_out_is_edited_only_as_one():
    rows = awkward_table(0)
    model = dtree.DecisionTreeClassifier(missing="fractional").fit(rows, "y")
    with pytest.raises(ValueError, match="needs missing='fractional'"):
        model.set_params(missing="learn").edit(rows, "y")
