"""What the page always shows: the tree, its scores, its subtrees, its lift and its leaves."""

from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np

from dtree.data.objective import MEASURES, POWERS
from dtree.editor.assessing import Assessment, Tally
from dtree.evaluation.ranking import ratio
from dtree.report.conditions import branch_conditions, missing_rule, node_conditions
from dtree.report.pictures.cards import visible_nodes
from dtree.report.pictures.drawing import node_centres
from dtree.report.text import prediction_text
from dtree.tree.leaf_labels import ending_nodes

_CARD_WIDTH = 172
_LEVELS_LISTED = 4
_LEAVES_AT_FIRST = 8
_FEW_ROWS = 30
_DISAGREEMENT = 2.58  # Standard errors, which chance exceeds in one node of a hundred.
_MOST_MAPPED, _MOST_DESCRIBED = 1000, 100  # Leaves in the map.
_DEPTHS = np.linspace(0, 1, 51)[1:]
_MEASURES = {
    "auc": ("AUC", 1), "lift": ("Lift, top 10%", 1), "r2": ("R²", 1), "rmse": ("RMSE", -1),
    "mae": ("Mean abs. error", -1), "misclassification": ("Error rate", -1), "loss": ("Loss", -1),
    "squared_error": ("Squared error", -1), "pinball_loss": ("Pinball loss", -1),
    **{MEASURES[name]: ("Deviance", -1) for name in POWERS},
}  # fmt: skip


def figures(train: Tally, held: Tally | None, positive: int | None) -> dict[str, Any]:
    """Groups' rows and rates, by column."""
    return {
        "rows": train.rows,
        "rate": train.rate(positive),
        "heldRows": held and held.rows,
        "heldRate": held and held.rate(positive),
    }


class Overview:
    def __init__(self, found: Assessment, start: Assessment, positive: int | None) -> None:
        self.found, self.start, self.positive = found, start, positive
        self.tree, self.version = found.tree, found.version
        self.labels = found.version.leaf_labels
        self._branches: dict[int, list[str]] = {}

    def condition(self, node: int) -> str:
        """Found when it is shown, since most of a large tree is folded away."""
        if node == 0:
            return "all rows"
        if (parent := int(self.tree.parent[node])) not in self._branches:
            self._branches[parent] = branch_conditions(self.tree, parent, _LEVELS_LISTED)
        return self._branches[parent][self.tree.branch[node]]

    def risk(self, rates: np.ndarray) -> np.ndarray:
        """From -1 to 1, and 0 at the root's rate: by log odds, or by standard deviations."""
        train, column = self.found.train, self.positive or 0
        usual = train.means[0, column]
        if self.positive is None:
            gaps = ratio(rates - usual, train.variances[0, 0] ** 0.5)
        else:
            odds = [np.log((p + 1e-9) / (1 - p + 1e-9)) for p in (rates, usual)]
            gaps = (odds[0] - odds[1]) / 2
        return np.nan_to_num(np.tanh(gaps))

    @cached_property
    def _risks(self) -> np.ndarray:
        return self.risk(self.found.train.rate(self.positive))

    def flags(self, train: Tally, held: Tally | None) -> list[str]:
        """For each group, why its rate may not hold, or nothing."""
        texts = np.full(len(train.rows), "", object)
        if held is not None:
            column, both = self.positive or 0, train.rows + held.rows
            gap = train.rate(self.positive) - held.rate(self.positive)
            within = sum(side.rows * side.variances[:, column] for side in (train, held))
            pooled = ratio(within + gap**2 * ratio(train.rows * held.rows, both), both)
            error = np.sqrt(pooled * (ratio(1, train.rows) + ratio(1, held.rows)))
            texts[held.rows < _FEW_ROWS / 3] = "Few validation rows"
            differs = (np.abs(gap) > _DISAGREEMENT * error) & ~np.isclose(
                train.rate(self.positive), held.rate(self.positive), 1e-9, 0
            )
            texts[differs] = "Validation disagrees with training"
        texts[train.rows < _FEW_ROWS] = "Few training rows"
        return texts.tolist()

    @cached_property
    def _flags(self) -> list[str]:
        flags = self.flags(self.found.train, self.found.held)
        for breach in self.found.breaches:
            flags[breach.node] = f"Breaks a constraint: {breach.problem}"
        return flags

    def folded_at_first(self, top: int = 0) -> set[int]:
        """All but the main splits below a node, so that the rest opens a level at a time."""
        if self.tree.n_leaves_below(top) <= 2 * _LEAVES_AT_FIRST:
            return set()
        shown = visible_nodes(self.tree, top, None, _LEAVES_AT_FIRST)
        closed = np.setdiff1d(top + np.arange(self.tree.size[top]), self.tree.parent[shown])
        return set(self.version.ids[closed[~self.tree.is_leaf[closed]]].tolist())

    def ancestors(self, node: int) -> list[int]:
        before = np.arange(node)
        return before[before + self.tree.size[:node] > node].tolist()

    def card(self, node: int) -> dict[str, Any]:
        tree, ids = self.tree, self.version.ids
        own = figures(self.found.train, self.found.held, self.positive)
        return {name: None if values is None else values[node] for name, values in own.items()} | {
            "id": ids[node],
            "number": node,
            "parent": ids[tree.parent[node]] if node else None,
            "depth": tree.depth[node],
            "condition": self.condition(node),
            "prediction": prediction_text(self.found.assessor.predictor, node),
            "share": ratio(self.found.train.weight[node], self.found.train.weight[0]),
            "risk": self._risks[node],
            "flag": self._flags[node],
            "leaves": 0 if tree.is_leaf[node] else tree.n_leaves_below(node),
            "locked": int(ids[node]) in self.version.locked,
            "protected": self.version.protected[node],
            "name": "",
            "action": "",
            **self.labels.get(node, {}),
        }

    def cards(self, folded: Collection[int]) -> list[dict[str, Any]]:
        nodes = self.tree.nodes_left_by(np.isin(self.version.ids, list(folded))).tolist()
        children: dict[int, list[int]] = {node: [] for node in nodes}
        for node in nodes[1:]:
            children[int(self.tree.parent[node])].append(node)
        centres = node_centres(children, dict.fromkeys(nodes, _CARD_WIDTH))
        return [self.card(node) | {"x": centres[node]} for node in nodes]

    def details(self, node: int) -> dict[str, Any]:
        tree, train, classes = self.tree, self.found.train, self.found.assessor.predictor.classes
        mix = []
        if classes is not None and len(classes) > 2 and train.rows[node]:
            commonest = np.argsort(-train.means[node], kind="stable")[:5]
            mix = [(str(classes[k]), train.means[node, k]) for k in commonest]
        return {
            "path": [
                (self.version.ids[own], self.condition(own)) for own in self.ancestors(node)[1:]
            ],
            "mix": [pair for pair in mix if pair[1]],
            "missing": [] if tree.is_leaf[node] else missing_rule(tree, node, _LEVELS_LISTED),
        }

    @cached_property
    def _texts(self) -> list[str]:
        whole = node_conditions(self.tree)
        return [
            " ".join([whole[node], *self.labels.get(node, {}).values(), flag]).casefold()
            for node, flag in enumerate(self._flags)
        ]

    def search(self, text: str) -> list[int]:
        """The ids of the nodes with this in their condition, label or flag; or of "#12"."""
        text = text.strip().casefold()
        found = [
            n for n, own in enumerate(self._texts) if text and (text in own or text == f"#{n}")
        ]
        return self.version.ids[found].tolist()

    @cached_property
    def summary(self) -> dict[str, Any]:
        found, tree, positive = self.found, self.tree, self.positive
        now, start = (
            {side: own.scores(side, positive) for side in own.sides} for own in (found, self.start)
        )
        leaves, weight = ending_nodes(tree), tree.ending(found.train.weight)
        leaves = leaves[tree.ending(tree.rows)[leaves] > 0]
        leaves = leaves[np.argsort(-weight[leaves], kind="stable")[:_MOST_MAPPED]]
        leaves = leaves[np.argsort(-found.train.rate(positive)[leaves], kind="stable")]
        own, few = figures(found.train, found.held, positive), len(leaves) <= _MOST_DESCRIBED
        return {
            "nLeaves": tree.n_leaves,
            "depth": tree.depth.max(),
            "startLeaves": self.start.tree.n_leaves,
            "scores": [
                {"name": _MEASURES[name][0], "better": _MEASURES[name][1]}
                | {side: [now[side][name], start[side][name]] for side in now}
                for name in now["train"]
            ],
            "subtrees": found.subtrees(),
            "measure": _MEASURES.get(found.assessor.smooth_measure, _MEASURES["mae"])[0],
            "lift": {"depths": _DEPTHS}
            | {side: found.lift(side, positive, _DEPTHS) for side in now},
            "leafMap": {name: None if x is None else x[leaves] for name, x in own.items()}
            | {
                "id": self.version.ids[leaves],
                "number": leaves,
                "share": ratio(weight[leaves], found.train.weight[0]),
                "risk": self._risks[leaves],
                "name": [
                    self.labels.get(n, {}).get("name") or (self.condition(n) if few else "")
                    for n in leaves
                ],
            },
        }
