import math
from itertools import product

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from helpers import PATHS, assert_same_tree, awkward_table, engine_path, with_tree
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, StratifiedKFold, TimeSeriesSplit

import dtree
from dtree import DecisionTreeClassifier, DecisionTreeRegressor
from dtree.cli import main
from dtree.datasets import make_loans
from dtree.pruning.knapsack import BestSubtrees
from dtree.pruning.measures import Costs
from dtree.pruning.statistics import add_rows, new_tally, read_tally
from dtree.pruning.sums import merge_sums
from dtree.pruning.weakest_link import complexities
from dtree.tree.tree import SPLIT, Tree, offsets

LOSSES = np.array([[-1.0, 2, 3], [4, 0, 1], [9, 5, -2]])


def estimator(n_classes, **options):
    return (DecisionTreeClassifier if n_classes else DecisionTreeRegressor)(**options)


def every_subtree(tree, node=0):
    """The leaves of each."""
    yield (node,)
    if not tree.is_leaf[node]:
        for parts in product(*(every_subtree(tree, child) for child in tree.children(node))):
            yield sum(parts, ())


def with_leaves(model, leaves):
    return with_tree(model, model.tree_.collapse(np.isin(range(model.tree_.n_nodes), leaves)))


def errors_of(model, frame, measure):
    y = frame["y"].to_numpy()
    if not hasattr(model, "classes_"):
        return np.abs(model.predict(frame) - y) ** (1 if measure == "absolute_error" else 2)
    if measure == "squared_error":
        return ((model.predict_proba(frame) - np.eye(len(model.classes_))[y]) ** 2).mean(axis=1)
    return LOSSES[y, model.predict(frame)] if measure == "loss" else model.predict(frame) != y


def multiway_shape(rng):
    parent = []

    def add(above, depth):
        node = len(parent)
        parent.append(above)
        for _ in range(rng.choice([0, 2, 2, 3] if depth else [2, 4]) * (depth < 3)):
            add(node, depth + 1)

    add(-1, 0)
    n, parent = len(parent), np.array(parent, np.int32)
    starts = offsets(np.bincount(parent[1:], minlength=n) > 0)
    ones, none = np.ones(n), np.empty(0)
    return Tree(
        (), parent, ones, ones, ones[:, None], ones, starts, np.zeros(starts[-1], SPLIT), none, none
    )


@pytest.mark.parametrize("seed", range(20))
def test_both_pruners_against_every_subtree_of_a_multiway_tree(seed):
    rng = np.random.default_rng(seed)
    tree = multiway_shape(rng)
    costs = Costs(
        rng.integers(0, 9, tree.n_nodes) * 1.0 * tree.size, rng.integers(0, 2, tree.n_nodes) * 1.0
    )

    def cost(leaves):
        inner = [i for i in range(tree.n_nodes) if any(i < j < i + tree.size[i] for j in leaves)]
        return costs.leaf[list(leaves)].sum() + costs.inner[inner].sum()

    found = {leaves: cost(leaves) for leaves in every_subtree(tree)}
    best, few = (BestSubtrees(tree, costs, costs, most) for most in (99, 5))
    assert few.first.tolist() == best.first[best.sizes <= 5].tolist()
    assert best.sizes.tolist() == sorted({len(leaves) for leaves in found})
    for size, least in zip(best.sizes, best.first, strict=True):
        assert least == min(own for leaves, own in found.items() if len(leaves) == size)
        chosen = tuple(np.flatnonzero(best.leaves_given(size) == 1))
        assert (len(chosen), found[chosen]) == (size, least)
    prices = complexities(tree, costs.gains(tree))
    for price in {*prices, *(prices * 0.999)}:
        kept = tree.nodes_left_by(prices <= price)
        expected = min(found, key=lambda own: (round(found[own] + price * len(own), 9), len(own)))
        assert tuple(kept[prices[kept] <= price]) == expected


@pytest.mark.parametrize("missing", ["learn", "stop"])
@pytest.mark.parametrize(
    ("n_classes", "measure"),
    [
        (2, "misclassification"),
        (3, "squared_error"),
        (3, "loss"),
        (0, "squared_error"),
        (0, "absolute_error"),
    ],
)
def test_subtrees_against_brute_force(n_classes, measure, missing):
    frame = awkward_table(n_classes + 1, 700, n_classes).assign(w=np.arange(700) % 5 / 3)
    train, test = frame[:400], frame[400:]
    options = {"loss_matrix": LOSSES} if measure == "loss" else {}
    model = estimator(n_classes, max_depth=3, missing=missing, **options).fit(train, "y", "w")

    def score(model, rows):
        return np.average(errors_of(model, rows, measure), weights=rows["w"])

    best = {}
    for leaves in every_subtree(model.tree_):
        own = score(with_leaves(model, leaves), test)
        best[len(leaves)] = min(own, best.get(len(leaves), np.inf))
    table = model.subtrees(test, "y", "w", measure=measure).set_index("n_leaves")
    assert table["validation"].to_dict() == pytest.approx(best)
    for size in best:
        exact = model.prune(test, "y", "w", measure=measure, n_leaves=size, rule="largest")
        assert exact.get_n_leaves() == size
        assert score(exact, test) == pytest.approx(best[size])
        expected = np.nan if measure == "absolute_error" else score(exact, train)
        assert table["train"][size] == pytest.approx(expected, nan_ok=True)
        smallest = min(range(1, size + 1), key=lambda n: round(best[n], 10))
        assert (
            model.prune(test, "y", "w", measure=measure, n_leaves=size).get_n_leaves() == smallest
        )
    errors = errors_of(model.prune(test, "y", "w", measure=measure), test, measure)
    mean = np.average(errors, weights=test["w"])
    margin = np.sqrt(test["w"] ** 2 @ (errors - mean) ** 2) / test["w"].sum()
    within = min(size for size in best if best[size] <= mean + margin)
    assert model.prune(test, "y", "w", measure=measure, rule="1se").get_n_leaves() == within
    if measure == "loss":
        profits = model.subtrees(test, "y", "w", measure="profit")["validation"]
        assert profits.tolist() == (-table["validation"]).tolist()


@pytest.mark.parametrize(
    ("kind", "options", "measure"),
    [
        ("DecisionTreeClassifier", {"criterion": "logworth", "max_branches": 4}, "squared_error"),
        ("DecisionTreeRegressor", {"criterion": "logworth", "max_branches": 3}, "squared_error"),
        ("DecisionTreeRegressor", {"criterion": "absolute_error"}, "absolute_error"),
        ("C45Classifier", {"min_samples_leaf": 15}, "misclassification"),
    ],
)
def test_other_kinds_of_tree(kind, options, measure):
    frame = awkward_table(6, 400, nulls=False).drop(columns="twin")
    y = frame["smooth"] + frame["steps"] / 10 + np.random.default_rng(0).normal(size=400) / 2
    frame["y"], kind = (y > 0).astype(int) if "Classifier" in kind else y, getattr(dtree, kind)
    model = kind(**options, max_depth=10).fit(frame, "y")
    table = model.subtrees(frame, "y", measure=measure)
    np.testing.assert_allclose(table["train"], table["validation"], atol=1e-9)
    for row in table[:8].itertuples():
        pruned = model.prune(n_leaves=row.n_leaves, measure=measure, rule="largest")
        assert pruned.get_n_leaves() == row.n_leaves
        assert errors_of(pruned, frame, measure).mean() == pytest.approx(row.train)
    for row in model.cp_table()[:5].itertuples():
        assert np.count_nonzero(~model.prune(cp=row.cp).tree_.is_leaf) == row.nsplit
    assert set(model.importance().index[:2]) == {"smooth", "steps"}
    assert model.summary(0)["improvement"][0] > 0
    if "pruning" in model.get_params():
        tested = kind(**options, pruning="auto").fit(frame, "y")
        assert 1 < tested.get_n_leaves() <= model.get_n_leaves()
        assert tested.cp_table()["xerror"].min() < 1


def test_rankings_score_the_squared_error_sequence():
    frame = make_loans(3000).to_pandas()
    train, test = frame[:2000], frame[2000:]
    model, bad = (
        DecisionTreeClassifier(max_depth=3).fit(train, "status"),
        test["status"] == "defaulted",
    )
    concordance = model.subtrees(test, "status", measure="concordance")
    lift = model.subtrees(test, "status", measure="lift", top=0.2)
    assert lift.attrs == {"measure": "lift", "pos_label": "defaulted"}
    for i, size in enumerate(lift["n_leaves"]):
        own = model.prune(test, "status", measure="squared_error", n_leaves=size, rule="largest")
        scores = own.predict_proba(test)[:, 0]
        assert concordance["validation"][i] == pytest.approx(roc_auc_score(bad, scores))
        rates = bad.groupby(scores).transform("mean").to_numpy()[np.argsort(-scores)]
        assert lift["validation"][i] == pytest.approx(rates[:200].mean() / bad.mean())
    chosen = model.prune(test, "status", measure="concordance")
    assert chosen.get_n_leaves() == concordance["n_leaves"][concordance["validation"].idxmax()]


def test_sums_do_not_depend_on_order_or_parts():
    rng = np.random.default_rng(0)
    tree = DecisionTreeClassifier().fit({"x": [0, 0], "y": [0, 1]}, "y").tree_
    for spread in (0.1, 10, 100):
        weights, results = np.exp(rng.normal(size=1000) * spread), set()
        for n_parts in (1, 2, 7, 30):
            tallies = []
            for part in np.array_split(rng.permutation(weights), n_parts):
                tallies.append(new_tally(tree, True))
                add_rows(tallies[-1], tree, np.zeros(len(part), int), np.zeros(len(part)), part)
            results.add(read_tally(merge_sums(tallies), tree, None).reached[0, 0])
        assert list(results) == [pytest.approx(math.fsum(weights), rel=1e-13)]


@pytest.mark.parametrize("n_classes", [0, 2])
def test_one_pruned_model_on_every_path(n_classes):
    frame = awkward_table(3, 1200, n_classes).assign(w=np.linspace(0, 2, 1200))
    models = []
    for path in PATHS:
        with engine_path(path):
            data = dd.from_pandas(frame, npartitions=1 + len(models))
            model = estimator(n_classes, max_depth=4, missing="surrogate", cv=3, pruning="min")
            models.append(model.fit(data, "y", "w"))
            scored = model.subtrees(data, "y", "w")
        assert_same_tree(models[0], model)
        assert models[0].cp_table().equals(model.cp_table())
        assert models[0].subtrees(frame, "y", "w").equals(scored)


def test_a_cluster_prunes_as_threads_do(client):
    frame = awkward_table(4, 900, 0)
    options = {"max_depth": 4, "cv": 4, "pruning": "1se"}
    here = DecisionTreeRegressor(**options).fit(frame, "y")
    there = DecisionTreeRegressor(**options).fit(dd.from_pandas(frame, npartitions=3), "y")
    assert_same_tree(here, there)
    assert here.cp_table().equals(there.cp_table())


@pytest.mark.parametrize(
    "options",
    [{}, {"class_weight": "balanced"}, {"priors": [0.2, 0.3, 0.5]}, {"loss_matrix": LOSSES}],
)
def test_stopping_early_under_cp_changes_nothing(options):
    frame = awkward_table(5, 500, 3)
    whole = DecisionTreeClassifier(cp=0, **options).fit(frame, "y")
    for cp in (0.003, 0.02):
        assert_same_tree(
            DecisionTreeClassifier(cp=cp, **options).fit(frame, "y"), whole.prune(cp=cp)
        )


@pytest.mark.parametrize("n_classes", [0, 2])
def test_rules_choose_from_the_cp_table(n_classes):
    frame = awkward_table(6, 600, n_classes)
    model = estimator(n_classes, cv=5).fit(frame, "y")
    table = model.cp_table()
    best = table.loc[table["xerror"].idxmin()]
    within = table[table["xerror"] <= best["xerror"] + best["xstd"]].iloc[0]
    for rule, row in (("min", best), ("1se", within)):
        pruned, fitted = (
            model.prune(rule=rule),
            estimator(n_classes, cv=5, pruning=rule).fit(frame, "y"),
        )
        assert pruned.get_n_leaves() == row["nsplit"] + 1
        assert_same_tree(pruned, fitted)
        assert fitted.cp_table().equals(table)
        assert pruned.cp_table().equals(table[table["nsplit"] <= row["nsplit"]])
    for row in table[::4].itertuples():
        assert model.prune(cp=row.cp).get_n_leaves() == row.nsplit + 1
    assert model.prune(rule="min", n_leaves=2).get_n_leaves() <= 2


def test_folds_as_a_column_a_splitter_or_pairs():
    frame = awkward_table(7, 300)

    def table(cv, data=frame, **options):
        return DecisionTreeClassifier(max_depth=4, cv=cv, **options).fit(data, "y").cp_table()

    marked = frame.assign(fold=np.repeat(["a", "b", "c"], 100))
    assert table("fold", marked).equals(table(KFold(3)))
    splitter = StratifiedKFold(3, shuffle=True, random_state=0)
    assert table(splitter).equals(table(list(splitter.split(frame, frame["y"]))))
    assert table(TimeSeriesSplit(3))["xerror"].between(0.2, 2).all()
    assert table(3, max_bins=16)["xerror"].between(0.2, 2).all()
    assert not table(3).equals(table(3, random_state=1))


@pytest.mark.parametrize("n_classes", [0, 2])
def test_validation_rows_are_held_out_and_remembered(n_classes, tmp_path):
    frame = awkward_table(8, 600, n_classes)
    held = np.arange(600) % 3 == 0
    model = estimator(n_classes, max_depth=4, validation="held").fit(frame.assign(held=held), "y")
    alone = estimator(n_classes, max_depth=4).fit(frame[~held], "y")
    assert model.to_text() == alone.to_text()
    model.save(tmp_path / "model")
    model = dtree.load(tmp_path / "model")
    pd.testing.assert_frame_equal(model.subtrees(), alone.subtrees(frame[held], "y"))
    pd.testing.assert_frame_equal(model.importance(), alone.importance(frame[held], "y"))
    small = model.prune(n_leaves=5)
    pd.testing.assert_frame_equal(small.subtrees(), small.subtrees(frame[held], "y"))
    fitted = estimator(n_classes, max_depth=4, validation="held", pruning="min")
    assert (
        fitted.fit(frame.assign(held=held), "y").to_text()
        == alone.prune(frame[held], "y").to_text()
    )
    assert 390 < estimator(n_classes, validation=0.3).fit(frame, "y").tree_.rows[0] < 450
    edited = with_tree(model, small.tree_)
    assert edited.subtrees()["validation"].isna().all()
    assert edited.cp_table()["xerror"].isna().all()


@pytest.mark.parametrize("n_rows", [10_000, 120_000])
def test_auto_keeps_a_rare_class_and_drops_noise(n_rows):
    rng = np.random.default_rng(0)
    X, model = rng.random((n_rows, 3)), DecisionTreeClassifier(pruning="auto")
    rare = X[:, 1] > np.quantile(X[:, 1], 0.999)
    assert (model.fit(X, rare).predict(X) == rare).all()
    assert (model.get_n_leaves(), model.tree_.rows[0]) == (2, n_rows)
    # No node has a majority of positives, so misclassification would see no use in any split.
    unlikely = rng.random(n_rows) < np.where(X[:, 2] > 0.9, 0.2, 0.005)
    assert 2 <= model.fit(X, unlikely).get_n_leaves() <= 6
    assert model.nodes()["feature"][0] == "x2"
    assert model.fit(X, rng.random(n_rows) < 0.5).get_n_leaves() <= 3


@pytest.mark.parametrize("seed", range(8))
def test_auto_keeps_a_split_that_finds_the_only_positive(seed):
    X = np.random.default_rng(seed).random((1000, 3))
    rare = X[:, 1] == X[:, 1].max()
    assert (DecisionTreeClassifier(pruning="auto").fit(X, rare).predict(X) == rare).all()


def test_an_infinite_target_is_refused():
    frame = awkward_table(0, 50, 0)
    with pytest.raises(ValueError, match="infinity"):
        DecisionTreeRegressor().fit(frame, "y").subtrees(frame.assign(y=np.inf), "y")


@pytest.mark.parametrize("n_rows", [1, 2, 3])
@pytest.mark.parametrize("n_classes", [0, 2])
def test_auto_on_next_to_nothing(n_rows, n_classes):
    X, y, w = np.arange(n_rows)[:, None], np.arange(n_rows) % 2, np.arange(n_rows) % 2 == 0
    model = estimator(n_classes, pruning="auto").fit(X, y, w)
    assert (model.predict(X) == 0).all()
    assert len(model.cp_table()) == len(model.subtrees()) == len(model.importance()) == 1


def test_priors_act_as_class_weights(tmp_path):
    frame = awkward_table(9, 500, 3)
    weighted = DecisionTreeClassifier(max_depth=4, cv=4, class_weight="balanced").fit(frame, "y")
    DecisionTreeClassifier(max_depth=4, cv=4, priors="equal").fit(frame, "y").save(
        tmp_path / "model"
    )
    model = dtree.load(tmp_path / "model")
    np.testing.assert_allclose(model.predict_proba(frame), weighted.predict_proba(frame))
    np.testing.assert_allclose(model.cp_table().iloc[:, :3], weighted.cp_table().iloc[:, :3])
    assert model.cp_table()["xerror"][0] == pytest.approx(weighted.cp_table()["xerror"][0])
    np.testing.assert_allclose(model.subtrees(frame, "y"), weighted.subtrees(frame, "y"))
    assert model.tree_.weight[0] == 500


def test_losses_by_label_and_as_profits():
    frame = awkward_table(10, 500, 3)
    model = DecisionTreeClassifier(max_depth=4, loss_matrix=LOSSES).fit(frame, "y")
    assert (model.predict(frame) == (model.predict_proba(frame) @ LOSSES).argmin(axis=1)).all()
    by_label = {str(true): dict(enumerate(LOSSES[true])) for true in (2, 0, 1)}
    for same in (by_label, pd.DataFrame(LOSSES).iloc[::-1], LOSSES - np.diag(LOSSES)[:, None]):
        other = DecisionTreeClassifier(max_depth=4, loss_matrix=same).fit(frame, "y")
        assert_same_tree(other, model)
        assert other.cp_table().equals(model.cp_table())


def test_merging_leaves_keeps_every_prediction():
    frame = awkward_table(11)
    model = DecisionTreeClassifier(max_depth=5, min_samples_leaf=10).fit(frame, "y")
    merged = model.prune(merge_leaves=True)
    assert (merged.predict(frame) == model.predict(frame)).all()
    assert merged.get_n_leaves() < model.get_n_leaves()
    siblings = merged.nodes().query("is_leaf").groupby("parent")["prediction"]
    assert (siblings.nunique() == siblings.size()).all()


def test_sas_importance():
    frame = awkward_table(12, 500, 0)
    model = DecisionTreeRegressor(max_depth=4).fit(frame, "y")
    table = model.importance(frame, "y").loc[model.feature_names_in_]
    roots = np.sqrt(model.feature_importances_)
    np.testing.assert_allclose(table["sas"], roots / roots.max())
    np.testing.assert_allclose(table["sas_validation"], table["sas"])


def test_a_stop_on_relative_decrease():
    frame = awkward_table(6)
    whole = DecisionTreeClassifier(max_depth=5).fit(frame, "y").tree_
    own = whole.impurity * whole.weight
    expected = whole.collapse(own - whole.sum_of_children(own) < 0.15 * own)
    assert 1 < expected.n_nodes < whole.n_nodes
    assert_same_tree(
        DecisionTreeClassifier(max_depth=5, min_relative_decrease=0.15).fit(frame, "y"), expected
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pruning": "1se"}, "needs cv or validation"),
        ({"cv": 3, "validation": 0.2}, "not both"),
        ({"cv": 1}, "cv must be"),
        ({"cv": 99}, "more folds than"),
        ({"cv": "same"}, "at least 2 distinct"),
        ({"cv": "folds"}, "folds"),
        ({"cv": [1, 2, 1]}, "pairs"),
        ({"cv": [([0, 1], [500])]}, "pairs"),
        ({"validation": "steps"}, "true and false"),
        ({"validation": "same"}, "no rows to train"),
        ({"validation": 1e-9}, "no rows to validate"),
        ({"priors": [0.5, 0.6]}, "add up to 1"),
        ({"priors": {"x": 1}}, "not one of the classes"),
        ({"loss_matrix": [[0, 1]]}, "a row for each"),
        ({"loss_matrix": [0, 1]}, "finite number"),
        ({"loss_matrix": [[0, 1], [0, 0]]}, "same cost"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises(ValueError, match=message):
        DecisionTreeClassifier(**options).fit(awkward_table(0, 50).assign(same=1), "y")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "did not see"),
        ({"rule": "1se"}, "did not see"),
        ({"rule": "best"}, "rule must be"),
        ({"cp": -1}, "cp must be"),
        ({"cp": 0.1, "n_leaves": 3}, "one way"),
        ({"n_leaves": 0}, "n_leaves must be"),
        ({"n_leaves": 2, "measure": "profit"}, "loss_matrix"),
        ({"n_leaves": 2, "measure": "absolute_error"}, "measure must be"),
        ({"n_leaves": 2, "pos_label": 7}, "not one of the classes"),
        ({"y": "y"}, "Give X"),
    ],
)
def test_bad_requests_to_prune(options, message):
    with pytest.raises(ValueError, match=message):
        DecisionTreeClassifier(max_depth=10).fit(awkward_table(0, 50), "y").prune(**options)


def test_the_command_line(tmp_path):
    data, model, small = (str(tmp_path / name) for name in ("rows.parquet", "model", "small"))
    awkward_table(1).to_parquet(data)

    def run(*words, code=0):
        result = CliRunner().invoke(main, words)
        assert result.exit_code == code, result.output
        return result.output

    run("fit", data, "-t", "y", "-o", model)
    assert "xerror" in run("prune", model)
    run("prune", model, "--rule", "1se", "-o", small)
    assert_same_tree(dtree.load(small), dtree.load(model).prune(rule="1se"))
    run("fit", data, "-t", "y", "-o", model, "--pruning", "none")
    assert "pos_label" in run("prune", model, data, "--measure", "lift")
    run("prune", model, data, "--n-leaves", "4", "-o", small)
    assert_same_tree(dtree.load(small), dtree.load(model).prune(data, "y", n_leaves=4))
    assert "Give -o" in run("prune", model, "--cp", "0", code=2)
    assert "did not see" in run("prune", model, "-o", small, code=1)
    run("prune", model, data, "-o", data, code=1)


def test_subtrees_can_stop_at_a_size():
    rows, others = awkward_table(1), awkward_table(2)
    model = dtree.DecisionTreeClassifier().fit(rows, "y")
    some = model.subtrees(others, "y", max_leaves=7)
    pd.testing.assert_frame_equal(some, model.subtrees(others, "y")[:7])


@pytest.mark.parametrize("criterion", ["entropy", "gain_ratio"])
def test_improvement_and_importance_give_entropy_in_nats(criterion):
    model = dtree.DecisionTreeClassifier(criterion=criterion).fit({"x": [1, 2, 3, 4]}, [0, 0, 1, 1])
    assert model.summary()["improvement"][0] == pytest.approx(4 * np.log(2))
    assert model.importance()["importance"]["x"] == pytest.approx(4 * np.log(2))
