"""Packed trees hold what their arrays would, and a forest's stay packed until they are read."""

import pickle
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from helpers import assert_same_tree, awkward_table

import dtree
from dtree.grow import packing
from dtree.tree.packed import PackedTree, unpacked, with_features
from dtree.tree.tree import Tree


def forest(n_classes=2, weights=None, **options):
    kind = dtree.RandomForestClassifier if n_classes else dtree.RandomForestRegressor
    options = {"n_estimators": 3, "criterion": "gini" if n_classes else "squared_error"} | options
    return kind(**options).fit(awkward_table(0, 1500, n_classes), "y", weights)


def test_a_fit_leaves_a_forests_trees_packed():
    for tree in forest().trees_:
        assert isinstance(tree, PackedTree) and "parent" not in vars(tree)
        arrays = [own for own in vars(unpacked(tree)).values() if isinstance(own, np.ndarray)]
        assert 3 * len(pickle.dumps(tree.packed)) < sum(own.nbytes for own in arrays)
        assert "parent" not in vars(tree) and tree.n_nodes == len(tree.parent)


def test_a_packed_tree_acts_as_a_plain_one():
    tree = forest().trees_[0]
    plain, places = unpacked(tree), np.arange(len(tree.features))[::-1]
    assert type(plain) is type(replace(tree, rows=tree.rows + 1)) is Tree
    assert_same_tree(pickle.loads(pickle.dumps(tree)), plain)
    assert_same_tree(*(with_features(own, tree.features[::-1], places) for own in (tree, plain)))


@pytest.mark.parametrize("weights", [1.0, 2.0**40, 0.1, 1e-20, 1e20])
def test_weights_of_any_size_keep_their_value(weights):
    table = awkward_table(0, 1500, 3)
    model = dtree.DecisionTreeClassifier(max_depth=None, missing="learn")
    tree = model.fit(table, "y", np.full(len(table), weights)).tree_
    counts = np.zeros(tree.value.shape)
    np.add.at(counts, (model.apply(table), np.searchsorted(model.classes_, table["y"])), 1)
    np.testing.assert_allclose(tree.value[tree.is_leaf], weights * counts[tree.is_leaf], 1e-12)
    np.testing.assert_array_equal(tree.rows[tree.is_leaf], counts[tree.is_leaf].sum(axis=1))


@pytest.mark.parametrize("options", [{}, {"n_classes": 0}, {"missing": "surrogate"}])
def test_a_node_may_outgrow_the_buffer(options):
    with mock.patch.object(packing, "_CHUNK_BYTES", 1):
        cramped = forest(**options)
    for pair in zip(cramped.trees_, forest(**options).trees_, strict=True):
        assert_same_tree(*pair)


def test_a_chain_may_be_deeper_than_the_nodes_first_held():
    table = {"x": np.arange(600.0), "y": np.arange(600) % 2}
    model = dtree.RandomForestClassifier(
        n_estimators=1, bootstrap=False, criterion="gini", max_bins=700, max_depth=1000
    )
    assert model.fit(table, "y").score(table, "y") == 1
    assert model.trees_[0].depth.max() == 599
