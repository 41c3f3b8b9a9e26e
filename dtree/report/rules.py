"""A tree as rules: for each node where rows end, one condition on each feature of its path."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from dtree.predict.predictor import Predictor
from dtree.report.conditions import levels_text, missing_rule, name_text, pooling_notes, range_text
from dtree.report.rates import own_rates, reweighting, weighting_notes
from dtree.report.text import outcome_text
from dtree.tree.branches import (
    UNKNOWN,
    Range,
    branch_ranges,
    has_levels,
    level_branches,
    levels_of,
    routing_splits,
)
from dtree.tree.features import Feature
from dtree.tree.tree import SPREAD, STAY, Tree

# What else a row with some value needs: the nodes to which surrogates must send it, and _IN_PART
# if it is shared among branches. None shuts the value out.
_Proviso = tuple[int, ...] | None
_IN_PART = -1


@dataclass(frozen=True)
class Rule:
    """The rows that meet all of `conditions` end in `node`. `rows` counts the training rows.

    Where `class_weight` or priors shape the `probabilities`, `rates` are the training rows' own.
    """

    node: int
    conditions: tuple[str, ...]
    prediction: Any
    rows: int
    probabilities: dict[Any, float] | None
    outcome: str = field(repr=False)
    rates: dict[Any, float] | None = None

    @property
    def condition(self) -> str:
        return " and ".join(self.conditions) or "all rows"

    def __str__(self) -> str:
        conditions = "\n  and ".join(self.conditions) or "all rows"
        return f"[{self.node}] {self.outcome}\n   if {conditions}"


class Rules(list[Rule]):
    """A list of rules that prints as text. `notes` say how the missing values in them are sent."""

    def __init__(self, rules: Iterable[Rule] = (), notes: Iterable[str] = ()) -> None:
        super().__init__(rules)
        self.notes = list(notes)

    def __repr__(self) -> str:
        return "\n\n".join([*map(str, self), *self.notes])

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def to_frame(self) -> Any:
        """A DataFrame of node, condition, prediction, rows, `p_<class>` and any `rate_<class>`."""
        import pandas as pd

        return pd.DataFrame(
            {name: getattr(rule, name) for name in ("node", "condition", "prediction", "rows")}
            | {f"p_{label}": share for label, share in (rule.probabilities or {}).items()}
            | {f"rate_{label}": share for label, share in (rule.rates or {}).items()}
            for rule in self
        )


@dataclass(frozen=True)
class _Allowed:
    """The values of one feature that can reach a node: a range or levels, and missing."""

    feature: Feature
    span: Range | None
    levels: dict[int, tuple[int, ...]]
    missing: _Proviso

    def __bool__(self) -> bool:
        return self.span is not None or bool(self.levels) or self.missing is not None

    def __and__(self, other: "_Allowed") -> "_Allowed":
        return _Allowed(
            self.feature,
            None if self.span is None or other.span is None else self.span.intersect(other.span),
            {k: own + other.levels[k] for k, own in self.levels.items() if k in other.levels},
            None if self.missing is None or other.missing is None else self.missing + other.missing,
        )

    @cached_property
    def alternatives(self) -> list[str]:
        feature, levels = self.feature, levels_of(self.feature)
        found = [] if self.span is None else [range_text(feature, self.span)]
        groups: dict[str, list[Any]] = {}
        for level, proviso in self.levels.items():
            groups.setdefault(_proviso_text(proviso), []).append(levels[level])
        if self.missing == () and list(groups) == [""]:
            # With missing in, so are unseen levels, and naming those left out is as exact.
            shut_out = [level for k, level in enumerate(levels) if k not in self.levels]
            if 0 < 2 * len(shut_out) < len(self.levels):
                return [levels_text(feature, shut_out, negated=True), "missing"]
        found += [levels_text(feature, own) + proviso for proviso, own in groups.items()]
        if self.missing is not None:
            subject = "missing" if found else f"{name_text(feature)} is missing"
            found.append(subject + _proviso_text(self.missing))
        return found


def _proviso_text(proviso: tuple[int, ...]) -> str:
    nodes = "".join(f"[{node}]" for node in proviso if node != _IN_PART)
    return f" when sent to {nodes}" * bool(nodes) + " in part" * (_IN_PART in proviso)


def _allowed_by(tree: Tree, node: int, branch: int, destination: int) -> _Allowed:
    """The values of a node's feature that take a branch, or that STAY."""
    split, *surrogates = routing_splits(tree, node)
    feature = tree.features[split["feature"]]
    proviso: _Proviso = None
    if surrogates:
        proviso = (destination,)
    elif split["missing"] in (branch, SPREAD):
        proviso = () if split["missing"] == branch else (_IN_PART,)
    if not has_levels(feature):
        span = None if branch == STAY else branch_ranges(tree, split)[branch]
        return _Allowed(feature, span, {}, proviso)
    levels: dict[int, tuple[int, ...]] = {}
    for level, taken in enumerate(level_branches(tree, split).tolist()):
        if taken != UNKNOWN and taken == branch:
            levels[level] = ()
        elif taken == UNKNOWN and proviso is not None:
            levels[level] = proviso
    return _Allowed(feature, None, levels, proviso)


def _endings(tree: Tree, nodes: Iterable[int]) -> Iterator[tuple[int, list[_Allowed]]]:
    """Each node where a row can end, in preorder, with what its path allows of each feature."""
    paths: dict[int, dict[int, _Allowed]] = {0: {}}

    def narrowed(node: int, branch: int, destination: int) -> dict[int, _Allowed]:
        feature, path = int(tree.split_feature[node]), paths[node]
        allowed = _allowed_by(tree, node, branch, destination)
        return path | {feature: path[feature] & allowed if feature in path else allowed}

    for node in nodes:
        if node:
            paths[node] = narrowed(int(tree.parent[node]), int(tree.branch[node]), node)
        if tree.is_leaf[node] or tree.splits["missing"][tree.split_start[node]] == STAY:
            path = paths[node] if tree.is_leaf[node] else narrowed(node, STAY, node)
            if all(path.values()):
                yield node, list(path.values())


def tree_rules(predictor: Predictor, nodes: Iterable[int] | None = None) -> Rules:
    """The rules of all nodes, or of these, which are the top of the tree in preorder."""
    tree, rules = predictor.trees[0], []
    nodes = list(range(tree.n_nodes) if nodes is None else nodes)
    labels = None if predictor.classes is None else predictor.classes.tolist()
    ending_rows = tree.ending(tree.rows)
    for node, path in _endings(tree, nodes):
        conditions = tuple(
            f"({' or '.join(allowed.alternatives)})"
            if len(allowed.alternatives) > 1 and len(path) > 1
            else " or ".join(allowed.alternatives)
            for allowed in path
        )
        rows, shares = int(ending_rows[node]), predictor.values[0][node].tolist()
        rates = own_rates(predictor, node).tolist() if reweighting(predictor) else None
        rules.append(
            Rule(
                node,
                conditions,
                np.asarray(predictor.node_predictions[node]).item(),
                rows,
                None if labels is None else dict(zip(labels, shares, strict=True)),
                outcome_text(predictor, node, rows),
                rates and dict(zip(labels or (), rates, strict=True)),
            )
        )
    return Rules(rules, weighting_notes(predictor) + _notes(tree, nodes))


def _notes(tree: Tree, nodes: list[int]) -> list[str]:
    notes, in_part = [], False
    for node in (node for node in nodes if not tree.is_leaf[node]):
        split, *surrogates = routing_splits(tree, node)
        in_part |= not surrogates and split["missing"] == SPREAD
        if surrogates:
            notes.append(f"At [{node}], " + "\n".join(missing_rule(tree, node)))
    if in_part:
        notes.append(
            "A row that meets a rule in part is shared among the branches of a split, by their "
            "weights, and gets the weighted mean of its rules."
        )
    return notes + pooling_notes(tree)
