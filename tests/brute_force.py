"""An independent check of a fitted tree: at every node, try every split in plain NumPy."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest


def cost(criterion, y, w):
    """Weight x impurity."""
    if criterion == "squared_error":
        return w @ (y - np.average(y, weights=w)) ** 2
    counts = np.bincount(y, w)
    shares = counts[counts > 0] / w.sum()
    if criterion == "misclassification":
        return w.sum() - counts.max()
    return w.sum() * (1 - shares @ shares if criterion == "gini" else -shares @ np.log2(shares))


def candidates(column, learn):
    """Yield each split's threshold (None for a subset), and which rows go left."""
    known = column.notna().to_numpy()
    values = np.unique(column[known])
    if pd.api.types.is_numeric_dtype(column):
        x = column.to_numpy(float)
        cuts = [
            ((a + b) / 2, x <= a) for a, b in zip(values.astype(float), values[1:], strict=False)
        ]
    else:
        subsets = [some for n in range(1, len(values)) for some in combinations(values[1:], n)]
        cuts = [(None, column.isin(some).to_numpy()) for some in subsets]
    for threshold, left in cuts:
        yield threshold, left
        if learn and not known.all():
            yield threshold, left | ~known
    if learn and known.any() and not known.all():
        yield None, known


def best_split(frame, y, w, model):
    """The gain, feature and threshold that the tie rule picks, or None."""
    found = []
    for name, column in frame.items():
        scored = column.notna().to_numpy() | (model.missing == "learn")
        for threshold, left in candidates(column, model.missing == "learn"):
            sides = [left & scored, ~left & scored]
            if min(side.sum() for side in sides) >= model.min_samples_leaf:
                after = sum(cost(model.criterion, y[side], w[side]) for side in sides)
                found.append((cost(model.criterion, y[scored], w[scored]) - after, name, threshold))
    top = max((gain for gain, _, _ in found), default=None)
    return next((split for split in found if split[0] >= top - 1e-11 * abs(top) - 1e-12), None)


def check_every_node(model, frame, y, w=None):
    w = np.ones(len(y)) if w is None else w
    tree, ends = model.tree_, model.apply(frame)
    for node in range(tree.n_nodes):
        inside = (ends >= node) & (ends < node + tree.size[node]) & (w > 0)
        assert inside.sum() == tree.rows[node]
        assert tree.weight[node] == pytest.approx(w[inside].sum(), rel=1e-12)
        own = cost(model.criterion, y[inside], w[inside])
        assert tree.impurity[node] * tree.weight[node] == pytest.approx(own, rel=1e-7, abs=1e-7)
        if tree.depth[node] == model.max_depth or len(set(y[inside])) == 1:
            assert tree.is_leaf[node]
            continue
        best = best_split(frame[inside], y[inside], w[inside], model)
        if best is None or (model.criterion == "misclassification" and best[0] < 1e-9):
            assert tree.is_leaf[node]
            continue
        (split,) = tree.splits_of(node)
        assert split["gain"] == pytest.approx(best[0], rel=1e-8, abs=1e-9)
        assert tree.features[split["feature"]].name == best[1]
        if best[2] is not None:
            assert tree.thresholds_of(split)[0] == pytest.approx(best[2], rel=1e-6, abs=1e-6)
