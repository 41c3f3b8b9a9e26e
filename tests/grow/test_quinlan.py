"""C4.5 and ID3."""

import numpy as np
import pandas as pd
import pytest
from helpers import PATHS, assert_same_tree, awkward_table, engine_path
from sklearn.utils.estimator_checks import parametrize_with_checks

import dtree
from dtree import C45Classifier, ID3Classifier
from dtree.tree.keys import key_floats

J48_CASES = [
    "iris", "labor_no_raising", "labor_pruned", "labor_unpruned", "soybean_pruned", "vote_pruned",
    "vote_unpruned", "weather_nominal", "weather_numeric",
]  # fmt: skip


def in_declared_order(case, table):
    """Weka keeps levels and classes as declared, and dtree sorts them, so number them.

    The order decides which of two equally heavy branches is raised, and which class wins a tie.
    """
    frame = table.to_pandas()[[*case["features"], case["target"]]]
    declared = {name: category["levels"] for name, category in case["categories"].items()}
    for name, levels in (declared | {case["target"]: case["classes"]}).items():
        numbered = {level: f"{i:02} {level}" for i, level in enumerate(levels)}
        frame[name] = pd.Categorical(frame[name].astype(object).map(numbered), numbered.values())
    return frame


def assert_matches(tree, expected, node=0):
    assert tree.value[node] == pytest.approx(expected["class_counts"], rel=1e-8, abs=1e-11)
    assert len(tree.children(node)) == len(expected.get("children", []))
    if tree.is_leaf[node]:
        return
    (split,) = tree.splits_of(node)
    assert tree.features[split["feature"]].name == expected["feature"]
    if "gain_ratio" in expected:
        assert split["worth"] == pytest.approx(expected["gain_ratio"], rel=1e-8)
    if "threshold" in expected:
        (key,), _ = tree.parts_of(split)
        is_float = tree.features[split["feature"]].kind == "float"
        assert (key_floats(np.array([key - 1]))[0] if is_float else key - 1) == expected[
            "threshold"
        ]
    for child, own in zip(tree.children(node), expected["children"], strict=True):
        assert_matches(tree, own, child)


@pytest.mark.parametrize("name", J48_CASES)
def test_c45_matches_j48(reference, name):
    case, table = reference(f"j48_{name}")
    frame, given = in_declared_order(case, table), case["params"]
    model = C45Classifier(confidence=given["confidence"], subtree_raising=given["subtree_raising"])
    model.fit(frame, case["target"])
    assert_matches(model.tree_, case["tree"])
    assert model.get_n_leaves() == case["n_leaves"]
    expected = np.array(case["rows"]["class_probs"])
    assert model.predict_proba(frame) == pytest.approx(expected, rel=1e-8, abs=1e-11)
    assert model.predict(frame).tolist() == model.classes_[case["rows"]["prediction"]].tolist()


@pytest.mark.parametrize("name", ["contact_lenses", "weather_nominal"])
def test_id3_matches_weka(reference, name):
    case, table = reference(f"id3_{name}")
    frame = in_declared_order(case, table)
    model = ID3Classifier().fit(frame, case["target"])
    assert_matches(model.tree_, case["tree"])
    assert model.predict_proba(frame).tolist() == case["rows"]["class_probs"]


def refill(tree, frame):
    """Each node's class weights, from the rows and the splits alone."""
    value, weights = np.zeros_like(tree.value), {0: np.ones(len(frame))}
    for node in range(tree.n_nodes):
        weight = weights.pop(node)
        value[node] = np.bincount(frame["y"], weight, value.shape[1])
        for split in tree.splits_of(node):
            feature = tree.features[split["feature"]]
            x = frame[feature.name]
            if feature.is_category:
                branch = pd.Categorical(x, feature.levels).codes
            else:
                branch = np.where(x.isna(), -1, x.astype(float) >= tree.thresholds_of(split)[0])
            for b, child in enumerate(tree.children(node)):
                share = weight[branch == b].sum() / weight[branch >= 0].sum()
                weights[child] = weight * np.where(branch < 0, share, branch == b)
    return value


@pytest.mark.parametrize("nulls", [False, True])
def test_raised_branches_hold_the_rows_that_reach_them(nulls):
    n_changed = 0
    for seed in range(6):
        frame = awkward_table(seed, 1500, n_classes=4, nulls=nulls)
        raised, plain = (C45Classifier(subtree_raising=on).fit(frame, "y") for on in (True, False))
        n_changed += raised.to_text() != plain.to_text()
        for tree in (raised.tree_, plain.tree_):
            assert tree.value == pytest.approx(refill(tree, frame), rel=1e-7, abs=1e-7)
    assert n_changed >= 3


def test_a_threshold_is_the_largest_value_of_the_table_up_to_the_midpoint():
    frame = pd.DataFrame(
        {"group": ["a"] * 8 + ["b"] * 24, "x": [0] * 4 + [10] * 4 + [0, 4, 6, 10] * 6}
    )
    model = C45Classifier().fit(frame, [0] * 4 + [1] * 4 + [2] * 24)
    assert model.nodes()["condition"].tolist()[2:4] == ["x <= 4", "x > 4"]


@pytest.mark.parametrize("low", [-np.inf, np.nextafter(1e15, 0)])
def test_a_threshold_parts_values_that_have_no_midpoint(low):
    table = {"x": [low, 1e15] * 5, "y": [0, 1] * 5}
    assert C45Classifier().fit(table, "y").predict(table).tolist() == table["y"]


@pytest.mark.parametrize("kind", [C45Classifier, ID3Classifier])
def test_an_empty_branch_answers_as_its_parent(kind, tmp_path):
    x = pd.Categorical(["a"] * 9 + ["c"] * 3, ["a", "b", "c"])
    model = kind().fit(pd.DataFrame({"x": x}), [0] * 9 + [1] * 3)
    model.save(tmp_path / "tree.dtree")
    loaded = dtree.load(tmp_path / "tree.dtree")
    assert loaded.tree_.rows.tolist() == [12, 9, 0, 3]
    assert loaded.predict_proba({"x": ["b"]}).tolist() == [[0.75, 0.25]]


def test_weights_count_as_repeats():
    frame = awkward_table(1, 300, n_classes=3)
    counts = np.random.default_rng(0).integers(0, 4, len(frame))
    weighted = C45Classifier().fit(frame, "y", counts).tree_
    repeated = C45Classifier().fit(frame.loc[frame.index.repeat(counts)], "y").tree_
    assert weighted.keys.tolist() == repeated.keys.tolist()
    assert weighted.value == pytest.approx(repeated.value)


@pytest.mark.parametrize("kind", [C45Classifier, ID3Classifier])
def test_every_path_grows_the_same_tree(kind):
    frame, trees = awkward_table(1, n_classes=4), []
    if kind is ID3Classifier:
        frame = frame[["colour", "y"]].assign(
            sign=frame["smooth"] > 0, band=pd.cut(frame["steps"], 4, labels=list("wxyz"))
        )
    for path in PATHS:
        with engine_path(path, n_bins=16):
            trees.append(kind().fit(frame, "y").tree_)
        assert_same_tree(trees[0], trees[-1])
    assert trees[0].n_nodes > 20


def test_a_cluster_grows_the_same_tree(client, tmp_path):
    frame = awkward_table(1, 500, n_classes=4)
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=100)
    found = C45Classifier().fit(tmp_path / "rows.parquet", "y")
    assert_same_tree(found, C45Classifier().fit(frame, "y"))


def test_id3_refuses_a_number_by_name():
    with pytest.raises(ValueError, match="'smooth' is numeric"):
        ID3Classifier().fit(awkward_table(0), "y")


def test_trees_that_share_passes_are_those_of_their_own_rows():
    frame = awkward_table(1, 400, n_classes=4)
    options = {"estimator": C45Classifier(), "n_estimators": 3}
    with engine_path("one task"):
        together = dtree.BaggingClassifier(**options).fit(frame, "y")
        alone = dtree.BaggingClassifier(**options | {"n_estimators": 1}).fit(frame, "y")
    assert_same_tree(together._predictor.trees[0], alone._predictor.trees[0])


@parametrize_with_checks([C45Classifier()])
def test_estimator_checks(estimator, check):
    check(estimator)
