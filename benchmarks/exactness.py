"""What exactness buys and costs, against an exact tree and against binned ones."""

import argparse

import numpy as np
import pyarrow.parquet as pq
from sklearn.tree import DecisionTreeClassifier

import dtree
from benchmarks import peers, shapes
from benchmarks.harness import best_of, print_table


def _different_splits(
    ours: dtree.DecisionTreeClassifier, theirs: DecisionTreeClassifier
) -> list[float]:
    """Walk both trees; where a node's rows are divided differently, the ratio of the two gains."""
    tree, other, ratios, pairs = ours.tree_, theirs.tree_, [], [(0, 0)]
    cost = other.impurity * other.weighted_n_node_samples
    while pairs:
        node, match = pairs.pop()
        sides = [other.children_left[match], other.children_right[match]]
        if tree.is_leaf[node] or sides[0] < 0:
            ratios += [np.inf] * int(tree.is_leaf[node] != (sides[0] < 0))
            continue
        children, split = tree.children(node), tree.splits_of(node)[0]
        if (
            split["feature"] == other.feature[match]
            and tree.rows[children[0]] == other.n_node_samples[sides[0]]
        ):
            pairs += zip(children, sides, strict=True)
        else:
            ratios.append(split["gain"] / (cost[match] - cost[sides].sum()))
    return ratios


def against_scikit_learn(n_rows: int) -> None:
    table, y, _ = peers.as_numbers(pq.read_table(shapes.parquet("dense", n_rows)))
    X = peers.as_matrix(table)
    fit_ours, model = best_of(4, dtree.DecisionTreeClassifier(max_depth=10).fit, X, y)
    fit_theirs, peer = best_of(1, DecisionTreeClassifier(max_depth=10).fit, X, y)
    rows = np.ascontiguousarray(X)
    predict_ours, predict_theirs = (best_of(5, own.predict, rows)[0] for own in (model, peer))
    print_table(
        [f"{n_rows:,} rows", "dtree, s", "scikit-learn, s", "ratio"],
        [
            [name, f"{ours:.3f}", f"{theirs:.3f}", f"{theirs / ours:.1f}x"]
            for name, ours, theirs in [
                ("fit", fit_ours, fit_theirs),
                ("predict", predict_ours, predict_theirs),
            ]
        ],
    )
    ratios = np.array(_different_splits(model, peer))
    tied = np.abs(ratios - 1) < 1e-9
    print(f"Of {model.get_n_leaves() - 1} splits, {len(ratios)} differ; {tied.sum()} are ties.")
    print(f"Our gain over theirs in the others: {ratios[~tied].tolist()}")
    order = np.random.default_rng(0).permutation(n_rows)
    shuffled = dtree.DecisionTreeClassifier(max_depth=10).fit(X[order], y[order])
    print(
        f"Shuffling the rows leaves the tree as it was: {shuffled.to_text() == model.to_text()}\n"
    )


def rare_rule(n_rows: int) -> None:
    """The target is `amount >= 9,999.995`, which is true of 1 row in 5,000."""
    rng = np.random.default_rng(0)
    amount = np.round(rng.lognormal(np.log(10_000) - 3.54 * 1.2, 1.2, n_rows), 2)
    amount[:2] = 9999.99, 10_000.00  # Without both neighbours, the data would not fix the cent.
    X, y, names = (
        np.stack([amount, rng.normal(size=n_rows)], axis=1),
        amount > 9999.995,
        ["amount", "other"],
    )
    exact, binned = (
        dtree.DecisionTreeClassifier(max_depth=1, max_bins=n).fit(X, y).tree_ for n in (None, 256)
    )
    lightgbm = peers.lightgbm(X, y, [], names, 1, 1).dump_model()["tree_info"][0]["tree_structure"]
    found = {
        "dtree, exact": exact.thresholds_of(exact.splits[0])[0],
        "dtree, 256 bins": binned.thresholds_of(binned.splits[0])[0],
        "LightGBM": lightgbm["threshold"],
        "XGBoost": peers.xgboost(X, y, [], names, 1, 1).trees_to_dataframe()["Split"][0],
    }
    print_table(
        [f"{y.sum():,} of {n_rows:,} rows", "threshold", "rows on the wrong side"],
        ([name, f"{cut:,.3f}", f"{((amount >= cut) != y).sum():,}"] for name, cut in found.items()),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rows", type=int, default=10**6, help="the rare rule gets ten times as many"
    )
    size = parser.parse_args().rows
    rare_rule(10 * size)
    against_scikit_learn(size)
