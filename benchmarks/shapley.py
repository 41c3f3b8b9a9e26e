"""Shapley values of rows in memory, in CPU seconds on one thread, against the peers."""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import dtree
from benchmarks import peers, shapes
from benchmarks.harness import print_table

ROUNDS, DEPTH = 100, 6
Contenders = dict[str, tuple[int, Callable[[np.ndarray], Any]]]  # Leaves, and what to time.


def rows(n_rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    X, y, _ = peers.as_numbers(shapes.make("dense", n_rows, seed))
    return np.ascontiguousarray(peers.as_matrix(X)), y


def boosted(X: np.ndarray, y: np.ndarray) -> Contenders:
    """Each program explains a model of its own; oneDAL, a copy of XGBoost's."""
    import daal4py
    import xgboost

    names = [f"x{i}" for i in range(X.shape[1])]
    ours = dtree.GradientBoostingRegressor(n_estimators=ROUNDS, max_depth=DEPTH, n_jobs=1).fit(X, y)
    light = peers.lightgbm(X, y, [], names, ROUNDS, DEPTH, objective="regression", num_threads=1)
    booster = peers.xgboost(X, y, [], names, ROUNDS, DEPTH, eta=0.1, nthread=1)
    daal4py.daalinit(1)
    copy, n_leaves = daal4py.mb.convert_model(booster), "".join(booster.get_dump()).count("leaf=")
    return {
        "dtree": (sum(tree.n_leaves for tree in ours.trees_), ours.shap_values),
        "oneDAL": (n_leaves, partial(copy.predict, pred_contribs=True)),
        "XGBoost": (
            n_leaves,
            lambda X: booster.predict(xgboost.DMatrix(X, nthread=1), pred_contribs=True),
        ),
        "LightGBM": (
            sum(tree["num_leaves"] for tree in light.dump_model()["tree_info"]),
            partial(light.predict, pred_contrib=True, num_threads=1),
        ),
    }


def forest(X: np.ndarray, y: np.ndarray) -> Contenders:
    """Ten trees of full depth, which both explain."""
    import shap

    ours = dtree.RandomForestRegressor(n_estimators=10, min_samples_leaf=1, n_jobs=1)
    ours.set_params(max_features=None, shrinkage=0).fit(X, y)
    trees, n_leaves = [], sum(tree.n_leaves for tree in ours.trees_)
    for tree in ours.trees_:
        inner, thresholds = ~tree.is_leaf, np.zeros(tree.n_nodes)
        left = np.where(inner, np.arange(tree.n_nodes) + 1, -1)
        thresholds[inner] = [tree.thresholds_of(own)[0] for own in tree.splits[tree.primaries]]
        trees.append(
            {
                "children_left": left,
                "children_right": np.where(inner, left + tree.size[left], -1),
                "children_default": left,
                "features": tree.split_feature,
                "thresholds": thresholds,
                "values": tree.value / len(ours.trees_),
                "node_sample_weight": tree.weight,
            }
        )
    theirs = shap.TreeExplainer({"trees": trees})
    return {"dtree": (n_leaves, ours.shap_values), "shap": (n_leaves, theirs.shap_values)}


def compare(job: str, contenders: Contenders, n_rows: int, most: int) -> Iterator[list[str]]:
    X, each = rows(n_rows, seed=1)[0], {}
    for name, (n_leaves, explain) in contenders.items():
        own = X if name == "dtree" else X[:most]
        explain(X[:2])
        started = time.process_time()
        explain(own)
        seconds = time.process_time() - started
        each[name] = seconds / len(own)
        ratio = "" if name == "dtree" else f"{each[name] / each['dtree']:.1f}x"
        sizes = f"{n_leaves:,}", f"{len(own):,}"
        yield [job, name, *sizes, f"{seconds:.2f}", f"{1e6 * each[name]:,.1f}", ratio]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[5000, 10**6])
    parser.add_argument("--peer-rows", type=int, default=10**6, help="the most that a peer gets")
    parser.add_argument("--forest-rows", type=int, default=128)
    given = parser.parse_args()

    def table() -> Iterator[list[str]]:
        X, y = rows(100_000, seed=0)
        contenders = boosted(X, y.astype(float))
        for n_rows in given.rows:
            yield from compare("boosting", contenders, n_rows, given.peer_rows)
        contenders = forest(X[:20_000], y[:20_000].astype(float))
        yield from compare("forest", contenders, given.forest_rows, given.peer_rows)

    with threadpool_limits(1):
        header = ["model", "program", "leaves", "rows", "seconds", "µs a row", "times dtree's"]
        print_table(header, table())


if __name__ == "__main__":
    main()
