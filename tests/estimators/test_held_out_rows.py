"""Rows that are held out stay out: in folds of groups, in the editor and in a model's file."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_tree
from sklearn.model_selection import GroupKFold, KFold

import dtree
from dtree import DecisionTreeClassifier


def customers(n_groups, spelled=False):
    """Each customer's rows are alike, and the label is pure chance."""
    rng = np.random.default_rng(n_groups)
    ids = rng.permutation(np.arange(4 * n_groups) // 4)
    x, y = rng.random(n_groups), rng.integers(0, 2, n_groups)
    return pd.DataFrame(
        {"x": x[ids], "y": y[ids], "id": [f"c{i}" for i in ids] if spelled else ids}
    )


@pytest.mark.parametrize(("n_groups", "spelled"), [(300, False), (1010, True), (1300, False)])
def test_groups_stay_together_whatever_the_input(n_groups, spelled, tmp_path):
    table = customers(n_groups, spelled)
    dd.from_pandas(table, npartitions=3).to_parquet(tmp_path, write_index=False)
    leaky = DecisionTreeClassifier(max_depth=None, cv=4, features=["x"]).fit(table, "y")
    assert leaky.cp_table()["xerror"].min() < 0.3
    for options in ({"cv": 4}, {"validation": 0.5}, {"pruning": "auto"}):
        model = DecisionTreeClassifier(max_depth=None, **options)
        found = model.fit(table[["x"]], table["y"], groups=table["id"].to_numpy()).cp_table()
        assert found["xerror"].min() > 0.7
        assert model.fit(tmp_path, "y", groups="id").cp_table().equals(found)


def test_a_fold_column_of_many_values_is_taken_as_groups():
    table = customers(25_000, spelled=True)
    by_column = DecisionTreeClassifier(max_depth=3, cv="id").fit(table, "y")
    by_groups = DecisionTreeClassifier(max_depth=3, cv=10).fit(table, "y", groups="id")
    assert by_column.cp_table().equals(by_groups.cp_table())


def test_boosting_stops_early_by_whole_groups():
    table = customers(60).drop(columns="x").assign(code=lambda own: own["id"].astype(str) + "x")
    model = dtree.GradientBoostingClassifier(validation=0.4, min_samples_leaf=1, n_estimators=15)
    assert model.fit(table[["code", "y"]], "y").validation_loss_.min() < 0.55
    assert model.fit(table, "y", groups="id").validation_loss_.min() > 0.6


def test_a_splitter_gets_the_groups_as_they_are():
    table, splitter = customers(1200, spelled=True), GroupKFold(3)
    pairs = list(splitter.split(table, groups=table["id"]))
    listed = DecisionTreeClassifier(cv=pairs).fit(table[["x", "y"]], "y")
    grouped = DecisionTreeClassifier(cv=splitter).fit(table, "y", groups="id")
    assert grouped.cp_table().equals(listed.cp_table())


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (DecisionTreeClassifier(cv=6), "more folds than there are groups"),
        (DecisionTreeClassifier(cv="x"), "already says"),
        (dtree.RandomForestClassifier(oob_score=True), "cannot keep groups"),
    ],
)
def test_groups_that_cannot_be_kept_are_refused(model, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(customers(5), "y", groups="id")


@pytest.mark.parametrize(
    ("options", "groups"),
    [
        ({"validation": "held", "priors": "equal"}, None),
        ({"validation": 0.3, "random_state": None}, None),
        ({"validation": 0.3, "missing": "fractional"}, "id"),
    ],
)
def test_the_editor_holds_out_what_the_fit_did(options, groups, tmp_path):
    table = customers(200).assign(held=np.arange(800) % 4 == 0, w=np.arange(800) % 3 + 1.0)
    model = DecisionTreeClassifier(max_depth=3, features=["x"], **options)
    model.fit(table, "y", "w", groups=groups).save(tmp_path / "a.dtree")
    editor = dtree.load(tmp_path / "a.dtree").edit(table, "y")
    for edited in (editor.model, editor.grow(1).model, editor.grow(0).model):
        pd.testing.assert_frame_equal(edited.nodes(), model.nodes())
        pd.testing.assert_frame_equal(edited.subtrees(), model.subtrees())


def test_the_editor_takes_a_table_of_training_rows_alone():
    table = customers(100).drop(columns="id").assign(held=np.arange(400) % 4 == 0)
    model = DecisionTreeClassifier(max_depth=2, validation="held").fit(table, "y")
    for rows in (table[~table["held"]], table[~table["held"]].drop(columns="held")):
        assert model.edit(rows, "y").model.nodes()["rows"][0] == 300
    with pytest.raises(ValueError, match="no rows to train on"):
        model.edit(table[table["held"]], "y")


def test_a_file_holds_nothing_for_each_row(tmp_path):
    table = customers(2000)[["x", "y"]]
    pairs = list(KFold(3).split(table))
    member = DecisionTreeClassifier(max_depth=2, cv=pairs, pruning="min")
    bag = dtree.BaggingClassifier(estimator=member, n_estimators=1, max_samples=0.01)
    forest = dtree.RandomForestRegressor(
        n_estimators=3, max_depth=1, max_samples=30, oob_score=True
    )
    for model in (member, bag, forest):
        model.fit(table, "y").save(tmp_path / "a.dtree")
        assert (tmp_path / "a.dtree").stat().st_size < 20_000
    loaded = dtree.load(tmp_path / "a.dtree")
    assert loaded.oob_score_ == forest.oob_score_
    assert hasattr(forest, "oob_prediction_") and not hasattr(loaded, "oob_prediction_")
    member.save(tmp_path / "a.dtree")
    assert_same_tree(dtree.load(tmp_path / "a.dtree"), member)
