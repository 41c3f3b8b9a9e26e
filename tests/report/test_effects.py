import re

import numpy as np
import pandas as pd
import pytest

import dtree
from dtree.datasets import make_loans
from dtree.explain.effects import main_effects
from dtree.tree.keys import key_floats


def section(page):
    return re.search(r'<section id="effects">.*?</section>', page, re.DOTALL)[0]


@pytest.mark.parametrize("label", [0, 1])
def test_stumps_effects_are_the_mean_log_odds_with_one_column_replaced(label):
    rng = np.random.default_rng(0)
    shop, x = rng.integers(0, 40, 4000), rng.normal(size=4000)
    frame = pd.DataFrame(
        {"x": np.where(rng.random(4000) < 0.1, np.nan, x), "c": list("abcd") * 1000}
    )
    frame["shop"] = [f"s{i}" for i in shop]
    y = x + (frame["c"] == "b") + shop % 2 + rng.normal(size=4000) > 1
    for names in ["x", "c"], ["shop"]:
        model = dtree.GradientBoostingClassifier(n_estimators=30, max_depth=1, features=names)
        effects, _ = main_effects(model.fit(frame, y)._predictor, names, label)
        assert [effect.feature.name for effect in effects] == names
        for feature, keys, scores, missing in effects:
            values = np.take(feature.levels, keys) if feature.levels else key_floats(keys)
            assert (missing is not None) == (feature.name == "x")
            for value, score in [*zip(values, scores, strict=True), (np.nan, missing)]:
                if score is not None:
                    chances = model.predict_proba(
                        frame[:: 100 if feature.name == "shop" else 1].assign(
                            **{feature.name: value}
                        )
                    )
                    odds = np.log(chances[:, label] / chances[:, 1 - label])
                    assert score == pytest.approx(odds.mean())


def test_deep_trees_average_over_the_other_features():
    grid = pd.DataFrame(
        [(a, b) for a in (0.0, 1.0) for b in (0.0, 1.0, 1.0, 1.0)] * 5, None, list("ab")
    )
    forest = dtree.RandomForestRegressor(
        n_estimators=2, bootstrap=False, min_samples_leaf=1, max_features=None
    )
    (a, b), base = main_effects(forest.fit(grid, 8 * grid["a"] * grid["b"])._predictor, "ab", None)
    np.testing.assert_allclose([*a.scores, *b.scores, base], [0, 6, 0, 4, 3], atol=1e-12)


def test_an_ensembles_report_draws_numbers_dates_and_levels_as_text():
    loans = make_loans(3000).to_pandas().rename(columns={"purpose": "<b>why"})
    names = ["credit_score", "issued", "<b>why", "years_employed"]
    model = dtree.GradientBoostingClassifier(n_estimators=10, features=names).fit(loans, "status")
    effects = section(model.to_html())
    assert "log odds of defaulted" in effects and "small business" in effects
    assert "<h3>credit_score</h3>" in effects and re.search(r">20\d\d-\d\d-\d\d<", effects)
    assert "&lt;b&gt;why" in effects and "<b>" not in effects and ">missing<" in effects
    assert (
        "#effects" not in dtree.DecisionTreeClassifier(max_depth=2).fit(loans, "status").to_html()
    )


@pytest.mark.parametrize("high", [np.nan, np.inf, 1e308])
def test_a_split_with_no_place_on_an_axis(high):
    table = {"x": [1.0, high] * 20, "y": [0.0, 1.0] * 20}
    model = dtree.RandomForestRegressor(n_estimators=2, bootstrap=False).fit(table, "y")
    assert "<h3>x</h3>" in section(model.to_html())
