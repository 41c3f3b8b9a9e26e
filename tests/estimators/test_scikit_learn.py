import numpy as np
import pytest
from helpers import awkward_table
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import dtree


@parametrize_with_checks([dtree.DecisionTreeClassifier(), dtree.DecisionTreeRegressor()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_search_over_a_pipeline_of_raw_columns():
    frame = awkward_table(0)
    y = frame.pop("y")
    grid = {"decisiontreeclassifier__max_depth": [1, 3]}
    search = GridSearchCV(make_pipeline(dtree.DecisionTreeClassifier()), grid, cv=3).fit(frame, y)
    assert search.best_score_ > 0.5


@pytest.mark.parametrize(
    "name", ["sklearn_wine_gini", "sklearn_wdbc_entropy", "sklearn_diabetes_squared_error"]
)
def test_reference_case(reference, name):
    case, table = reference(name)
    kind = dtree.DecisionTreeClassifier if case["classes"] else dtree.DecisionTreeRegressor
    model = kind(**{"max_depth": None} | case["params"], features=case["features"])
    tree = model.fit(table, case["target"]).tree_
    assert tree.n_nodes == len(case["nodes"])
    values = model._predictor.values[0]
    if case["classes"]:
        values = values[:, np.searchsorted(model.classes_, case["classes"])]
    for node, expected in enumerate(case["nodes"]):
        assert (tree.rows[node], tree.is_leaf[node]) == (expected["n"], expected["leaf"])
        assert tree.impurity[node] == pytest.approx(expected["impurity"], rel=1e-8, abs=1e-11)
        np.testing.assert_allclose(values[node], expected["value"], rtol=1e-8, atol=1e-11)
        if not expected["leaf"]:
            (split,) = tree.splits_of(node)
            assert tree.features[split["feature"]].name == expected["feature"]
            assert tree.thresholds_of(split)[0] == pytest.approx(expected["threshold"], rel=1e-6)
    np.testing.assert_array_equal(model.apply(table), case["rows"]["leaf"])
    importances = [case["feature_importances"][feature] for feature in case["features"]]
    np.testing.assert_allclose(model.feature_importances_, importances, rtol=1e-8, atol=1e-11)
