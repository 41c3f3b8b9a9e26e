"""Rows that are shared among branches are counted in one pass. Passes by level must agree."""

from unittest import mock

import numpy as np
import pytest
from helpers import assert_same_tree, awkward_table, engine_path

import dtree
from dtree.editor.rows import recounting, spreading


def edited(seed):
    rows, rng = awkward_table(seed, 2000, seed % 2 * 3), np.random.default_rng(seed)
    weights = rng.exponential(size=len(rows)) if seed > 1 else None
    kind = dtree.DecisionTreeClassifier if seed % 2 else dtree.DecisionTreeRegressor
    options = {"class_weight": "balanced"} if seed == 1 else {}
    model = kind(max_depth=6, missing="fractional", validation=0.3, **options)

    def edit():
        editor = fitted.edit(rows, "y", weights).split(0, "tails", 0.1)
        for node in (2, 1):
            editor.split(node, "mostly_zero", 0.5).grow(node + 2, max_depth=4)
        editor.move_cut(0, 0.7).add_cut(0, -0.2).add_cut(0, 1e30)
        return editor.send_missing(1, 0).move_cut(1, 0.8)

    fitted = model.fit(rows[:500], "y")
    return edit


@pytest.mark.parametrize("seed", range(4))
def test_routes_give_the_counts_of_levels(seed):
    edit = edited(seed)
    with engine_path("levels", n_bins=16):
        with mock.patch.object(recounting, "count_by_level", side_effect=AssertionError):
            editor = edit()
            nodes = editor.nodes()
        with mock.patch.object(spreading, "_MOST_WORDS", 1):  # Too many routes.
            plain = edit()
            expected = plain.nodes()
    for name in nodes.select_dtypes("number"):
        np.testing.assert_allclose(nodes[name], expected[name], 1e-6, 1e-6, err_msg=name)
    tree, other = editor.model.tree_, plain.model.tree_
    assert tree.n_nodes > 30 and (tree.rows == 0).any()
    np.testing.assert_array_equal(tree.splits["rows"], other.splits["rows"])
    np.testing.assert_allclose(tree.weight, other.weight, 1e-6, 1e-6)
    np.testing.assert_allclose(tree.splits["gain"], other.splits["gain"], 1e-5, 1e-5)


def test_routes_give_one_model_however_the_rows_are_divided():
    edit, models = edited(2), []
    for path in ("levels", "spilled levels"):
        with engine_path(path, n_bins=16):
            models.append(edit().model)
    assert_same_tree(*models)
