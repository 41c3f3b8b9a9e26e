"""What the editor's page needs of it: validation rows, bins, ids, locks, labels and scripts."""

import datetime
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_tree, awkward_table, engine_path

import dtree

KINDS = {0: dtree.DecisionTreeRegressor, 2: dtree.DecisionTreeClassifier}
KINDS[3] = KINDS[2]


def opened(n_classes=2, seed=0, **parameters):
    rows, rng = awkward_table(seed, 1500, n_classes), np.random.default_rng(seed)
    rows["held"], rows["w"] = rng.random(len(rows)) < 0.3, rng.exponential(size=len(rows))
    model = KINDS[n_classes](max_depth=3, validation="held", **parameters).fit(rows, "y", "w")
    return model.edit(rows, "y"), rows


def rate(rows, positive):
    target = rows["y"] if positive is None else rows["y"] == positive
    return np.average(target, weights=rows["w"]) if len(rows) else np.nan


@pytest.mark.parametrize("missing", ["learn", "surrogate", "stop"])
@pytest.mark.parametrize("n_classes", KINDS)
def test_rates_and_scores_are_those_of_the_rows(n_classes, missing):
    editor, rows = opened(n_classes, missing=missing)
    start, positive = editor.scores(), 1 if n_classes else None
    editor.split(0, "tails", [-1, 1]).grow(2, max_depth=2)
    model, nodes = editor.model, editor.nodes(pos_label=positive)
    ends, name = model.apply(rows), "rate" if n_classes else "mean"
    for prefix, held in (("", False), ("validation_", True)):
        side = rows["held"] == held
        for node, size in enumerate(model.tree_.size):
            own = rows[side & (ends >= node) & (ends < node + size)]
            assert nodes[f"{prefix}rows"][node] == len(own)
            np.testing.assert_allclose(nodes[prefix + name][node], rate(own, positive), 1e-5, 1e-5)
        scores = editor.scores(pos_label=positive)["validation" if held else "train"]
        own = rows[side]
        if n_classes:
            from sklearn.metrics import roc_auc_score

            auc = roc_auc_score(
                own["y"] == 1, model.predict_proba(own)[:, 1], sample_weight=own["w"]
            )
            wrong = np.average(model.predict(own) != own["y"], weights=own["w"])
            np.testing.assert_allclose(scores[["auc", "misclassification"]], [auc, wrong], 1e-5)
        else:
            error = np.average((model.predict(own) - own["y"]) ** 2, weights=own["w"])
            np.testing.assert_allclose(scores["rmse"], error**0.5, 1e-5)
    np.testing.assert_array_equal(editor.scores()["start_validation"], start["validation"])
    expected = model.subtrees(measure="squared_error")
    np.testing.assert_allclose(editor.subtrees(), expected, 1e-5)
    assert_same_tree(
        editor.prune_to(4).model, model.prune(n_leaves=4, rule="largest", measure="squared_error")
    )


@pytest.mark.parametrize("path", [None, "spilled levels"])
def test_bins_and_previews_count_the_nodes_rows(path):
    with engine_path(path) if path else nullcontext():
        editor, rows = opened(class_weight={0: 1, 1: 5})
        editor.split(0, "steps", 0)
        rows = rows[rows["steps"] >= 0]
        for feature in ("smooth", "tails", "steps", "mostly_zero", "colour"):
            table, column = editor.bins(2, feature, pos_label=1), rows[feature]
            assert 5 < len(table) < 30
            if "level" in table:
                places = column.map({level: i for i, level in enumerate(table["level"][:-1])})
            else:
                places = np.searchsorted(table["low"][1:-1].astype(float), column, "right")
            places = np.where(column.isna(), len(table) - 1, places)
            for prefix, held in (("", False), ("validation_", True)):
                groups = [rows[(places == i) & (rows["held"] == held)] for i in table.index]
                assert table[f"{prefix}rows"].tolist() == list(map(len, groups))
                rates = [rate(group, 1) for group in groups]
                np.testing.assert_allclose(table[f"{prefix}rate"], rates, 1e-5, 1e-9)
        preview = editor.preview(2, "tails", [0, 2], missing="own")
        assert len(editor.history) == 1
        made = editor.split(2, "tails", [0, 2], missing="own").nodes()[3:]
    pd.testing.assert_frame_equal(preview, made[preview.columns].reset_index(drop=True))


def test_ids_and_labels_survive_edits_elsewhere(tmp_path):
    editor, _ = opened()
    editor.split(0, "steps", 0).split(2, "smooth", 0).label_leaf(4, name="<b>", action="call")
    leaf = editor.ids[4]
    editor.grow(1, max_depth=2).move_cut(0, 3).add_cut(0, 10)
    editor.split(0, "steps", [-15, 3, 10], keep_below=True)
    node = editor.node_with(leaf)
    assert node > 4 and len(set(editor.ids)) == len(editor.ids)
    assert editor.nodes()["condition"][editor.model.tree_.parent[node]].startswith(
        "3 <= steps < 10"
    )
    editor.model.save(tmp_path / "m")
    assert dtree.load(tmp_path / "m").leaf_labels_ == {node: {"name": "<b>", "action": "call"}}
    assert editor.split(node).model.leaf_labels_ == {}
    with pytest.raises(ValueError, match="no node with the id"):
        editor.collapse(0).node_with(leaf)


def test_growing_and_pruning_go_around_a_locked_split():
    editor, _ = opened()
    editor.split(0, "steps", 15).split(2, "twin", 1.5).lock(2)
    locked = editor.ids[2]
    for step in (
        lambda: editor.collapse(0),
        lambda: editor.move_cut(2, 1),
        lambda: editor.split(0),
    ):
        with pytest.raises(ValueError, match="node 2 is locked"):
            step()
    assert editor.grow(0, max_depth=4).model.get_depth() == 4
    assert editor.subtrees()["n_leaves"][0] == 3
    assert editor.prune_to(5).model.get_n_leaves() == 5
    editor.prune_weakest().prune_weakest()
    with pytest.raises(ValueError, match="no unlocked split"):
        editor.prune_weakest()
    assert editor.nodes()["condition"][editor.node_with(locked) + 1].startswith("twin < 1.5")
    assert editor.unlock(2).collapse(0).model.get_n_leaves() == 1


@pytest.mark.parametrize("n_classes", [0, 3])
def test_the_best_next_splits_are_those_of_best_first_growth(n_classes):
    rows = awkward_table(1, 800, n_classes)
    model = KINDS[n_classes](max_depth=10, max_leaf_nodes=7).fit(rows, "y")
    editor = model.edit(rows, "y").collapse(0)
    for _ in range(6):
        editor.split_best()
    assert editor.model.nodes()["condition"].tolist() == model.nodes()["condition"].tolist()


@pytest.mark.parametrize("kind", [dtree.DecisionTreeClassifier, dtree.C45Classifier])
def test_a_script_replays_the_steps_from_a_bare_root(kind):
    rows = awkward_table(2, 900).rename(columns={"colour": "it's\n"})
    rows["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(900), "D")
    editor = kind(max_depth=9).edit(rows, "y", validation=0.25)
    assert len(editor.nodes()) == 1 and 150 < editor.nodes()["validation_rows"][0] < 300
    assert editor.candidates(logworth=True)["worth"].is_monotonic_decreasing
    editor.split(0, "day", datetime.date(2021, 1, 1)).split(2, "tails", [np.float32(0.1), np.inf])
    editor.split(1, "it's\n", groups=[["a"], ("b", "c")], others="missing", missing="own")
    editor.label_leaf(2, name='"; x').lock(1).split_best().split_best().collapse(3).undo()
    editor.grow(4, max_depth=None, features=["steps"]).prune_weakest().prune_to(9)
    exec(editor.script(), scope := {})
    again = scope["replay"](kind(max_depth=9).edit(rows, "y", validation=0.25))
    assert_same_tree(again.model, editor.model)
    assert again.model.leaf_labels_ == editor.model.leaf_labels_


@pytest.mark.filterwarnings("ignore:Set aside")
@pytest.mark.parametrize("missing", ["learn", "surrogate", "fractional"])
@pytest.mark.parametrize("most_codes", [65_535, 50])
def test_many_levels_are_counted_exactly_and_cannot_fit_noise(most_codes, missing, monkeypatch):
    monkeypatch.setattr("dtree.data.schema.MAX_ORDERED_LEVELS", most_codes)
    rng, n = np.random.default_rng(0), 4000
    shop, x = rng.integers(100, size=n), rng.normal(size=n)
    rows = pd.DataFrame({"shop": shop, "noise": rng.integers(900, size=n)}).map("n{}".format)
    rows = rows.assign(x=x, y=x + 2 * (shop % 2) + rng.normal(size=n))
    editor = dtree.DecisionTreeRegressor(missing=missing).fit(rows, "y").edit(rows, "y")
    assert editor.candidates()["feature"].tolist() == ["shop", "x"]
    table = editor.bins(0, "shop")[:-1].set_index("level")
    np.testing.assert_allclose(table["mean"], rows.groupby("shop")["y"].mean()[table.index], 1e-5)
    editor.split(0, "shop", groups=[["n1", "n2", "n3"]]).split(2, "shop").split_best().grow(1)
    model = editor.model
    tree, ends = model.tree_, model.apply(rows)
    assert [(own.name, len(own.levels)) for own in tree.features] == [
        ("shop", 100), ("noise", 0), ("x", 0),
    ]  # fmt: skip
    if missing != "fractional":
        np.testing.assert_array_equal(
            np.bincount(ends, minlength=tree.n_nodes),
            tree.ending(editor.nodes()["rows"].to_numpy()),
        )
    assert tree.rows[1] == rows["shop"].isin(["n1", "n2", "n3"]).sum()


def postcodes(n_rows, seed, n_levels):
    effects, rng = np.random.default_rng(0).normal(size=n_levels), np.random.default_rng(seed)
    code, x = rng.integers(n_levels, size=n_rows), rng.normal(size=n_rows)
    odds = np.exp(0.8 * effects[code] + x)
    late = rng.random(n_rows) < odds / (1 + odds)
    return pd.DataFrame({"code": [f"p{own}" for own in code], "x": x, "late": late})


@pytest.mark.parametrize("n_levels", [900, 1500])
@pytest.mark.parametrize("parameters", [{}, {"max_depth": 3, "validation": 0.2}])
def test_opening_a_tree_does_not_fit_its_leaves_to_their_own_rows(n_levels, parameters):
    rows, later = postcodes(5000, 1, n_levels), postcodes(5000, 2, n_levels)
    fitted = dtree.DecisionTreeClassifier(**parameters).fit(rows, "late")
    assert "code" in fitted.to_text()
    opened = fitted.edit(rows, "late").model
    np.testing.assert_allclose(opened.predict_proba(later), fitted.predict_proba(later), atol=0.02)


@pytest.mark.parametrize("as_on_the_page", [False, True])
def test_a_searched_set_of_levels_predicts_the_rates_of_new_rows(as_on_the_page):
    rows, later = postcodes(5000, 1, 900), postcodes(20_000, 2, 900)
    editor = dtree.DecisionTreeClassifier().edit(rows, "late").split(0, "code")
    if as_on_the_page:
        ends = editor.model.apply(rows)
        known = rows["code"].duplicated(keep=False)
        groups = [rows["code"][known & (ends == leaf)].unique().tolist() for leaf in (1, 2)]
        editor.split(0, "code", groups=groups, others="missing")
    assert np.ptp(editor.nodes()["rate"]) > 0.35  # In the rows that chose the set.
    assert editor.model.evaluate(later, "late").calibration_error < 0.025


def test_a_bare_root_offers_parts_of_dates_and_not_the_validation_column():
    days = pd.Series(pd.date_range("2021-01-01", periods=700))
    rows = pd.DataFrame({"day": days, "y": days.dt.day_of_week > 4, "held": days.dt.day > 22})
    editor = dtree.DecisionTreeClassifier().edit(rows, "y", validation="held").split_best()
    assert editor.nodes()["condition"][2].startswith("weekday of day in {Sat, Sun}")
    assert (editor.model.predict(rows) == rows["y"]).all()
    model = dtree.C45Classifier().edit(rows, "y", validation="held").model
    assert [feature.name for feature in model.tree_.features] == ["day"]
