"""What differs between two trees, and which rows it moves."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dtree.evaluation.summaries import Summary
from dtree.predict.labelled import Labelled
from dtree.predict.predictor import Predictor
from dtree.report.conditions import branch_conditions, quoted, value_conditions
from dtree.report.rules import tree_rules
from dtree.report.segments import node_names
from dtree.report.text import prediction_text
from dtree.tree.branches import (
    branch_ranges,
    has_levels,
    last_resort,
    level_branches,
    levels_of,
    routing_splits,
)
from dtree.tree.leaf_labels import FIELDS, LeafLabels, path_ids
from dtree.tree.tree import SPREAD, Tree

_LINES_SHOWN, _LEVELS_SHOWN = 40, 8


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Diff(Summary):
    """What changed from tree a to tree b.

    Attributes
    ----------
    changes
        A line for each place where they differ, from the root down: the `change`, and what `a` and
        `b` have there. Below a split that is replaced, added or removed, nothing is compared.
    moves
        Given rows, how many go from each of a's segments to each of b's, the most first, and
        whether they `moved` to one that is not its counterpart.
    rows, rows_moved, predictions_changed
        Counts of the rows given.
    """

    changes: pd.DataFrame
    moves: pd.DataFrame | None = None
    rows: int | None = None
    rows_moved: int | None = None
    predictions_changed: int | None = None

    def _shown(self) -> dict[str, pd.DataFrame | None]:
        shown: dict[str, pd.DataFrame | None] = {"The trees do not differ.": None}
        if len(self.changes):
            shown = _top("Changes", self.changes.drop(columns=["node_a", "node_b"]))
        if self.moves is not None:
            moved = self.moves[self.moves["moved"]].drop(columns=["moved", "node_a", "node_b"])
            shown[
                f"Of {self.rows:,} rows, {self.rows_moved:,} moved to another segment, and "
                f"{self.predictions_changed:,} have another prediction."
            ] = None
            shown |= _top("Moves", moved.dropna(axis=1, how="all")) if len(moved) else {}
        return shown


def _top(title: str, table: pd.DataFrame) -> dict[str, pd.DataFrame | None]:
    title += f" ({_LINES_SHOWN} of {len(table):,})" * (len(table) > _LINES_SHOWN)
    return {title: table.head(_LINES_SHOWN).set_index(table.columns[0])}


def _branches(tree: Tree, split: np.void) -> list[Any]:
    """The values of each branch, in terms that do not depend on a tree's list of levels."""
    feature = tree.features[split["feature"]]
    if has_levels(feature):
        pairs = list(zip(levels_of(feature), level_branches(tree, split).tolist(), strict=True))
        return [frozenset(own for own, k in pairs if k == b) for b in range(split["n_branches"])]
    if split["size"] == 0:
        return list(branch_ranges(tree, split))
    return list(value_conditions(tree, split))


def _feature_of(tree: Tree, split: np.void) -> str:
    return tree.features[split["feature"]].name


def _pair_branches(first: list[Any], second: list[Any]) -> list[int]:
    """For each branch of one split, the other's. Sets of levels may come in any order."""
    from scipy.optimize import linear_sum_assignment

    if not all(isinstance(own, frozenset) for own in (*first, *second)):
        return list(range(len(first)))
    shared = np.array([[len(one & other) for other in second] for one in first])
    return linear_sum_assignment(shared + np.eye(len(first)) / (2 * len(first)), True)[1].tolist()


def _missing_route(tree: Tree, node: int, order: list[int]) -> Any:
    """How a node sends the rows with no value, with its branches taken in this order."""
    split, *surrogates = routing_splits(tree, node)
    routes = [
        (_feature_of(tree, own), [_branches(tree, own)[b] for b in order]) for own in surrogates
    ]
    return routes, order.index(split["missing"]) if split["missing"] >= 0 else int(split["missing"])


def _compare_splits(a: Tree, b: Tree, i: int, j: int) -> tuple[str | None, list[int] | None]:
    """The change at two nodes and, if their children correspond, b's branch for each of a's."""
    if a.is_leaf[i] or b.is_leaf[j]:
        return "split added" if a.is_leaf[i] else "split removed", None
    first, second = routing_splits(a, i)[0], routing_splits(b, j)[0]
    if _feature_of(a, first) != _feature_of(b, second):
        return "feature replaced", None
    if first["n_branches"] != second["n_branches"]:
        return "branches changed", None
    ours, theirs = _branches(a, first), _branches(b, second)
    order = _pair_branches(ours, theirs)
    if ours != [theirs[branch] for branch in order]:
        return "levels changed" if isinstance(ours[0], frozenset) else "cut moved", order
    same = _missing_route(a, i, sorted(order)) == _missing_route(b, j, order)
    return None if same else "missing values rerouted", order


def _walk(a: Tree, b: Tree) -> Iterator[tuple[int, int, str | None]]:
    """The nodes that correspond, in a's order, with any change in their splits."""
    pending = [(0, 0)]
    while pending:
        i, j = pending.pop()
        change, order = (
            (None, None) if a.is_leaf[i] and b.is_leaf[j] else _compare_splits(a, b, i, j)
        )
        yield i, j, change
        if order is not None:
            theirs = b.children(j)
            pending += reversed(
                [(own, theirs[k]) for own, k in zip(a.children(i), order, strict=True)]
            )


def _split_text(tree: Tree, node: int) -> str:
    if tree.is_leaf[node]:
        return "leaf"
    split, *surrogates = routing_splits(tree, node)
    text = " | ".join(branch_conditions(tree, node, _LEVELS_SHOWN))
    steps = [f"by {value_conditions(tree, own, _LEVELS_SHOWN)[0]}" for own in surrogates]
    if steps or split["missing"] < 0:
        end = last_resort(tree, node)
        last = "stop" if end == node else f"to branch {tree.branch[end] + 1}"
        text += (
            f"; missing: {', '.join([*steps, 'shared' if split['missing'] == SPREAD else last])}"
        )
    return text


@dataclass(frozen=True)
class Side:
    predictor: Predictor
    labels: LeafLabels

    @property
    def tree(self) -> Tree:
        return self.predictor.trees[0]

    def at_leaf(self, node: int) -> dict[str, str]:
        texts = {field: self.labels.get(node, {}).get(field, "") for field in FIELDS}
        return {"prediction": prediction_text(self.predictor, node)} | {
            field: text and quoted(text) for field, text in texts.items()
        }


def count_moves(other: Predictor, predictor: Predictor, rows: Labelled) -> pd.DataFrame:
    """By the pair of nodes where rows end: their number, and how many are predicted otherwise."""
    both, n_rows = (predictor, other), len(rows.target)
    first, second = (own.predict(rows.chunk, n_rows) for own in both)
    if predictor.classes is None:
        differs = ~np.isclose(first, second, 1e-9, 0)
    else:
        differs = first.astype(object) != second.astype(object)
    ends = [own.apply(rows.chunk, n_rows) for own in both]
    return pd.DataFrame({"rows": 1, "predictions_changed": differs}).groupby(ends).sum()


def merge_moves(parts: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(parts).groupby(level=[0, 1]).sum()


def compare_trees(a: Side, b: Side, moves: pd.DataFrame | None) -> Diff:
    """`moves` is from `count_moves`."""
    ids, lines, counterparts = (path_ids(a.tree), path_ids(b.tree)), [], set()
    for i, j, change in _walk(a.tree, b.tree):
        found = [(change, _split_text(a.tree, i), _split_text(b.tree, j))] if change else []
        if a.tree.is_leaf[i] == b.tree.is_leaf[j]:
            counterparts.add((i, j))
            before, after = a.at_leaf(i), b.at_leaf(j)
            fields = before if a.tree.is_leaf[i] else FIELDS
            found += [
                (f"{k} changed", before[k], after[k]) for k in fields if before[k] != after[k]
            ]
        lines += [(ids[0][i], ids[1][j], i, j, *own) for own in found]
    names = ["segment_a", "segment_b", "node_a", "node_b", "change", "a", "b"]
    changes = pd.DataFrame(lines, columns=names)
    if moves is None:
        return Diff(changes=changes)
    table = _move_table(a, b, moves, counterparts)
    return Diff(
        changes=changes,
        moves=table,
        rows=int(table["rows"].sum()),
        rows_moved=int(table["rows"][table["moved"]].sum()),
        predictions_changed=int(table["predictions_changed"].sum()),
    )


def _move_table(
    a: Side, b: Side, moves: pd.DataFrame, counterparts: set[tuple[int, int]]
) -> pd.DataFrame:
    moves = moves.sort_values("rows", ascending=False, kind="stable")
    tables, conditions = [], []
    for level, (side, end) in enumerate([(a, "_a"), (b, "_b")]):
        nodes = moves.index.get_level_values(level).to_numpy()
        table = node_names(side.tree, side.labels).assign(
            prediction=side.predictor.node_predictions
        )
        tables.append(table.iloc[nodes].reset_index(drop=True).add_suffix(end))
        rules = {rule.node: frozenset(rule.conditions) for rule in tree_rules(side.predictor)}
        conditions.append([rules.get(node, end) for node in nodes.tolist()])
    # The same splits in another order make the same segment in another place.
    places = zip(moves.index, *conditions, strict=True)
    moved = [pair not in counterparts and ours != theirs for pair, ours, theirs in places]
    table = pd.concat([*tables, moves.reset_index(drop=True)], axis=1).assign(moved=moved)
    first = ["segment_a", "segment_b", "rows", "moved", "predictions_changed"]
    return table[[*first, *table.columns.drop(first)]]
