"""Logworth, gain ratio and splits with more than two branches."""

import itertools
import math

import mpmath
import numpy as np
import pandas as pd
import pytest
from helpers import PATHS, assert_same_tree, awkward_table, engine_path
from scipy import stats

import dtree
from dtree import DecisionTreeClassifier, DecisionTreeRegressor
from dtree.splits.per_feature.significance import chi_square_logworth, f_logworth

UNADJUSTED = {"kass_adjustment": False, "depth_adjustment": False, "min_logworth": 0}


def column(numbers, nominal):
    """Digits alone would be read as numbers."""
    return "level " + pd.Series(numbers).astype(str) if nominal else pd.Series(numbers, dtype=float)


def estimator(n_classes, **options):
    return (DecisionTreeClassifier if n_classes else DecisionTreeRegressor)(**options)


def stirling(n, k):
    return sum((-1) ** j * math.comb(k, j) * (k - j) ** n for j in range(k)) // math.factorial(k)


def divisions(x, n_branches):
    """Every way to give the rows these many branches, missing values going anywhere."""
    codes, values = pd.factorize(x, sort=True)
    n, missing = len(values), (codes < 0).any()
    if x.dtype.kind != "f":
        for labels in itertools.product(range(n_branches), repeat=n + missing):
            if list(dict.fromkeys(labels)) == list(range(n_branches)):
                yield np.array(labels)[codes]
        return
    for alone in range(1 + missing):
        for cuts in itertools.combinations(range(1, n), n_branches - 1 - alone):
            for host in [n_branches - 1] if alone or not missing else range(n_branches):
                yield np.where(codes < 0, host, np.searchsorted(cuts, codes, "right"))


def score(criterion, y, branch):
    sizes = np.bincount(branch)
    if y.dtype.kind == "f":
        between = (np.bincount(branch, y - y.mean()) ** 2 / sizes).sum()
        if criterion == "squared_error":
            return between
        df = len(sizes) - 1, len(y) - len(sizes)
        return -np.log10(stats.f.sf(between / df[0] / ((y.var() * len(y) - between) / df[1]), *df))
    table = np.zeros((len(sizes), y.max() + 1))
    np.add.at(table, (branch, y), 1)
    if criterion == "logworth":
        expected = np.outer(sizes, table.sum(axis=0)) / len(y)
        statistic = ((table - expected) ** 2 / expected).sum()
        return -np.log10(stats.chi2.sf(statistic, (len(table) - 1) * (table.shape[1] - 1)))

    def cost(counts):
        shares = counts[counts > 0] / counts.sum()
        by_name = {"gini": 1 - shares @ shares, "misclassification": 1 - shares.max()}
        return counts.sum() * by_name.get(criterion, -shares @ np.log2(shares))

    return cost(table.sum(axis=0)) - sum(map(cost, table))


def test_the_textbook_table():
    table = {"x": [0] * 100 + [1] * 100, "y": [0] * 95 + [1] * 5 + [0] * 55 + [1] * 45}
    split = DecisionTreeClassifier(criterion="logworth").fit(table, "y").tree_.splits[0]
    assert (round(split["gain"], 2), round(split["worth"], 2)) == (42.67, 10.19)


def test_logworths_agree_with_mpmath():
    for statistic, df in itertools.product(np.logspace(-3, 9, 25), [1, 2, 3, 12, 297]):
        with mpmath.workdps(40):
            expected = -mpmath.log10(mpmath.gammainc(df / 2, statistic / 2, regularized=True))
        found = chi_square_logworth(statistic, float(df))
        assert found == pytest.approx(float(expected), rel=1e-11, abs=1e-12)
    for share, between, within in itertools.product(
        [1e-6, 1e-3, 0.2, 0.9, 1 - 1e-9], [1, 2, 7], [1, 30, 2500, 1e6, 1e9]
    ):
        with mpmath.workdps(40):
            # The beta integral, with u = (1 - share) exp(-t / a).
            a, b, x = mpmath.mpf(within) / 2, mpmath.mpf(between) / 2, 1 - mpmath.mpf(share)
            tail = mpmath.quad(
                lambda t, a=a, b=b, x=x: mpmath.exp(-t) * (1 - x * mpmath.exp(-t / a)) ** (b - 1),
                [0, 1e-4, 1, mpmath.inf],
            )
            expected = -mpmath.log10(x**a * tail / a / mpmath.beta(a, b))
        found = f_logworth(share, float(between), float(within))
        assert found == pytest.approx(float(expected), rel=1e-8, abs=1e-9)


@pytest.mark.parametrize("nominal", [False, True])
@pytest.mark.parametrize(
    ("criterion", "n_classes"),
    [
        *itertools.product(["gini", "entropy", "misclassification", "logworth"], [2, 3]),
        ("squared_error", 0),
        ("logworth", 0),
    ],
)
def test_the_split_is_the_best_of_all(criterion, n_classes, nominal):
    for seed, most, leaf in [(0, 2, 1), (1, 3, 1), (2, 4, 1), (3, 4, 25)]:
        rng = np.random.default_rng(seed)
        level = rng.integers(0, 5 if nominal else 8, 160)
        signal = rng.normal(size=8)[level] + rng.normal(size=160)
        y = pd.qcut(signal, n_classes, labels=False) if n_classes else signal
        x = column(level, nominal).mask(rng.random(160) < seed / 15)
        n_levels, best = x.nunique(dropna=False), 0
        for b in range(2, most + 1):
            kass = math.log10(stirling(n_levels, b) if nominal else math.comb(n_levels - 1, b - 1))
            for branch in divisions(x, b):
                if np.bincount(branch).min() >= leaf:
                    best = max(best, score(criterion, y, branch) - kass * (criterion == "logworth"))
        options = {"max_branches": most, "max_depth": 1, "min_samples_leaf": leaf}
        model = estimator(n_classes, criterion=criterion, min_logworth=0, **options)
        model.fit(x.to_frame("x"), y)
        split = model.tree_.splits[0]
        assert split["worth" if criterion == "logworth" else "gain"] == pytest.approx(best)
        if criterion != "logworth":
            assert score(criterion, y, model.apply(x.to_frame("x")) - 1) == pytest.approx(best)


@pytest.mark.parametrize("n_classes", [0, 2, 4])
@pytest.mark.parametrize("nominal", [False, True])
def test_merging_and_moving_come_close_to_the_best(n_classes, nominal):
    ratios = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        level = rng.integers(0, 9 if nominal else 40, 2000)
        signal = rng.normal(size=40)[level] + rng.normal(size=2000)
        y = pd.qcut(signal, n_classes, labels=False) if n_classes else signal
        frame = pd.DataFrame({"x": column(level, nominal), "y": y})
        found, best = (
            estimator(n_classes, max_branches=4, max_depth=1, exhaustive_limit=limit)
            .fit(frame, "y")
            .tree_.splits["gain"][0]
            for limit in (0, 10**6)
        )
        ratios.append(found / best)
    assert max(ratios) == pytest.approx(1) and np.mean(ratios) > 0.95


def test_a_numeric_staircase_is_found_to_the_value():
    x = np.random.default_rng(0).permutation(4000) / 10
    frame = pd.DataFrame({"x": x, "y": np.digitize(x, [50, 123.4, 333]) % 2})
    tree = DecisionTreeClassifier(criterion="logworth", max_branches=6).fit(frame, "y").tree_
    assert tree.thresholds_of(tree.splits[0]).tolist() == [49.95, 123.35, 332.95]


def test_missing_values_can_be_a_branch():
    frame = pd.DataFrame({"x": [1.0, 2.0, np.nan] * 20, "y": list("abc") * 20})
    model = DecisionTreeClassifier(max_branches=3).fit(frame, "y")
    assert model.nodes()["condition"].tolist()[1:] == ["x < 1.5", "x >= 1.5", "x is missing"]


def test_kass_adjustment_removes_the_preference_for_many_values():
    chosen = {True: [], False: []}
    for seed in range(150):
        rng = np.random.default_rng(seed)
        table = {"few": rng.integers(0, 2, 300), "many": rng.random(300)}
        for kass, found in chosen.items():
            model = DecisionTreeClassifier(criterion="logworth", max_depth=1, kass_adjustment=kass)
            found.append(model.fit(table, rng.integers(0, 2, 300)).tree_.split_feature[0])
    assert chosen[False].count(1) > 5 * chosen[False].count(0)
    assert chosen[True].count(1) <= chosen[True].count(0) < 0.3 * 150


def test_depth_adjustment_counts_the_ancestors_branches():
    frame, options = awkward_table(1, 3000), {"criterion": "logworth", "max_branches": 3}
    options["max_depth"] = 10
    free = DecisionTreeClassifier(depth_adjustment=False, **options).fit(frame, "y").tree_
    paths = np.ones(free.n_nodes)
    for node in range(1, free.n_nodes):
        paths[node] = paths[free.parent[node]] * len(free.children(free.parent[node]))
    worth = np.append(free.splits["worth"], 0)[free.split_start[:-1]] - np.log10(paths)
    weak = (worth < 0.7) | free.is_leaf
    tree = DecisionTreeClassifier(**options).fit(frame, "y").tree_
    kept = free.nodes_left_by(weak)
    assert 1 < tree.n_nodes < free.n_nodes and tree.rows.tolist() == free.rows[kept].tolist()
    found = tree.splits["worth"][tree.split_start[:-1][~tree.is_leaf]]
    assert found == pytest.approx(worth[kept[~weak[kept]]])


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("missing", ["learn", "majority"])
def test_two_way_logworth_is_exact_on_a_large_table(n_classes, missing):
    frame = awkward_table(4, n_classes=n_classes).drop(columns="twin")
    options = {"criterion": "logworth", "max_depth": 3, "min_samples_leaf": 15, "missing": missing}
    small = estimator(n_classes, **options, **UNADJUSTED).fit(frame, "y")
    with engine_path("levels", n_bins=8):
        large = estimator(n_classes, **options, **UNADJUSTED).fit(frame, "y")
    assert large.to_text() == small.to_text()


def test_gain_ratio_prefers_few_branches_but_not_a_tiny_gain():
    y = np.arange(120) % 2
    frame = pd.DataFrame(
        {
            "many": column(np.arange(120) % 8 // 2 * 2 + y, nominal=True),
            "weak": (np.arange(120) < 60) ^ (np.arange(120) == 0),
            "y": y,
        }
    )
    tree = DecisionTreeClassifier(criterion="gain_ratio", max_branches=8).fit(frame, "y").tree_
    assert tree.splits[["feature", "n_branches", "worth"]].tolist() == [(0, 2, pytest.approx(1))]


@pytest.mark.parametrize(
    ("n_classes", "options"),
    [
        (2, {"criterion": "logworth", "min_logworth": 0}),
        (2, {"criterion": "logworth", "max_branches": 4, **UNADJUSTED}),
        (3, {"criterion": "gain_ratio", "max_branches": 3, "missing": "fractional"}),
        (3, {"criterion": "gini", "max_branches": 5, "missing": "stop", "max_features": 2}),
        (0, {"criterion": "logworth", "max_branches": 3, "missing": "majority", "max_bins": 9}),
        (0, {"max_branches": 4, "max_leaf_nodes": 20}),
    ],
)
def test_every_path_grows_the_same_tree(n_classes, options):
    frame, models = awkward_table(1, n_classes=n_classes), []
    for path in PATHS:
        with engine_path(path, n_bins=16):
            models.append(estimator(n_classes, max_depth=4, **options).fit(frame, "y"))
        assert_same_tree(models[0], models[-1])
    tree = models[0].tree_
    assert tree.n_nodes > 3
    if options.get("missing") != "fractional":
        ends = np.bincount(models[0].apply(frame), minlength=tree.n_nodes)
        assert ends[tree.is_leaf].tolist() == tree.rows[tree.is_leaf].tolist()


def test_a_multiway_tree_is_saved_whole(tmp_path):
    frame = awkward_table(2, n_classes=3)
    model = DecisionTreeClassifier(max_branches=4, max_depth=3).fit(frame, "y")
    model.save(tmp_path / "tree.dtree")
    loaded = dtree.load(tmp_path / "tree.dtree")
    assert_same_tree(model, loaded)
    assert loaded.to_text() == model.to_text() and model.tree_.splits["n_branches"].max() == 4
    assert loaded.feature_importances_.sum() == pytest.approx(1)


def test_surrogates_need_two_branches():
    with pytest.raises(ValueError, match="max_branches=2"):
        DecisionTreeClassifier(max_branches=3, missing="surrogate").fit(awkward_table(0), "y")


def test_a_cluster_grows_the_same_tree(client, tmp_path):
    frame = awkward_table(1, 101_000)
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=30_000)
    for max_branches in (2, 4):
        options = {"criterion": "logworth", "max_branches": max_branches, "max_depth": 3}
        found = DecisionTreeClassifier(**options).fit(tmp_path / "rows.parquet", "y")
        assert_same_tree(found, DecisionTreeClassifier(**options).fit(frame, "y"))
