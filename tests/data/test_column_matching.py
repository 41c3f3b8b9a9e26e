"""No column is read as another, and no row is paired with another's target."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.feature_selection import SelectFromModel

import dtree
from dtree import DecisionTreeClassifier as Classifier

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.* gives the target away")
X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 4)), columns=list("abcd"))
Y = (X["c"] > 0).to_numpy()
KINDS = [Classifier, dtree.RandomForestClassifier, dtree.GradientBoostingClassifier]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("features", [[3, 2, 0, 1], [2, 0]])
def test_listed_features_keep_their_places_in_an_array(kind, features, tmp_path):
    array, model = X.to_numpy(), kind(features=features)
    model.set_params(**{"n_estimators": 9} if kind is not Classifier else {})
    model.fit(array, Y).save(tmp_path / "model")
    loaded = dtree.load(tmp_path / "model")
    assert loaded.score(array, Y) == loaded.score(da.from_array(array, (90, 4)), Y) > 0.95
    assert (loaded.predict(da.from_array(array)).compute() == loaded.predict(array)).all()
    assert loaded.importance().index[0] == "x2"
    assert SelectFromModel(model, max_features=1).fit(array, Y).get_support().tolist() == [
        0,
        0,
        1,
        0,
    ]
    with pytest.raises(ValueError, match="expecting 4 features"):
        loaded.predict(array[:, :2])


def test_an_array_stands_for_the_frame_that_was_fitted():
    selector = SelectFromModel(Classifier(features=["c", "a"])).fit(X, Y)
    assert selector.get_feature_names_out().tolist() == ["c"]
    for array in (X.to_numpy(), da.from_array(X.to_numpy())):
        with pytest.warns(UserWarning, match="by position, as 'a', 'b', 'c', 'd'"):
            assert selector.estimator_.score(array, Y) == 1


@pytest.mark.parametrize(
    "labels",
    [
        [0, 1, 2, 3],
        [3, 1, 0, 2],
        [2021, 2022, 2023, 2024],
        [0.5, 1.5, 2.5, 3.5],
        pd.date_range("2024-01-01", periods=4),
        pd.MultiIndex.from_product([["spend", "items"], ["mean", "max"]]),
    ],
)
@pytest.mark.parametrize("contain", [pd.DataFrame, lambda frame: dd.from_pandas(frame, 2)])
def test_labels_of_any_type_are_names(labels, contain):
    frame = X.set_axis(labels, axis=1)
    model = Classifier().fit(contain(frame), Y)
    for other in (frame.iloc[:, ::-1], frame.sort_index(axis=1), frame.iloc[:, [2]]):
        assert (np.asarray(model.predict(contain(other))) == Y).all()
    by_label = dtree.DecisionTreeRegressor(max_depth=1).fit(contain(frame), labels[2])
    assert by_label.n_features_in_ == 3


def test_numbers_that_may_be_labels_or_positions_are_refused():
    with pytest.raises(ValueError, match="labels or positions"):
        Classifier(features=[1, 2]).fit(X.set_axis([1, 2, 3, 4], axis=1), Y)
    with pytest.raises(ValueError, match="has 2 values"):
        Classifier(features=[True, False]).fit(X, Y)


@pytest.mark.parametrize("depth", [0, 1])
def test_only_the_columns_in_use_are_needed(depth, tmp_path):
    y = Y if depth else np.ones(len(Y), bool)
    model, slim = Classifier(max_depth=1).fit(X, y), X[["c"]].assign(y=y)
    slim.to_parquet(tmp_path / "rows.parquet")
    slim.to_csv(tmp_path / "rows.csv", index=False)
    for data in (slim, dd.from_pandas(slim, 2), tmp_path / "rows.parquet", tmp_path / "rows.csv"):
        assert (np.asarray(model.predict(data)) == y).all()
        assert model.score(data, "y") == 1
    with pytest.raises(ValueError, match="'a' is not in"):
        model.edit(slim, "y")


@pytest.mark.parametrize("contain", [pd.DataFrame, lambda frame: dd.from_pandas(frame, 3)])
def test_a_series_is_paired_by_its_index(contain):
    frame = X.set_axis(X.index + 1000)
    y, weights = pd.Series(Y, frame.index), frame["a"].abs().rename(None)
    expected = Classifier().fit(frame, y, weights)
    model = Classifier().fit(contain(frame), y.sample(frac=1, random_state=0), weights[::-1])
    assert model.nodes().equals(expected.nodes())
    assert model.score(contain(frame), y[::-1]) == 1


def test_a_split_keeps_a_series_with_its_rows():
    frame = X.set_axis(X.index + 1000)
    y = pd.Series(Y, frame.index)[::-1]
    train, _, labels, _ = dtree.train_test_split(frame, y, stratify=y)
    assert labels.equals((train["c"] > 0).rename(None))
    assert train.equals(dtree.train_test_split(frame, stratify=Y)[0])


def test_indexes_that_leave_a_doubt_are_reported():
    y = pd.Series(Y)
    with pytest.warns(UserWarning, match="rows are paired by it"):
        assert Classifier().fit(X.sort_values("a"), y).get_n_leaves() == 2
    with pytest.warns(UserWarning, match="paired by position"):
        Classifier().fit(X.set_axis(X.index + 1), y.set_axis(X.index + 2))
    with pytest.raises(ValueError, match="some repeat"):
        Classifier().fit(X.set_axis(X.index // 2), y.set_axis(X.index[::-1] // 2))
    assert Classifier().fit(X, y.set_axis(X.index * 3)).get_n_leaves() == 2


@pytest.mark.parametrize("contain", [pd.DataFrame, lambda frame: dd.from_pandas(frame, 3)])
def test_a_column_with_the_name_of_the_target(contain):
    frame = contain(X)

    def has_c(y, weights=None, **parameters):
        model = dtree.DecisionTreeRegressor(max_depth=1, **parameters).fit(frame, y, weights)
        return "c" in model.importance().index

    assert not has_c(frame["c"])
    assert has_c(frame["a"], frame["b"].abs().rename("c"))
    assert has_c(frame["c"] > 0, features=["a", "c"])
    with pytest.warns(UserWarning, match="'c' and seems to be made from it"):
        assert not has_c(frame["c"].abs())
    with pytest.warns(UserWarning, match="'c' and has other values"):
        assert has_c((frame["c"] + frame["d"]).rename("c"))


def test_permutation_importance_takes_integers_as_floats():
    whole = (X * 10).astype(int)
    forest = dtree.RandomForestClassifier(n_estimators=3).fit(whole, Y)
    expected = forest.permutation_importance(whole, Y)
    assert forest.permutation_importance(whole.astype(float), Y).equals(expected)
