"""A tree's leaves as the segments of a population, riskiest first."""

from typing import Any

import numpy as np
import pandas as pd

from dtree.evaluation.ranking import ratio
from dtree.evaluation.summaries import Listing
from dtree.predict.labelled import Labelled
from dtree.predict.predictor import Predictor
from dtree.report.rules import tree_rules
from dtree.tree.leaf_labels import FIELDS, LeafLabels, label_column, path_ids
from dtree.tree.tree import Tree


def node_names(tree: Tree, labels: LeafLabels) -> pd.DataFrame:
    """For each node, `segment`, `node`, `name` and `action`."""
    texts = {field: pd.array(label_column(tree, labels, field), "string") for field in FIELDS}
    ids = pd.array(path_ids(tree), "string")
    return pd.DataFrame({"segment": ids, "node": np.arange(tree.n_nodes), **texts})


def node_rules(predictor: Predictor) -> np.ndarray:
    """The rule of each node where rows can end."""
    rules = np.full(predictor.trees[0].n_nodes, "no row", object)
    for rule in tree_rules(predictor):
        rules[rule.node] = rule.condition
    return rules


def count_by_node(predictor: Predictor, rows: Labelled) -> np.ndarray:
    """The rows, and the weight, that end in each node."""
    nodes, n_nodes = predictor.apply(rows.chunk, len(rows.target)), predictor.trees[0].n_nodes
    return np.array([np.bincount(nodes, own, n_nodes) for own in (None, rows.weights)], float)


def unlabelled_leaves(trained: pd.DataFrame, counts: np.ndarray) -> pd.DataFrame:
    """A leaf table with the sizes of `count_by_node`, and no outcome."""
    nodes = np.union1d(trained["node"], np.flatnonzero(counts[0]))
    sizes = {"node": nodes, "rows": counts[0, nodes].astype(np.int64), "weight": counts[1, nodes]}
    return pd.DataFrame(sizes).reindex(columns=trained.columns)


def segment_table(
    predictor: Predictor,
    labels: LeafLabels,
    positive: int | None,
    trained: pd.DataFrame,
    given: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """From the leaf tables of the training rows, and of any rows given.

    The order is the model's own. That of the given rows' rates would flatter its capture of them.
    """
    outcome = "mean" if positive is None else "rate"
    leaves = trained if given is None else given
    scores = predictor.values[0][leaves["node"], positive or 0]
    order = np.argsort(-scores, kind="stable")
    leaves, scores = leaves.iloc[order], scores[order]
    nodes, weight, rates = (leaves[name].to_numpy() for name in ("node", "weight", outcome))
    amounts = np.where(weight > 0, weight * rates, 0)
    columns: dict[str, Any] = {
        "rule": node_rules(predictor)[nodes],
        "prediction": predictor.node_predictions[nodes],
        **({} if positive is None else {"probability": scores}),
        "rows": leaves["rows"].to_numpy(),
        "weight": weight,
        "share": ratio(weight, weight.sum()),
        **{outcome + end: leaves[outcome + end].to_numpy() for end in ("", "_low", "_high")},
        "lift": ratio(rates * weight.sum(), amounts.sum()),
        "cumulative_share": ratio(weight.cumsum(), weight.cumsum()[-1]),
        "cumulative_capture": ratio(amounts.cumsum(), amounts.cumsum()[-1]),
    }
    if given is not None:
        columns[f"train_{outcome}"] = trained.set_index("node")[outcome].reindex(nodes).to_numpy()
    table = node_names(predictor.trees[0], labels).iloc[nodes].reset_index(drop=True)
    table = table.assign(**columns)
    if positive is not None and predictor.classes is not None:
        table.attrs["pos_label"] = predictor.classes.tolist()[positive]
    return table


class SegmentListing(Listing):
    """The figures, and then the rules, which are too long to stand beside them."""

    def _shown(self) -> dict[str, pd.DataFrame | None]:
        figures = self.table.set_index("segment").drop(columns="rule").dropna(axis=1, how="all")
        if (figures["weight"] == figures["rows"]).all():
            figures = figures.drop(columns="weight")
        rules = zip(self.table["segment"], self.table["rule"], strict=True)
        return {self.title: figures} | {f"{segment}: {rule}": None for segment, rule in rules}
