"""The editor on trees with constraints, of counts and of quantiles."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_tree
from sklearn.metrics import mean_pinball_loss

from dtree import DecisionTreeClassifier, DecisionTreeRegressor
from dtree.editor.breaches import within_limits
from dtree.editor.web.overview import Overview


def page(editor, positive=None):
    return Overview(editor._assess(editor._now), editor._assess(editor._done[0]), positive)


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    age, area = rng.integers(18, 80, 900), rng.choice(list("ab"), 900)
    years = rng.uniform(0.1, 1, 900)
    rate = np.select([age < 30, age < 65, age < 76], [4, 1, 3], 0) * np.where(area == "a", 1, 3)
    table = {"age": age, "area": area, "years": years, "y": rng.poisson(rate * years)}
    return pd.DataFrame(table | {"held": np.arange(900) % 3 == 0})


@pytest.mark.parametrize("kind", [DecisionTreeRegressor, DecisionTreeClassifier])
def test_a_step_against_a_constraint_is_shown_and_the_model_keeps_it(rows, kind):
    rows = rows[["age", "area"]].assign(y=(rows["y"] > 1).astype(int))
    editor = kind(max_depth=1, monotonic_cst={"age": -1}).fit(rows, "y").edit(rows, "y")
    assert editor.split(0, "age", 30).breaches().empty
    with pytest.warns(
        UserWarning, match="Node 2 breaks a constraint: its branches rise with 'age'"
    ):
        editor.split(2, "age", 65)
    assert editor.breaches()[["node", "feature"]].to_numpy().tolist() == [[2, "age"]]
    assert "Node 2 breaks" in repr(editor)
    assert (
        "Breaks a constraint"
        in page(editor, 1 if kind is DecisionTreeClassifier else None).card(2)["flag"]
    )
    values = editor.model._predictor.values[0][:, -1]
    assert values[3] == values[4] == pytest.approx(rows["y"][rows["age"] >= 30].mean())
    assert editor.undo().breaches().empty


def test_a_free_split_can_break_a_constraint_above_it(rows):
    model = DecisionTreeRegressor(max_depth=3, features=["age", "area"], monotonic_cst={"age": -1})
    editor = model.fit(rows, "y").edit(rows, "y").split(0, "age", 30).split(1, "area")
    with pytest.warns(UserWarning, match="too low for its side of node 0's cut in 'age'"):
        editor.split(4, "area", groups=[["a"], ["b"]])
    # Growth below a branch knows of the wall midway to its neighbour.
    tree = editor.collapse(0).split(0, "age", 30)._tree
    limits = within_limits(tree, 2, editor._session.defaults).value_limits
    assert limits == pytest.approx((-np.inf, tree.value[1:, 0].mean()))


def test_a_tree_of_counts_is_edited_in_rates(rows):
    given = {"criterion": "poisson", "exposure": "years", "validation": "held", "max_depth": 2}
    model = DecisionTreeRegressor(**given).fit(rows, "y")
    editor = model.edit(rows, "y")
    assert_same_tree(editor.collapse(0).grow(0).model, model)
    edited, train = editor.split(0, "age", 76).model, rows[~rows["held"]]
    young = train[train["age"] < 76]
    assert edited.tree_.value[1:, 0] == pytest.approx([young["y"].sum() / young["years"].sum(), 0])
    assert 0 < edited._predictor.values[0][2, 0] < 0.2
    scores = editor.scores().loc["poisson_deviance"]
    assert scores["validation"] == pytest.approx(edited.evaluate(rows[rows["held"]], "y").deviance)
    assert scores["train"] == pytest.approx(edited.evaluate(train, "y").deviance)
    assert page(editor).summary["measure"] == "Deviance"


def test_a_tree_of_quantiles_keeps_its_quantile(rows):
    model = DecisionTreeRegressor(criterion="quantile", quantile=0.9, max_depth=1, features=["age"])
    editor = model.fit(rows, "years").edit(rows, "years").split(0, "age", 40)
    expected = np.quantile(rows["years"][rows["age"] < 40], 0.9, method="averaged_inverted_cdf")
    assert editor.model.tree_.value[1, 0] == pytest.approx(expected)
    loss = mean_pinball_loss(rows["years"], editor.model.predict(rows), alpha=0.9)
    assert editor.scores().loc["pinball_loss", "train"] == pytest.approx(loss)
