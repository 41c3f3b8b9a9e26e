import datetime
from contextlib import nullcontext

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from helpers import PATHS, assert_same_tree, awkward_table, engine_path

import dtree
from dtree.datasets import make_loans
from dtree.report.conditions import branch_levels
from dtree.tree.checking import check_tree

MISSING = ["learn", "surrogate", "fractional", "majority", "stop", "impute", "drop"]


def fit(rows, n_classes=2, **parameters):
    kind = dtree.DecisionTreeClassifier if n_classes else dtree.DecisionTreeRegressor
    return kind(**{"max_depth": 3} | parameters).fit(rows, "y")


def conditions(editor):
    return editor.model.nodes()["condition"].tolist()


def assert_counts_are_the_rows(model, rows, weights=None):
    """Each node holds the rows that `apply` sends to it or below it."""
    tree = model.tree_
    check_tree(tree)
    assert np.isfinite(model.predict(rows)).all()
    if model.missing == "fractional":
        inner = ~tree.is_leaf & (tree.sum_of_children(tree.weight) > 0)
        assert (tree.sum_of_children(tree.weight) <= tree.weight * (1 + 1e-9))[inner].all()
        scores = model.predict_proba(rows) if hasattr(model, "classes_") else model.predict(rows)
        expected = np.eye(len(model.classes_))[rows["y"]] if scores.ndim == 2 else rows["y"]
        if not (tree.splits["missing"][tree.split_start[:-1][~tree.is_leaf]] == -1).any():
            # Leaves' means weighted as the rows are shared out must add up to the rows' own.
            np.testing.assert_allclose(
                np.average(scores, 0, weights), np.average(expected, 0, weights), atol=1e-9
            )
        return
    weights = np.ones(len(rows)) if weights is None else weights
    weights = weights * (rows.notna().all(axis=1) if model.missing == "drop" else 1)
    ends, y, weights = model.apply(rows), rows["y"].to_numpy(), np.asarray(weights)
    for node in range(tree.n_nodes):
        own = (ends >= node) & (ends < node + tree.size[node]) & (weights > 0)
        assert tree.rows[node] == own.sum()
        if hasattr(model, "classes_"):
            expected = np.bincount(y[own], weights[own], len(model.classes_))
            np.testing.assert_allclose(tree.value[node], expected)
        elif own.any():
            np.testing.assert_allclose(tree.value[node], np.average(y[own], weights=weights[own]))


def random_step(editor, rows, rng):
    nodes = editor.model.nodes()
    node, number = int(rng.integers(len(nodes))), str(rng.choice(["smooth", "tails", "steps"]))
    if rng.random() < 0.7 and not nodes["is_leaf"].all():
        node = int(rng.choice(nodes["id"][~nodes["is_leaf"]]))
    own = nodes["feature"][node]
    value = (
        rows[own if own in rows and own != "colour" else number].dropna().sample(random_state=rng)
    )
    steps = [
        lambda: editor.split(node, str(rng.choice(rows.columns[:-1]))),
        lambda: editor.split(node, number, rng.choice(rows[number].dropna().unique(), 2, False)),
        lambda: editor.split(node, "colour", groups=[["a", "e"], "c"]),
        lambda: editor.move_cut(node, value.item(), index=0),
        lambda: editor.add_cut(node, value.item()),
        lambda: editor.remove_cut(node, index=0),
        lambda: editor.send_missing(
            node, ["own", "stop", "best", "majority", 0, 1][rng.integers(6)]
        ),
        lambda: editor.grow(node, max_depth=2),
    ]
    before = editor.model
    try:
        steps[rng.integers(len(steps))]()
    except ValueError as error:
        refusals = "is a leaf|no split of|cut-off|only parts off"
        assert pd.Series([str(error)]).str.contains(refusals).item()
        assert_same_tree(editor.model, before)


@pytest.mark.parametrize("n_classes", [0, 3])
@pytest.mark.parametrize("missing", MISSING)
def test_after_any_steps_the_counts_are_those_of_predict(missing, n_classes, tmp_path):
    rng, rows = np.random.default_rng(MISSING.index(missing)), awkward_table(1, 900, n_classes)
    weights = rng.integers(0, 4, len(rows)) / 3 if missing in ("learn", "fractional") else None
    editor = fit(rows[:300], n_classes, missing=missing).edit(rows, "y", weights)
    start = editor.model
    for _ in range(25):
        random_step(editor, rows, rng)
        assert_counts_are_the_rows(editor.model, rows, weights)
    assert len(editor.history) > 10
    editor.model.save(tmp_path / "edited")
    assert_same_tree(dtree.load(tmp_path / "edited"), end := editor.model)
    for _ in (steps := editor.history):
        editor.undo()
    assert_same_tree(editor.model, start)
    for _ in steps:
        editor.redo()
    assert_same_tree(editor.model, end)


@pytest.mark.parametrize("missing", ["learn", "surrogate", "fractional"])
def test_steps_do_not_depend_on_where_the_rows_lie(missing, client):
    rows, models = awkward_table(2, 900), []
    model = fit(rows, missing=missing)
    for given in (rows, dd.from_pandas(rows, npartitions=5)):
        editor, rng = model.edit(given, "y"), np.random.default_rng(0)
        for _ in range(6):
            random_step(editor, rows, rng)
        models.append(editor.model)
    assert_same_tree(*models)


@pytest.mark.parametrize("n_classes", [0, 3])
@pytest.mark.parametrize("missing", [m for m in MISSING if m != "impute"])
def test_the_training_rows_change_nothing_and_regrow_the_same_tree(missing, n_classes):
    rows = awkward_table(3, 700, n_classes)
    model = fit(rows, n_classes, missing=missing, min_impurity_decrease=0.002, max_depth=4)
    editor = model.edit(rows, "y")
    assert_same_tree(editor.model, model)
    editor.collapse(1).grow(1)
    pd.testing.assert_frame_equal(editor.model.nodes(), model.nodes())


@pytest.mark.parametrize("missing", ["learn", "surrogate", "fractional", "majority", "stop"])
@pytest.mark.parametrize(
    "parameters", [{"priors": [0.2, 0.3, 0.5]}, {"criterion": "entropy"}, None]
)
def test_a_split_by_hand_equals_the_same_split_found_by_search(missing, parameters):
    n_classes = 3 * bool(parameters)
    rows = awkward_table(4, 240, n_classes)[["tails", "steps", "twin", "colour", "y"]]
    rows["twin"] = rows["tails"].clip(-2, 2).fillna(0) + rows["twin"]
    editor = fit(rows, n_classes, missing=missing, **parameters or {}).edit(rows, "y")
    found = editor.split(0, "tails").model.tree_
    by_hand = editor.split(0, "tails", found.thresholds_of(found.splits[0])).model.tree_
    for name in ("rows", "value", "impurity"):
        np.testing.assert_allclose(getattr(by_hand, name), getattr(found, name))
    for name in found.splits.dtype.names:
        np.testing.assert_allclose(by_hand.splits[name], found.splits[name], err_msg=name)


def gini_gains(x, y, cuts):
    def impurity(own):
        return len(own) - (np.bincount(own) ** 2).sum() / len(own)

    return np.array([impurity(y) - impurity(y[x < t]) - impurity(y[x >= t]) for t in cuts])


@pytest.mark.parametrize("path", PATHS)
def test_search_in_a_node_equals_brute_force(path):
    rows = awkward_table(5, 800, nulls=False).drop(columns="colour")
    model = fit(rows, max_depth=1)
    own = rows[model.apply(rows) == 2]
    best = {}
    for name in rows.columns[:-1]:
        best[name] = gini_gains(own[name], own["y"], np.unique(own[name])[1:]).max()
    with engine_path(path, n_bins=16):
        editor = model.edit(rows, "y")
        candidates = editor.candidates(2)
        assert set(candidates["feature"]) == set(best)
        assert candidates["worth"].is_monotonic_decreasing
        assert candidates["worth"][0] == pytest.approx(max(best.values()))
        for name, gain in best.items():
            primary = editor.split(2, name).model.summary(2).iloc[0]
            assert (primary["feature"], primary["worth"]) == (name, pytest.approx(gain))
            curve = editor.worth(2, name)
            expected = gini_gains(own[name].astype(float), own["y"], curve["cut"])
            np.testing.assert_allclose(curve["worth"], expected, atol=1e-9)
            assert curve["rows_below"].tolist() == [(own[name] < t).sum() for t in curve["cut"]]
            assert_counts_are_the_rows(editor.move_cut(2, 0.123).model, rows)


@pytest.fixture(scope="module")
def loans():
    return make_loans(4000).rename_columns({"status": "y"})


@pytest.fixture
def editor(loans):
    return fit(loans).edit(loans, "y").collapse(0)


def test_cut_offs_move_come_and_go_and_keep_the_splits_below(editor):
    editor.split(0, "credit_score", 620).split(1, "first_loan")
    assert conditions(editor.move_cut(0, 650.5)) == [
        "all rows",
        "credit_score < 650.5",
        "first_loan = False or missing",
        "first_loan = True",
        "credit_score >= 650.5 or missing",
    ]
    assert conditions(editor.add_cut(0, 600))[1::3] == [
        "credit_score < 600",
        "600 <= credit_score < 650.5",
        "credit_score >= 650.5 or missing",
    ]
    assert editor.remove_cut(0, index=1).model.get_n_leaves() == 3
    assert editor.remove_cut(0).model.get_n_leaves() == 1


def test_each_kind_of_column_can_be_split_by_hand(editor):
    def branches(*given, **options):
        return [
            text.removesuffix(" or missing")
            for text in conditions(editor.split(0, *given, **options))[1:]
        ]

    dates = ["2020-07-01", datetime.date(2019, 10, 1)]
    assert branches("issued", dates)[1] == "2019-10-01 <= issued < 2020-07-01"
    assert branches("grade", "C") == ["grade in {A, B}", "grade in {C, D, E}"]
    assert branches("grade", groups=["E", ["C", "D"]])[1:] == ["grade in {C, D}", "grade = E"]
    assert branches("housing", groups=["rent"]) == ["housing = rent", "housing in {mortgage, own}"]
    assert branches("first_loan", groups=[True]) == ["first_loan = False", "first_loan = True"]
    assert branches("income", [], missing="own") == ["income is not missing", "income is missing"]
    for name in ("issued", "grade", "credit_score", "first_loan"):
        curve = editor.worth(0, name)
        best = curve.iloc[curve["worth"].argmax()]
        assert editor.split(0, name, best["cut"]).model.tree_.rows[1] == best["rows_below"]


def test_times_and_large_integers_are_cut_exactly():
    ticks = np.arange(4)
    rows = pd.DataFrame(
        {
            "at": pd.to_datetime(ticks + 10**18, utc=True),
            "took": pd.to_timedelta(ticks, "s"),
            "clock": [datetime.time(hour) for hour in ticks],
            "id": ticks + 2**60,
            "hash": ticks.astype(np.uint64) + np.uint64(2**63 + 5),
            "y": [0, 0, 1, 1],
        }
    )
    editor = fit(rows).edit(rows, "y")
    for name in rows.columns[:-1]:
        assert editor.split(0, name, rows[name][3]).model.apply(rows).tolist() == [1, 1, 1, 2]
        cut = editor.worth(0, name)["cut"][0]
        assert editor.split(0, name, cut).model.apply(rows).tolist() == [1, 2, 2, 2]


def test_missing_values_go_where_they_are_sent(editor, loans):
    editor.split(0, "years_employed", 3)
    absent = np.asarray(loans["years_employed"].is_null())
    for to, node, n_leaves in [(0, 1, 2), ("own", 3, 3), ("stop", 0, 2), (1, 2, 2)]:
        model = editor.send_missing(0, to).model
        assert set(model.apply(loans)[absent]) == {node}
        assert model.get_n_leaves() == n_leaves


def test_growth_can_be_limited(editor):
    nodes = editor.grow(features=["income", "grade"], max_leaf_nodes=5).model.nodes()
    assert set(nodes["feature"].dropna()) == {"income", "grade"}
    assert nodes["is_leaf"].sum() == 5
    with pytest.raises(ValueError, match="max_depth=3 leaves no room"):
        editor.grow(int(nodes["depth"].argmax()))


def test_new_rows_refresh_the_counts_and_keep_the_routes(tmp_path):
    def days(rows, unit):
        return pd.to_datetime(rows["steps"] * 3 + rows["y"] * 20, unit="D").astype(unit)

    old, new = awkward_table(6, 500), awkward_table(7, 700)
    old["day"], new["day"] = days(old, "M8[s]").dt.date, days(new, "M8[ns]") + pd.Timedelta("7h")
    old["size"] = pd.Categorical.from_codes(np.arange(500) % 3 + old["y"], list("smlx"), True)
    new["size"] = np.random.default_rng(0).choice(list("sml?"), 700)
    new["colour"] = new["colour"].replace({"a": "aa", "c": "0"})
    new["steps"], new["smooth"] = new["steps"] + 0.5, new["smooth"].round().astype(int)
    new["mostly_zero"] = None
    model = fit(old, max_depth=7, missing="surrogate")
    assert len(model._predictor.used) == model.n_features_in_
    model.save(tmp_path / "saved")
    refreshed = dtree.load(tmp_path / "saved").edit(new, "y").model
    assert_counts_are_the_rows(refreshed, new)
    for rows in (old, new):
        np.testing.assert_array_equal(refreshed.apply(rows), model.apply(rows))


def test_an_edited_model_forgets_the_cross_validation_of_the_old_tree():
    rows = awkward_table(8)
    model = fit(rows, cv=3)
    edited = model.edit(rows, "y").collapse(1).model
    assert edited.cp_table()["xerror"].isna().all()
    assert model.cp_table()["xerror"].notna().all()


def test_worth_is_plotted_against_the_cut_off(editor):
    from matplotlib.figure import Figure

    for name, cut in [("debt_to_income", 0.36), ("issued", "2020-01-01"), ("grade", "C")]:
        ax = editor.split(0, name, cut).plot_worth(0, name, Figure().subplots())
        np.testing.assert_array_equal(ax.lines[0].get_ydata(), editor.worth(0, name)["worth"])
        assert len(ax.lines) == 2
        ax.figure.draw_without_rendering()


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda e: e.split(9), "no node 9"),
        (lambda e: e.split(0, "incom"), "Did you mean 'income'"),
        (lambda e: e.split(0, "income", "high"), "cannot be a cut-off"),
        (lambda e: e.split(0, "income", np.nan), "cannot be a cut-off"),
        (lambda e: e.split(0, "issued", 2020), "cannot be a cut-off"),
        (lambda e: e.split(0, "term_months", [40.2, 40.7]), "part the same values"),
        (lambda e: e.split(0, "region", 3), "has no order"),
        (lambda e: e.split(0, "region", groups=["Mars"]), "not a level of 'region'"),
        (lambda e: e.split(0, "region", groups=["East", "East"]), "in two groups"),
        (lambda e: e.split(0, "grade", groups=[["A", "C"]]), "run of neighbours"),
        (lambda e: e.split(0, "income", groups=[1]), "no levels"),
        (lambda e: e.split(0, "income", []), "needs two branches"),
        (lambda e: e.move_cut(0, 1), "is a leaf"),
        (lambda e: e.split(0, "income", [1, 2]).move_cut(0, 5), "Say which"),
        (lambda e: e.split(0, "income", [1, 2]).move_cut(0, 5, index=0), "past its neighbour"),
        (lambda e: e.split(0, "income", 1, missing=2), "a branch from 0 to 1"),
        (lambda e: e.split(0, "income", 1, missing="fractional"), "Only a model with"),
        (lambda e: e.grow(min_samples_leaf=0), "min_samples_leaf"),
        (lambda e: e.undo().undo(), "no step to undo"),
    ],
)
def test_bad_steps_name_their_cause(editor, step, message):
    with pytest.raises(ValueError, match=message):
        step(editor)


def test_rows_that_do_not_match_the_model_are_refused():
    rows = awkward_table(9)
    model = fit(rows)
    for changed, message in [
        (rows.assign(y=rows["y"] * 2), "has the new class 2"),
        (rows.assign(y=0), "no row of the class 1"),
        (rows.assign(steps="a"), "'steps' holds integers in the model but text"),
        (rows.drop(columns="tails"), "'tails' is not in"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.edit(changed, "y")


FAMILY = {
    "logworth": (dtree.DecisionTreeClassifier, {"criterion": "logworth", "max_branches": 3}),
    "F test": (dtree.DecisionTreeRegressor, {"criterion": "logworth"}),
    "gain ratio": (dtree.DecisionTreeClassifier, {"criterion": "gain_ratio", "missing": "stop"}),
    "C4.5": (dtree.C45Classifier, {}),
    "ID3": (
        dtree.ID3Classifier,
        {"features": ["colour", "steps"], "categorical_features": ["steps"]},
    ),
}


@pytest.mark.parametrize("name", FAMILY)
def test_every_kind_of_tree_is_edited_by_its_own_worth(name):
    kind, parameters = FAMILY[name]
    rows = awkward_table(10, 800, 0 if name == "F test" else 3)
    if parameters.get("criterion") == "logworth":
        parameters = parameters | {"kass_adjustment": False}
    model = kind(**parameters, max_depth=3).fit(rows, "y")
    editor = model.edit(rows, "y")
    np.testing.assert_array_equal(editor.model.apply(rows), model.apply(rows))
    np.testing.assert_allclose(editor.model.tree_.value, model.tree_.value, rtol=1e-9)
    assert editor.candidates(0)["worth"][0] == pytest.approx(model.summary(0)["worth"][0])
    if name != "C4.5":  # It prunes what it grows.
        pd.testing.assert_frame_equal(editor.grow(1).model.nodes(), model.nodes())
        np.testing.assert_allclose(editor.model.tree_.splits["worth"], model.tree_.splits["worth"])
    found = editor.split(0, "colour").model.tree_
    split = found.splits[0]
    groups = [levels for levels in branch_levels(found, split) if levels]
    missing = int(split["missing"]) if 0 <= split["missing"] < len(groups) else None
    missing = "own" if len(groups) < split["n_branches"] else missing
    by_hand = editor.split(0, "colour", groups=groups, missing=missing).model
    assert by_hand.tree_.splits[0]["worth"] == pytest.approx(split["worth"])
    assert by_hand.tree_.splits[0]["gain"] == pytest.approx(split["gain"])
    assert_counts_are_the_rows(by_hand, rows)


def test_dtree_picks_a_rule_with_more_branches():
    rows = pd.DataFrame({"x": np.arange(90), "y": np.arange(90) // 30 % 2})
    editor = fit(rows).edit(rows, "y")
    assert editor.candidates(0, branches=3)["branches"].tolist() == [3]
    assert conditions(editor.split(0, "x", branches=3))[2] == "29.5 <= x < 59.5"


@pytest.mark.parametrize("path", [None, "levels"])
def test_nodes_of_a_tree_by_absolute_error_keep_their_medians(path):
    rows = awkward_table(11, 500, 0)
    model = fit(rows, 0, criterion="absolute_error")
    with engine_path(path) if path else nullcontext():
        editor = model.edit(rows, "y").split(0, "steps", [0, 5]).split(1, "smooth")
        edited = editor.grow(4, max_depth=2).model
    tree, ends = edited.tree_, edited.apply(rows)
    assert tree.n_nodes > 7
    for node in range(tree.n_nodes):
        own = rows["y"][(ends >= node) & (ends < node + tree.size[node])]
        assert (tree.rows[node], tree.value[node, 0]) == (len(own), pytest.approx(own.median()))


def test_growing_on_some_features_equals_a_fit_on_them():
    rows, features = awkward_table(12, 3000), ["tails", "colour", "twin"]
    editor = fit(rows, max_depth=None).edit(rows, "y").grow(features=features)
    expected = fit(rows, max_depth=None, features=features)
    pd.testing.assert_frame_equal(editor.model.nodes(), expected.nodes())


def test_a_feature_with_one_value_has_no_cut_offs(editor):
    editor.split(0, "term_months", 48).split(1, "amount", -1)
    assert editor.worth(1, "term_months").empty and editor.worth(2, "amount").empty
    assert editor.candidates(2).empty


@pytest.mark.parametrize("kind", [dtree.DecisionTreeClassifier, dtree.C45Classifier])
def test_classes_are_balanced_afresh_on_the_new_rows(kind):
    rows = pd.DataFrame({"x": np.arange(40), "y": np.arange(40) >= 30})
    edited = kind(class_weight="balanced").fit(rows, "y").edit(rows[25:], "y").model
    np.testing.assert_allclose(edited.class_weights_, [1.5, 0.75])
    np.testing.assert_allclose(edited.tree_.value[0], [7.5, 7.5])
