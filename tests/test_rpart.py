"""Trees that rpart fitted, and the places where dtree differs from it on purpose."""

import pandas as pd
import pytest

import dtree
from dtree.report.conditions import branch_levels

CASES = [
    "airquality_anova",
    "car_test_frame_anova",
    "cu_summary_anova_ordered",
    "cu_summary_multiclass",
    "esoph_ordered_weights",
    "kyphosis_default",
    "kyphosis_prior_information",
    "ptitanic_cp02",
    "ptitanic_default",
    "ptitanic_no_surrogate_use",
    "ptitanic_weights",
    "stagec_loss",
]


DIFFERENT_TABLES = ["esoph_ordered_weights", "ptitanic_cp02", "ptitanic_default", "stagec_loss"]


def close(expected):
    return pytest.approx(expected, rel=1e-8, abs=1e-11)


class Fitted:
    """A case, the same fit in dtree, and which of our nodes is which of rpart's."""

    def __init__(self, case, table):
        self.case, self.frame = case, table.to_pandas()
        control, parms = case["params"]["control"], case["params"]["parms"]
        options = {
            "features": case["features"],
            "min_samples_split": control["minsplit"],
            "min_samples_leaf": control["minbucket"],
            "max_depth": control["maxdepth"],
            "cp": control["cp"],
            "missing": "surrogate" if control["usesurrogate"] else "stop",
            "cv": case["folds"],
        }
        y = self.frame[case["target"]]
        if case["classes"]:
            y = y.map({label: i for i, label in enumerate(case["classes"])}).astype("Int64")
            criterion = {"gini": "gini", "information": "entropy"}[parms["split"]]
            options |= {
                "criterion": criterion,
                "priors": parms["prior"],
                "loss_matrix": parms["loss"],
            }
        kind = dtree.DecisionTreeClassifier if case["classes"] else dtree.DecisionTreeRegressor
        self.model = kind(**options).fit(self.frame, y, case["weights"])
        self.tree, self.nodes = self.model.tree_, {node["id"]: node for node in case["nodes"]}
        self.ours, self.flipped = {1: 0}, {}
        for number, node in self.nodes.items():
            own = self.ours[number]
            assert self.tree.is_leaf[own] == node["leaf"], number
            if not node["leaf"]:
                split, children = self.tree.splits_of(own)[0], self.tree.children(own)
                self.flipped[number] = flip = self.is_flipped(split, node["primary"])
                self.ours[2 * number], self.ours[2 * number + 1] = (
                    children[flip],
                    children[not flip],
                )

    def is_flipped(self, split, expected):
        """Check that a split is rpart's, and say whether its first branch is rpart's right."""
        assert self.tree.features[split["feature"]].name == expected["feature"]
        if "threshold" in expected:
            assert self.tree.thresholds_of(split)[0] == close(expected["threshold"])
            return bool(split["reverse"]) == (expected["below_goes"] == "left")
        sides = [set(levels) for levels in branch_levels(self.tree, split)]
        theirs = [set(expected["left"]), set(expected["right"])]
        assert sides in (theirs, theirs[::-1])
        return sides != theirs


@pytest.fixture(scope="module")
def fit(reference):
    fits = {}

    def fitted(name):
        if name not in fits:
            fits[name] = Fitted(*reference(f"rpart_{name}"))
        return fits[name]

    return fitted


pytestmark = pytest.mark.filterwarnings("ignore:.*have no target")


@pytest.mark.parametrize("name", CASES)
def test_nodes_and_splits(fit, name):
    f = fit(name)
    predictor = f.model._predictor
    for number, node in f.nodes.items():
        own = f.ours[number]
        assert (f.tree.rows[own], f.tree.weight[own]) == (node["n"], close(node["weight"]))
        assert predictor.node_predictions[own] == close(node["yval"])
        if f.case["classes"]:
            assert f.tree.value[own] == close(node["class_counts"])
            assert predictor.values[0][own] == close(node["class_probs"])
        if node["leaf"]:
            assert f.model.summary(own).empty
            continue
        ranked = [node["primary"], *node["competitors"]]
        summary = f.model.summary(own).query("role != 'surrogate'")
        assert summary["feature"].tolist() == [split["feature"] for split in ranked]
        assert summary["improvement"].tolist() == close([split["improve"] for split in ranked])
        assert summary["missing"].tolist() == [node["n"] - split["count"] for split in ranked]
        for split, expected in zip(f.tree.splits_of(own, 1), node["competitors"], strict=True):
            f.is_flipped(split, expected)


@pytest.mark.parametrize("name", [name for name in CASES if name != "ptitanic_no_surrogate_use"])
def test_surrogates_and_importance(fit, name):
    f = fit(name)
    for number, node in f.nodes.items():
        own, expected = f.ours[number], node.get("surrogates") or []
        summary = f.model.summary(own).query("role == 'surrogate'")
        assert summary["feature"].tolist() == [split["feature"] for split in expected], number
        assert summary["agreement"].tolist() == close([split["agree"] for split in expected])
        assert summary["adjusted"].tolist() == close([split["adj"] for split in expected])
        assert summary["rows"].tolist() == [split["count"] for split in expected]
        for split, other in zip(f.tree.splits_of(own, 2), expected, strict=True):
            assert f.is_flipped(split, other) == f.flipped[number]
    importance = f.model.importance()["importance"]
    assert importance[importance > 0].to_dict() == close(f.case["variable_importance"])


@pytest.mark.parametrize("name", CASES)
def test_predictions(fit, name):
    f = fit(name)
    rows, masked = f.case["rows"], f.case["masked"]
    assert f.model.apply(f.frame).tolist() == [f.ours[number] for number in rows["predict_node"]]
    assert f.model.predict(f.frame).tolist() == close(rows["prediction"])
    blanked = f.frame.head(500).assign(**{masked["feature"]: None})
    assert f.model.apply(blanked).tolist() == [f.ours[number] for number in masked["predict_node"]]


@pytest.mark.parametrize("name", [name for name in CASES if name not in DIFFERENT_TABLES])
def test_cp_table(fit, name):
    f = fit(name)
    ours, theirs = f.model.cp_table(), pd.DataFrame(f.case["cptable"])
    for column in ["cp", "nsplit", "rel_error"] + ["xerror", "xstd"] * bool(f.case["folds"]):
        assert ours[column].tolist() == close(theirs[column].tolist()), column
