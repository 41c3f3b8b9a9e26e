"""How often a tree's splits come back in trees that are grown on resampled rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dtree.evaluation.summaries import Summary
from dtree.predict.labelled import Labelled
from dtree.predict.predictor import Predictor
from dtree.report.conditions import branch_conditions, threshold_text
from dtree.tree.branches import has_levels
from dtree.tree.leaf_labels import path_ids
from dtree.tree.tree import HALF, INCLUSIVE, Tree

_MOST_SPLITS = 127  # Of each tree, the heaviest.
_MOST_CELLS, _MOST_ROWS, _FEWEST_ROWS = 2**24, 10_000, 1000  # Rows x splits that are compared.
_LEAST_OVERLAP = 0.8
_LINES_SHOWN = 40


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Stability(Summary):
    """Each figure is a share of the trees that were grown on resampled rows.

    Attributes
    ----------
    splits
        For each of the model's splits: how often its feature is split on in the same place
        (`same_feature`); how often that split also parts the node's rows alike (`same_cut`); how
        often one anywhere in the tree does (`same_cut_anywhere`); and the 5% and 95% points of the
        thresholds in the same place (`cut_low`, `cut_high`).
    features
        By name, whether the model splits on it (`used`), and how often the resampled trees do:
        `anywhere`, and `at_root`.
    n_leaves
        Of each resampled tree.
    """

    splits: pd.DataFrame
    features: pd.DataFrame
    n_leaves: list[int]

    def _shown(self) -> dict[str, pd.DataFrame | None]:
        fewest, most = min(self.n_leaves), max(self.n_leaves)
        sizes = f"{len(self.n_leaves):,} resampled trees of {fewest:,} to {most:,} leaves"
        largest = self.splits.nlargest(_LINES_SHOWN, "rows").sort_index().set_index("segment")
        some = f"The {len(largest)} largest splits" if len(largest) < len(self.splits) else "Splits"
        shown = (
            {f"{some}, in {sizes}": largest} if len(largest) else {f"No split, and {sizes}.": None}
        )
        return shown | {"Features": self.features.head(_LINES_SHOWN)}


def _subject(tree: Tree, place: int) -> str:
    """What a split is on. A term of several columns recurs with other coefficients."""
    feature = tree.features[place]
    if feature.recipe is None or len(feature.recipe.sources) == 1:
        return feature.name
    names = sorted(tree.features[i].name for i in feature.recipe.sources)
    return f"{type(feature.recipe).__name__.lower()} term of {', '.join(names)}"


class Stumps:
    """A tree's heaviest splits, each as a tree of its own that any row can be sent through."""

    def __init__(self, tree: Tree) -> None:
        inner = np.flatnonzero(~tree.is_leaf)
        # A parent is at least as heavy as its children and comes before them, so it is kept too.
        self.nodes = np.sort(inner[np.argsort(-tree.weight[inner], kind="stable")[:_MOST_SPLITS]])
        self.tree, self.columns = tree, {node: i for i, node in enumerate(self.nodes.tolist())}
        self.names = np.array([_subject(tree, i) for i in tree.split_feature[self.nodes]], object)
        stumps = list(map(self._stump, self.nodes.tolist()))
        values = [np.zeros((own.n_nodes, 1)) for own in stumps]
        self.predictor = Predictor(stumps, values, is_ensemble=True) if stumps else None

    def _stump(self, node: int) -> Tree:
        tree = self.tree
        nodes = np.array([node, *tree.children(node)])
        n_splits = np.diff(tree.split_start)[nodes] * (nodes == node)
        return tree.select(nodes, tree.split_start[nodes], n_splits)

    def branches(self, rows: dict[str, Any], n_rows: int) -> np.ndarray:
        """(splits, rows): 1 + the branch of each row, or 0 if it stops."""
        if self.predictor is None:
            return np.empty((0, n_rows), np.int16)
        return self.predictor.apply(rows, n_rows).T.astype(np.int16)


@dataclass(frozen=True)
class Trial:
    """The model's splits come first."""

    trees: Sequence[Stumps]
    n_rows: int  # Roughly, in all.

    def route(self, predictor: Predictor, rows: Labelled) -> list[list[np.ndarray]]:
        """For evenly spaced rows: where they end in the model, and each tree's `branches`."""
        n_splits = sum(len(own.nodes) for own in self.trees)
        wanted = np.clip(_MOST_CELLS // max(n_splits, 1), _FEWEST_ROWS, _MOST_ROWS)
        chosen = np.arange(0, len(rows.target), -(-self.n_rows // wanted))
        chunk = {name: column.take(chosen) for name, column in rows.chunk.items()}
        ends = predictor.apply(chunk, len(chosen))
        return [[ends, *(own.branches(chunk, len(chosen)) for own in self.trees)]]

    @staticmethod
    def merge(parts: list[list[list[np.ndarray]]]) -> list[list[np.ndarray]]:
        return [run for part in parts for run in part]

    def conclude(self, runs: list[list[np.ndarray]]) -> Stability:
        ends, ours, *theirs = (np.concatenate(same, axis=-1) for same in zip(*runs, strict=True))
        (model, *others), tree, lines = self.trees, self.trees[0].tree, []
        ids, places = path_ids(tree), [{0: 0} for _ in others]
        for node, name, branches in zip(model.nodes.tolist(), model.names, ours, strict=True):
            rows = np.flatnonzero((ends >= node) & (ends < node + tree.size[node]))
            found, cuts = np.zeros(3), []
            for other, routed, place in zip(others, theirs, places, strict=True):
                alike = {
                    int(other.nodes[i]): _match(branches[rows], routed[i, rows])
                    for i in np.flatnonzero(other.names == name).tolist()
                }
                twin = place.get(node, -1)
                found += [
                    twin in alike,
                    alike.get(twin, (False,))[0],
                    any(own[0] for own in alike.values()),
                ]
                if twin in alike:
                    children, taken = other.tree.children(twin), alike[twin][1]
                    place |= {
                        child: children[taken[b] - 1]
                        for b, child in enumerate(tree.children(node), 1)
                        if taken.get(b)
                    }
                    cuts += _cut(other.tree, twin)
            condition = branch_conditions(tree, node, 6)[0]
            size = int(tree.rows[node])
            lines.append([ids[node], node, condition, size, *found / len(others), *_ends(cuts)])
        names = "segment node split rows same_feature same_cut same_cut_anywhere cut_low cut_high"
        table = pd.DataFrame(lines, columns=names.split()).astype({"rows": np.int64})
        n_leaves = [own.tree.n_leaves for own in others]
        return Stability(splits=table, features=self._features(), n_leaves=n_leaves)

    def _features(self) -> pd.DataFrame:
        def split_on(tree: Tree, places: np.ndarray) -> set[str]:
            return {_subject(tree, i) for i in np.unique(places[places >= 0])}

        model, *others = (own.tree for own in self.trees)
        used = split_on(model, model.split_feature)
        anywhere = [split_on(own, own.split_feature) for own in others]
        roots = [split_on(own, own.split_feature[:1]) for own in others]
        names = sorted(used.union(*anywhere))
        columns = {"used": [name in used for name in names]} | {
            title: [np.mean([name in own for own in sets]) for name in names]
            for title, sets in (("anywhere", anywhere), ("at_root", roots))
        }
        table = pd.DataFrame(columns, pd.Index(names, name="feature"))
        return table.sort_values(["anywhere", "at_root"], ascending=False, kind="stable")


def _match(ours: np.ndarray, theirs: np.ndarray) -> tuple[bool, dict[int, int]]:
    """Whether two splits part some rows alike, and the other's branch most like each of ours.

    Alike means that each branch and its match share most of the rows that either has.
    """
    if not len(ours):
        return False, {}
    shape = int(ours.max()) + 1, int(theirs.max()) + 1
    shared = np.bincount(ours.astype(int) * shape[1] + theirs, None, shape[0] * shape[1]).reshape(
        shape
    )
    sizes = shared.sum(axis=1)
    overlap = shared / (sizes[:, None] + shared.sum(axis=0) - shared).clip(1)
    present = np.flatnonzero(sizes)
    taken = dict(zip(present.tolist(), overlap[present].argmax(axis=1).tolist(), strict=True))
    return bool(overlap[present].max(axis=1).min() >= _LEAST_OVERLAP), taken


def _cut(tree: Tree, node: int) -> list[tuple[int, Any]]:
    """A split's one cut, as its key and as it reads; or nothing."""
    (split,) = tree.splits_of(node)
    feature, (keys, tags) = tree.features[split["feature"]], tree.parts_of(split)
    if has_levels(feature) or len(keys) != 1 or _subject(tree, split["feature"]) != feature.name:
        return []
    text = threshold_text(feature, int(keys[0]) - int(tags[0] == INCLUSIVE), tags[0] == HALF)
    return [(int(keys[0]), float(text) if feature.kind in ("float", "integer") else text)]


def _ends(cuts: list[tuple[int, Any]]) -> list[Any]:
    ordered = [value for _, value in sorted(cuts)] or [np.nan]
    return [ordered[len(ordered) // 20], ordered[-1 - len(ordered) // 20]]
