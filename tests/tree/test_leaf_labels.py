import numpy as np
import pytest

import dtree
from dtree.datasets import make_loans


@pytest.fixture(scope="module")
def loans():
    return make_loans(2000)


@pytest.fixture(scope="module")
def model(loans):
    return dtree.DecisionTreeClassifier(max_depth=4).fit(loans, "status")


def test_a_label_gives_a_new_model_and_is_saved(model, tmp_path):
    leaf = model.rules()[0].node
    named = model.label_leaf(leaf, name="thin file").label_leaf(np.int64(leaf), action="refer")
    named.save(tmp_path / "model")
    assert model.leaf_labels_ == {}
    expected = {leaf: {"name": "thin file", "action": "refer"}}
    assert dtree.load(tmp_path / "model").leaf_labels_ == expected
    assert named.label_leaf(leaf, name="", action="").leaf_labels_ == {}


@pytest.mark.parametrize("n_leaves", [1, 3, 6, 10])
def test_pruning_keeps_a_label_exactly_where_the_same_rows_end(model, loans, n_leaves):
    before = model.apply(loans)
    for leaf in np.unique(before):
        model = model.label_leaf(leaf, name=str(leaf))
    pruned = model.prune(n_leaves=n_leaves)
    after = pruned.apply(loans)
    merged = {node: set(before[after == node]) for node in np.unique(after)}
    expected = {node: str(*own) for node, own in merged.items() if len(own) == 1}
    assert {node: own["name"] for node, own in pruned.leaf_labels_.items()} == expected


@pytest.mark.parametrize("node", [0, -1, 999, "S9", True, 4.0])
def test_only_a_leaf_takes_a_label(model, node):
    with pytest.raises(ValueError, match="is not a leaf"):
        model.label_leaf(node, name="x")
