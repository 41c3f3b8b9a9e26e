"""Trees that rpart fitted, and the places where dtree differs from it on purpose."""

import numpy as np
import pandas as pd
import pytest
from helpers import with_tree
from sklearn.base import clone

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


APPROXIMATED = ["esoph_ordered_weights", "ptitanic_cp02", "ptitanic_default"]
DIFFERENT_TABLES = [*APPROXIMATED, "stagec_loss"]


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
        self.y = y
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


def approximate_complexities(tree, risk, alpha):
    """The price of each split as rpart estimates it, in one pass that goes left first."""
    prices = np.full(tree.n_nodes, alpha)

    def visit(node, cap):
        cap = min(risk[node], cap)
        if tree.is_leaf[node] or cap <= alpha:
            return risk[node], 0
        left, right = sorted(tree.children(node), key=lambda i: tree.value[i, 1] / tree.weight[i])
        told = {left: visit(left, cap - alpha)}
        hope = max((risk[node] - told[left][0]) / (told[left][1] + 1), risk[node] - risk[left])
        told[right] = visit(right, min(cap, hope) - alpha)

        def price():
            return (risk[node] - told[left][0] - told[right][0]) / (
                told[left][1] + told[right][1] + 1
            )

        for child in sorted([right, left], key=prices.__getitem__):
            if price() <= prices[child]:
                break
            told[child] = risk[child], 0
        prices[node] = price()
        if prices[node] <= alpha:
            return risk[node], 0
        return told[left][0] + told[right][0], told[left][1] + told[right][1] + 1

    visit(0, risk[0])
    for node in range(1, tree.n_nodes):
        prices[node] = min(prices[node], prices[tree.parent[node]])
    return prices


def refitted_errors(f, cps, losses, prune):
    """xerror, from a fit of its own on each fold, pruned by `prune(model, price of a leaf)`."""
    frame, y = f.frame, f.y.to_numpy(int)
    w = frame[f.case["weights"]].to_numpy(float) if f.case["weights"] else np.ones(len(y))
    root, errors = f.nodes[1]["dev"], np.zeros(len(cps))
    levels = np.append(10 * cps[0], np.sqrt(cps[1:] * cps[:-1]))
    for fold in range(1, 11):
        train = (frame["fold"] != fold).to_numpy()
        model = clone(f.model).set_params(cv=None, cp=0).fit(frame[train], y[train], w[train])
        share = w[train].sum() / w.sum()
        for i, level in enumerate(levels):
            predicted = prune(model, level * root * share, f.model.cp * root * share).predict(
                frame[~train]
            )
            errors[i] += w[~train] @ losses[y[~train], predicted]
    return (errors / root).tolist()


def exactly(model, price, _):
    losses = 1 - np.eye(2) if model.loss_matrix is None else model.loss_matrix
    return model.prune(cp=price / (model.tree_.value[0] @ losses).min())


def approximately(model, price, alpha):
    tree = model.tree_
    prices = approximate_complexities(tree, tree.value.min(axis=1), alpha)
    return with_tree(model, tree.collapse(prices <= price))


@pytest.mark.parametrize("name", APPROXIMATED)
def test_rpart_approximates_cp_in_the_tree_and_its_folds(fit, name):
    f = fit(name)
    ours, theirs = f.model.cp_table(), pd.DataFrame(f.case["cptable"])
    assert ours["nsplit"].tolist() == theirs["nsplit"].tolist()
    assert ours["rel_error"].tolist() == close(theirs["rel_error"].tolist())
    slopes = -np.diff(theirs["rel_error"]) / np.diff(theirs["nsplit"])
    assert ours["cp"].tolist() == close([*slopes, f.model.cp])
    losses = 1 - np.eye(2)
    assert ours["xerror"].tolist() == close(refitted_errors(f, ours["cp"].values, losses, exactly))
    imitated = refitted_errors(f, theirs["cp"].values, losses, approximately)
    assert theirs["xerror"].tolist() == close(imitated)


def test_rpart_transposes_the_losses_in_cross_validation(fit):
    f = fit("stagec_loss")
    ours, theirs = f.model.cp_table(), pd.DataFrame(f.case["cptable"])
    for column in ("cp", "nsplit", "rel_error"):
        assert ours[column].tolist() == close(theirs[column].tolist())
    cps, losses = ours["cp"].values, np.array(f.model.loss_matrix)
    assert ours["xerror"].tolist() == close(refitted_errors(f, cps, losses, exactly))
    assert theirs["xerror"].tolist() == close(refitted_errors(f, cps, losses.T, exactly))


def test_rpart_discards_a_perfect_surrogate_on_categories():
    table = {"x": list(range(8)), "twin": list("aaaabbbb"), "y": [0] * 4 + [1] * 4}
    model = dtree.DecisionTreeClassifier(missing="surrogate").fit(table, "y")
    surrogate = model.summary(0).iloc[-1]
    assert (surrogate["role"], surrogate["feature"], surrogate["agreement"]) == (
        "surrogate",
        "twin",
        1,
    )
    assert model.predict({"x": [None, None], "twin": ["a", "b"]}).tolist() == [0, 1]


def test_rows_that_stop_in_a_node_leave_its_risk_and_it_has_no_surrogates(fit):
    f = fit("ptitanic_no_surrogate_use")
    assert f.nodes[1]["surrogates"]
    assert "surrogate" not in f.model.summary(0)["role"].tolist()
    mistakes = (f.model.predict(f.frame) != f.y).sum()
    assert f.model.subtrees()["train"].iloc[-1] == close(mistakes / 1309)
    assert f.model.cp_table()["rel_error"].iloc[-1] < mistakes / 500


def test_the_titanic_tree(fit):
    model = fit("ptitanic_cp02").model
    top = model.nodes().query("depth <= 1")
    assert (top["feature"][0], sorted(top["rows"])) == ("sex", [466, 843, 1309])
    assert (model.cp_table()["cp"][0], model.get_n_leaves()) == (close(0.424), 4)
    surrogate = model.summary(0).query("role == 'surrogate'").iloc[0]
    assert model.summary(0)["otherwise"].iloc[[0, -1]].tolist() == ["sex = male", "parch < 0.5"]
    assert (round(surrogate["agreement"], 3), round(surrogate["adjusted"], 3)) == (0.674, 0.084)


@pytest.mark.parametrize(
    "name", ["wine_gini", "wdbc_entropy", "diabetes_squared_error", "diabetes_absolute_error"]
)
def test_pruning_paths_of_scikit_learn(reference, name):
    case, table = reference(f"sklearn_{name}")
    kind = dtree.DecisionTreeClassifier if case["classes"] else dtree.DecisionTreeRegressor
    model, path = kind(features=case["features"], **case["params"]), case["pruning_path"]
    ours = model.cost_complexity_pruning_path(table, "target")
    assert ours.ccp_alphas == close(path["ccp_alphas"])
    assert ours.impurities == close(path["impurities"])
    whole = clone(model).fit(table, "target")
    for alpha, n_leaves in zip(path["ccp_alphas"], path["n_leaves"], strict=True):
        assert model.set_params(ccp_alpha=alpha).fit(table, "target").get_n_leaves() == n_leaves
        assert whole.prune(ccp_alpha=alpha).get_n_leaves() == n_leaves
