"""Predicting many rows, and one, through models of equal size."""

import argparse
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

import dtree
from benchmarks import shapes
from benchmarks.harness import N_CORES, best_of, print_table

# Trees, and their depth. With none, they grow until their leaves are pure.
SIZES = {"boosting": (100, 6), "tree": (1, 10), "small tree": (1, 6), "forest": (100, None)}
SIZES["deep tree"] = (1, None)
LEVELS = {"store": 300, "state": 50, "channel": 5, "plan": 3}
Predict = Callable[[Any], Any]


def table(shape: str, n_rows: int, seed: int) -> tuple[Any, np.ndarray]:
    """The dense table as a matrix by rows or by columns, or a frame whose text is categorical."""
    frame = shapes.make(shape.split()[0], n_rows, seed).to_pandas(date_as_object=False)
    y = frame.pop("y").to_numpy()
    if shape != "mixed":
        return np.array(frame, order="C" if shape == "dense" else "F"), y
    for name in frame.select_dtypes("str"):
        frame[name] = pd.Categorical(frame[name], [f"{name} {i}" for i in range(LEVELS[name])])
    return frame, y


def as_matrix(X: Any) -> np.ndarray:
    """Categories as their codes, which spares the peers any test of a set of levels."""
    if isinstance(X, np.ndarray):
        return X
    matrix = np.empty(X.shape, np.float32, order="F")
    for i, (_, column) in enumerate(X.items()):
        values = column.cat.codes.to_numpy() if column.dtype == "category" else column.to_numpy()
        matrix[:, i] = values.view(np.int64) if values.dtype.kind == "M" else values
    return matrix


def fit_dtree(kind: str, X: Any, y: np.ndarray) -> Any:
    n_trees, depth = SIZES[kind]
    if kind == "forest":
        return dtree.RandomForestClassifier(n_estimators=n_trees, min_samples_leaf=1).fit(X, y)
    if kind == "boosting":
        return dtree.GradientBoostingClassifier(n_estimators=n_trees, max_depth=depth).fit(X, y)
    return dtree.DecisionTreeClassifier(max_depth=depth, pruning=None).fit(X, y)


def fit_peers(kind: str, X: np.ndarray, y: np.ndarray) -> Iterator[tuple[str, int, Predict]]:
    """Each peer's name, its number of leaves, and what gives its probabilities."""
    import daal4py.mb
    import ydf

    n_trees, depth = SIZES[kind]
    columns = {f"x{i}": column for i, column in enumerate(X.T)} | {"y": y}
    if depth is None:
        from sklearnex.ensemble import RandomForestClassifier

        forest = RandomForestClassifier(n_trees, n_jobs=N_CORES).fit(np.nan_to_num(X), y)
        n_leaves = sum(member.get_n_leaves() for member in forest.estimators_)
        yield "oneDAL", n_leaves, forest.predict_proba
        learner = ydf.RandomForestLearner(
            label="y", num_trees=n_trees, max_depth=-1, min_examples=1,
            discretize_numerical_columns=True, compute_oob_performances=False,
        )  # fmt: skip
    else:
        import catboost
        import xgboost

        options = {"max_depth": depth, "min_child_weight": 0, "objective": "binary:logistic"}
        booster = xgboost.train(options | {"eta": 0.1}, xgboost.DMatrix(X, y), n_trees)
        n_leaves = sum(text.count("leaf") for text in booster.get_dump())
        yield "XGBoost", n_leaves, booster.inplace_predict
        yield "oneDAL", n_leaves, daal4py.mb.convert_model(booster).predict_proba
        oblivious = catboost.CatBoostClassifier(
            n_trees, depth=depth, verbose=False, allow_writing_files=False
        ).fit(X, y)
        yield "CatBoost", int(oblivious.get_tree_leaf_counts().sum()), oblivious.predict_proba
        learner = ydf.GradientBoostedTreesLearner(
            label="y", num_trees=n_trees, max_depth=depth + 1, min_examples=1,
            validation_ratio=0.0, early_stopping="NONE", discretize_numerical_columns=True,
        )  # fmt: skip
    model = learner.train(columns, verbose=0)
    n_leaves = (model.num_nodes() + n_trees) // 2
    yield "YDF", n_leaves, lambda X: model.predict({f"x{i}": own for i, own in enumerate(X.T)})


def many_rows(kind: str, shape: str, n_fitted: int, n_rows: int) -> Iterator[list[Any]]:
    (train, y), X = table(shape, n_fitted, 0), table(shape, n_rows, 1)[0]
    model = fit_dtree(kind, train, y)
    n_leaves = sum(tree.n_leaves for tree in getattr(model, "trees_", None) or [model.tree_])
    ours = best_of(7, model.predict_proba, X)[0]
    yield [kind, shape, "dtree", f"{n_leaves:,}", f"{ours:.4f}", ""]
    for name, n_leaves, predict in fit_peers(kind, as_matrix(train), y):
        # oneDAL's forests take no missing values, so it is given rows without them.
        given = X.fillna(dict.fromkeys(X.select_dtypes("number"), 0)) if shape == "mixed" else X
        given = given if (name, SIZES[kind][1]) == ("oneDAL", None) else X
        seconds = best_of(3, lambda run, rows: run(as_matrix(rows)), predict, given)[0]
        yield [kind, shape, name, f"{n_leaves:,}", f"{seconds:.4f}", f"{seconds / ours:.1f}x"]


def one_row(n_fitted: int) -> Iterator[list[Any]]:
    import lightgbm

    def microseconds(predict: Predict, rows: Any) -> str:
        def run() -> None:
            for row in rows:
                predict(row)

        return f"{min(timeit.repeat(run, number=1, repeat=7)) / len(rows) * 1e6:.1f}"

    (X, y), (n_trees, depth) = table("dense", n_fitted, 0), SIZES["boosting"]
    rows, model = list(table("dense", 1000, 1)[0][:, None]), fit_dtree("boosting", X, y)
    options = {"objective": "binary", "max_depth": depth, "num_leaves": 2**depth, "verbose": -1}
    booster = lightgbm.train(options, lightgbm.Dataset(X, y), n_trees)
    yield ["LightGBM", "array", microseconds(lambda X: booster.predict(X, num_threads=1), rows)]
    yield ["dtree, `predict_proba`", "array", microseconds(model.predict_proba, rows)]
    yield ["dtree, `predict`", "array", microseconds(model.predict, rows)]
    rows = shapes.make("mixed", 1000, 1).to_pylist()
    model = fit_dtree("boosting", *table("mixed", n_fitted, 0))
    yield ["dtree, `predict_proba`", "dict", microseconds(model.predict_proba, rows)]
    yield ["dtree, `predict`", "dict", microseconds(model.predict, rows)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="*", default=[*SIZES, "one row"])
    parser.add_argument("--shapes", nargs="+", default=["dense", "dense by columns", "mixed"])
    parser.add_argument("--fitted", type=int, default=50_000, help="training rows")
    parser.add_argument("--rows", type=int, default=500_000)
    given = parser.parse_args()
    print_table(
        ["model", "table", "program", "leaves", "seconds", "times dtree's"],
        (
            row
            for kind in given.models
            for shape in given.shapes * (kind in SIZES)
            for row in many_rows(kind, shape, given.fitted, given.rows)
        ),
    )
    if "one row" in given.models:
        print_table(["program", "from", "µs a row"], one_row(given.fitted))


if __name__ == "__main__":
    main()
