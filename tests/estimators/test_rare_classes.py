"""Class shares, priors and weights, drawn at random and checked against NumPy and scikit-learn."""

import os

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
import sklearn.tree
from click.testing import CliRunner
from helpers import assert_same_tree
from sklearn.metrics import log_loss, precision_score, roc_auc_score

import dtree
from dtree import DecisionTreeClassifier
from dtree.cli import main

SEEDS = range(int(os.environ.get("DTREE_TEST_SEEDS", "6")))


def draw_rows(seed, shares, n_rows=3000):
    """Class 0 has a higher `a`, and class 2 a higher `b`. Every class has some rows."""
    rng = np.random.default_rng(seed)
    y = rng.choice(len(shares), n_rows, p=shares)
    y[: 10 * len(shares)] = np.arange(10 * len(shares)) % len(shares)
    a, b, noise = rng.normal(size=(3, n_rows))
    return pd.DataFrame({"a": a + (y == 0), "b": b + (y == 2), "noise": noise, "y": y})


def draw_case(seed):
    """Training rows, other rows with other shares of the classes, and priors."""
    rng = np.random.default_rng(seed)
    trained, given, priors = 0.97 * rng.dirichlet(np.full(2 + seed % 2, 0.7), 3) + 0.03 / (
        2 + seed % 2
    )
    tables = [draw_rows(2 * seed + i, own, 1000) for i, own in enumerate((trained, given))]
    spread = rng.choice([0, 0.5, 2])
    return *(own.assign(w=rng.lognormal(0, spread, 1000)) for own in tables), priors


@pytest.fixture(scope="module")
def rare():
    return draw_rows(0, [0.03, 0.97], 6000), draw_rows(1, [0.03, 0.97], 6000)


@pytest.fixture(scope="module")
def timid(rare):
    """A tree that ranks the rare class, and never predicts it."""
    return DecisionTreeClassifier(max_depth=4, min_samples_leaf=150).fit(rare[0], "y")


@pytest.mark.parametrize("seed", SEEDS)
def test_no_choice_depends_on_the_scale_of_the_weights(seed, tmp_path):
    train, given, priors = draw_case(seed)
    weighing = [{}, {"priors": priors}, {"class_weight": "balanced"}, None][seed % 4]
    kind = dtree.DecisionTreeRegressor if weighing is None else DecisionTreeClassifier
    found = []
    for scale in (1, 2.0**-14, 2.0**20):
        rows, others = (own.assign(w=scale * own["w"]) for own in (train, given))
        options = {"max_depth": 4, "min_samples_leaf": 5, **(weighing or {})}
        folded = kind(cv=3, pruning="1se", **options).fit(rows, "y", "w")
        kind(validation=0.4, **options).fit(rows, "y", "w").save(tmp_path / "a.dtree")
        held = dtree.load(tmp_path / "a.dtree")
        chosen = folded, held.prune(rule="1se"), held.prune(others, "y", rule="1se")
        errors = [own.cp_table()["xstd"][0] for own in (folded, held)]
        found.append([*(own.get_n_leaves() for own in chosen), *errors])
    np.testing.assert_allclose(found[1:], [found[0]] * 2, rtol=1e-6)


@pytest.mark.parametrize("seed", SEEDS)
def test_priors_count_once_on_rows_of_any_shares(seed):
    train, given, priors = draw_case(seed)
    tree = DecisionTreeClassifier(max_depth=3, priors=priors).fit(train, "y", "w")
    bag = dtree.BaggingClassifier(estimator=tree, n_estimators=2).fit(train, "y", "w")
    y, w = given["y"].to_numpy(), given["w"].to_numpy()
    population = w * (priors / np.bincount(y, w))[y]
    for model in (tree, bag):
        scores, decided = model.predict_proba(given), model.predict(given)
        for weights, options in ((population, {}), (w, {"priors": None})):
            result, own = model.evaluate(given, "y", **options), {"sample_weight": weights}
            k = result.pos_label
            assert result.accuracy == pytest.approx(np.average(decided == y, weights=weights))
            assert result.auc == pytest.approx(roc_auc_score(y == k, scores[:, k], **own))
            assert result.log_loss == pytest.approx(log_loss(y, scores, **own), rel=1e-5)
            precision = precision_score(y == k, decided == k, zero_division=np.nan, **own)
            assert result.precision == pytest.approx(precision, nan_ok=True)
            assert ("priors" in str(result)) == (not options)
        assert model.score(given, y) == pytest.approx(np.average(decided == y, weights=w))
    errors = tree.subtrees(given, "y", measure="misclassification")["validation"]
    assert errors.iloc[0] == pytest.approx(1 - priors.max())
    assert errors.iloc[-1] == pytest.approx(tree.evaluate(given, "y").error)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_rows_own_rates_are_kept_apart_from_weighted_ones(seed):
    train, _, priors = draw_case(seed)
    weighing = {"class_weight": 1 / priors} | ({"priors": priors} if seed % 3 == 0 else {})
    tree = DecisionTreeClassifier(max_depth=3, **weighing).fit(train, "y", "w")
    weights = train.pivot_table("w", tree.apply(train), "y", "sum", fill_value=0)
    rates = weights.div(weights.sum(axis=1), axis=0)
    for table in (tree.nodes().query("is_leaf"), tree.rules().to_frame()):
        np.testing.assert_allclose(table.filter(like="rate_"), rates, atol=1e-7)
    leaves = tree.evaluate(train, "y").leaves
    np.testing.assert_allclose(leaves["train_rate"], leaves["rate"], atol=1e-7)
    word = "by priors: " if "priors" in weighing else "weighted: "
    for shown in (tree.to_text(), str(tree.rules()), tree.to_svg(), tree.to_dot(), tree.to_html()):
        assert word in shown
    assert ("rows' weights" in tree.to_text()) == (train["w"] != 1).any()


@pytest.mark.parametrize("name", ["DecisionTree", "C45", "RandomForest", "GradientBoosting"])
def test_the_positive_class_and_null_model_ignore_class_weight_and_new_rows(name, tmp_path):
    kind = getattr(dtree, name + "Classifier")
    model = kind(max_depth=2, class_weight={0: 100})
    model.set_params(**{"n_estimators": 2} if hasattr(model, "n_estimators") else {})
    model.fit(draw_rows(0, [0.1, 0.9], 500), "y").save(tmp_path / "a.dtree")
    given = draw_rows(1, [0.9, 0.1], 500)
    result = dtree.load(tmp_path / "a.dtree").evaluate(given, "y")
    assert result.pos_label == 0
    assert result.null.accuracy == pytest.approx(given["y"].mean())
    oversampled = draw_rows(0, [0.6, 0.4], 500)
    assert model.fit(oversampled, "y", 1 + 30 * oversampled["y"].to_numpy()).positive_class_ == 0


def test_pruning_keeps_the_splits_that_rank_a_rare_class(rare, timid):
    train, given = rare
    options = {"max_depth": 4, "min_samples_leaf": 150, "pruning": "min"}
    for model in (
        timid.prune(n_leaves=6),
        timid.prune(given, "y"),
        DecisionTreeClassifier(cv=3, **options).fit(train, "y"),
        DecisionTreeClassifier(validation=0.3, **options).fit(train, "y"),
    ):
        assert model.evaluate(given, "y").auc > 0.65
    assert timid.prune(n_leaves=6).get_n_leaves() == 6
    assert timid.prune(n_leaves=6, measure="misclassification").get_n_leaves() == 1


def test_exports_lead_to_the_probability_of_a_class_that_is_never_predicted(rare, timid, tmp_path):
    train, given = rare
    forest = dtree.RandomForestClassifier(n_estimators=3, max_depth=2, min_samples_leaf=300)
    boosted = dtree.GradientBoostingClassifier(n_estimators=2, max_depth=2, min_samples_leaf=300)
    for model in (timid, forest.fit(train, "y"), boosted.fit(train, "y")):
        with pytest.warns(UserWarning, match="label=0 for that"):
            sql = model.to_sql()
        risk = model.to_sql(label=0)
        scored = duckdb.sql(f"SELECT {risk}, {sql} FROM given").df()
        np.testing.assert_allclose(scored.iloc[:, 0], model.predict_proba(given)[:, 0])
        assert (scored.iloc[:, 1] == 1).all()
    deep = DecisionTreeClassifier(max_depth=10).fit(train, "y")
    assert deep._never_predicted() is None
    timid.save(tmp_path / "a.dtree")
    exported = CliRunner().invoke(main, ["export", str(tmp_path / "a.dtree")])
    assert timid.to_sql(output="probability", label=0) in exported.output
    given.to_parquet(rows := tmp_path / "rows.parquet")
    line = ["predict", tmp_path / "a.dtree", rows, "-o", scored := tmp_path / "scored.parquet"]
    assert CliRunner().invoke(main, list(map(str, line))).exit_code == 0
    np.testing.assert_array_equal(pd.read_parquet(scored)["p_0"], timid.predict_proba(given)[:, 0])


def test_colour_deepens_with_the_rate_of_a_rare_class(timid):
    deck, nodes = timid._pictured(0, None, None)
    rates = timid.nodes()["p_0"].to_numpy()
    lightness = np.array([sum(bytes.fromhex(card.fill[1:])) for card in deck.cards(nodes)])
    risky = rates > rates[0]
    assert lightness[risky].max() < lightness[~risky].min()
    assert (np.diff(lightness[risky][rates[risky].argsort()]) <= 0).all()


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_permutation_importance_sees_a_rare_class(rare, class_weight):
    model = dtree.GradientBoostingClassifier(n_estimators=5, max_depth=2, class_weight=class_weight)
    drops = model.fit(rare[0], "y").permutation_importance(rare[1], "y", n_repeats=2)
    assert drops.attrs["scoring"] == "roc_auc"
    assert drops["mean"]["a"] > 0.15 > 5 * abs(drops["mean"]["noise"])


@pytest.mark.parametrize("name", ["RandomForest", "ExtraTrees", "Bagging"])
def test_weights_raise_the_recall_of_deep_trees(rare, name):
    train, given = rare

    def fit(rows, weights=None, **options):
        kind = getattr(dtree, name + "Classifier")
        return kind(n_estimators=15, **options).fit(rows, "y", weights)

    balanced = fit(train, class_weight="balanced")
    least = fit(train).evaluate(given, "y").true_positive_rate + 0.1
    for model in (balanced, fit(train, np.where(train["y"], 1, 30))):
        assert model.evaluate(given, "y").true_positive_rate > least
    roots = np.mean([tree.nodes().loc[0, ["p_0", "rate_0"]] for tree in balanced.estimators_], 0)
    assert roots == pytest.approx([0.5, (train["y"] == 0).mean()], rel=0.1)
    parted = fit(dd.from_pandas(train, npartitions=3), class_weight="balanced")
    assert_same_tree(parted.estimators_[-1], balanced.estimators_[-1])


@pytest.mark.parametrize("seed", SEEDS)
def test_max_samples_is_exact(seed):
    rng = np.random.default_rng(seed)
    rows = draw_rows(seed, [0.3, 0.7], int(rng.choice([40, 900, 12_000])))
    counted = rng.random(len(rows)) < 0.8
    for size in (1, int(rng.integers(2, counted.sum())), 0.37, int(counted.sum())):
        bag = dtree.BaggingClassifier(
            estimator={"max_depth": 1}, max_samples=size, bootstrap=bool(seed % 2)
        )
        sizes = {tree.weight[0] for tree in bag.fit(rows, "y", counted * 1.0).trees_}
        assert sizes == {int(size * counted.sum()) if size == 0.37 else size}


def test_balanced_with_weights_is_as_in_scikit_learn():
    X, y = np.zeros((90, 1)), np.arange(90) % 9 // 4
    weights = np.random.default_rng(0).random(90) + y
    for module, name, options in (
        (sklearn.tree, "DecisionTreeClassifier", {}),
        (sklearn.ensemble, "ExtraTreesClassifier", {"n_estimators": 1}),
    ):
        ours, theirs = (
            getattr(own, name)(class_weight="balanced", **options).fit(X, y, weights)
            for own in (dtree, module)
        )
        np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), rtol=1e-6)


def test_rows_are_weighted_as_the_fit_was_or_a_warning_says_not():
    train, given, _ = draw_case(1)
    given["w"] = np.where(given["y"], 1.0, 7.0)
    tree = DecisionTreeClassifier(max_depth=2).fit(train, "y", "w")
    assert tree.evaluate(given, "y").weight == given["w"].sum()
    assert tree.evaluate(given, "y", False).weight == len(given)
    with pytest.warns(UserWarning, match="unweighted"):
        assert tree.evaluate(given.drop(columns="w"), "y").weight == len(given)


def test_compare_judges_every_model_alike():
    train, given, priors = draw_case(2)
    losses = np.array([[0, 9], [2, -1]])
    models = [
        DecisionTreeClassifier(max_depth=2).fit(train.drop(columns="w"), "y"),
        DecisionTreeClassifier(max_depth=2, loss_matrix=losses).fit(train, "y", "w"),
        DecisionTreeClassifier(max_depth=2, priors=priors).fit(train.drop(columns="w"), "y"),
    ]
    y, w = given["y"].to_numpy(), given["w"].to_numpy()
    w = w * (priors / np.bincount(y, w))[y]
    expected = [np.average(losses[y, model.predict(given)], weights=w) for model in models]
    assert dtree.compare(models, given, "y")["expected_loss"][:3].tolist() == pytest.approx(
        expected
    )
