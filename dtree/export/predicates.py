"""A node's branches as SQL conditions."""

from collections.abc import Sequence

import numpy as np

from dtree.export.dialects import Dialect
from dtree.tree.branches import (
    UNKNOWN,
    Cut,
    branch_ranges,
    has_levels,
    level_branches,
    levels_of,
    routing_splits,
    wide_integers,
)
from dtree.tree.features import UNSIGNED_OFFSET
from dtree.tree.keys import key_floats
from dtree.tree.tree import HALF, INCLUSIVE, Tree


class Predicates:
    """Conditions that are TRUE for exactly the rows described, and FALSE or NULL for others."""

    def __init__(self, dialect: Dialect, trees: Sequence[Tree]) -> None:
        self.dialect, self._features, self._wide = dialect, trees[0].features, wide_integers(trees)
        self._operands: dict[int, str] = {}
        self._literals: dict[tuple[int, int], str] = {}

    def takes(self, tree: Tree, node: int, branch: int, or_unrouted: bool) -> str:
        """The rows that the node's splits send down a branch, and maybe those they cannot route."""
        splits = routing_splits(tree, node)
        if len(splits) > 1:
            verdicts = [self._verdict(tree, split, branch) for split in splits]
            return f"COALESCE({', '.join(verdicts + ['TRUE'] * or_unrouted)})"
        split, feature = splits[0], int(splits[0]["feature"])
        operand = self._operand(feature)
        if not has_levels(self._features[feature]):
            if not or_unrouted:
                return self._in_range(tree, split, branch)
            if branch_ranges(tree, split)[branch] is None:
                return f"{operand} IS NULL"
            return f"COALESCE({self._verdict(tree, split, branch)}, TRUE)"
        branches = level_branches(tree, split)
        if not or_unrouted:
            return self._among(feature, branches == branch)
        others = (branches != branch) & (branches != UNKNOWN)
        return f"{self._among(feature, others, negated=True)} OR {operand} IS NULL"

    def unrouted(self, tree: Tree, node: int) -> str:
        """The rows that none of the node's splits can route."""
        tests = []
        for split in routing_splits(tree, node):
            feature = int(split["feature"])
            test = f"{self._operand(feature)} IS NULL"
            if self._features[feature].is_category:
                known = level_branches(tree, split) != UNKNOWN
                test = f"({self._among(feature, known, negated=True)} OR {test})"
            tests.append(test)
        return " AND ".join(tests)

    def _verdict(self, tree: Tree, split: np.void, branch: int) -> str:
        """TRUE or FALSE as the split takes this branch or another; NULL if it cannot say."""
        feature = int(split["feature"])
        if has_levels(self._features[feature]):
            branches = level_branches(tree, split)
            own = self._among(feature, branches == branch)
            if not self._features[feature].is_category and (branches == branch).any():
                return own
            return f"CASE WHEN {self._among(feature, branches != UNKNOWN)} THEN {own} END"
        span = branch_ranges(tree, split)[branch]
        if span is not None and any(span):
            return self._in_range(tree, split, branch)
        known = f"{self._operand(feature)} IS NOT NULL"
        return f"CASE WHEN {known} THEN {'FALSE' if span is None else 'TRUE'} END"

    def _operand(self, index: int) -> str:
        if index not in self._operands:
            feature = self._features[index]
            column = self.dialect.column(feature)
            # An integer feature may arrive as floats, with NaN, as it may in `predict`.
            is_number = feature.kind in ("float", "integer") and index not in self._wide
            if is_number or any(isinstance(level, float) for level in feature.levels[:1]):
                column = self.dialect.as_double(column)
            self._operands[index] = column
        return self._operands[index]

    def _among(self, feature: int, chosen: np.ndarray, negated: bool = False) -> str:
        listed = [self._level(feature, level) for level in np.flatnonzero(chosen).tolist()]
        if not listed:
            return "TRUE" if negated else "FALSE"
        if len(listed) == 1:
            return f"{self._operand(feature)} {'<>' if negated else '='} {listed[0]}"
        return f"{self._operand(feature)} {'NOT IN' if negated else 'IN'} ({', '.join(listed)})"

    def _level(self, feature: int, level: int) -> str:
        if (feature, level) not in self._literals:
            own = self._features[feature]
            self._literals[feature, level] = self.dialect.level(own, levels_of(own)[level])
        return self._literals[feature, level]

    def _in_range(self, tree: Tree, split: np.void, branch: int) -> str:
        span, feature = branch_ranges(tree, split)[branch], int(split["feature"])
        if span is None:
            return "FALSE"
        tests = [self._compare(feature, cut, bool(below)) for below, cut in enumerate(span) if cut]
        return " AND ".join(tests) or f"{self._operand(feature)} IS NOT NULL"

    def _compare(self, index: int, cut: Cut, below: bool) -> str:
        feature, dialect = self._features[index], self.dialect
        inclusive = cut.tag == INCLUSIVE
        key = cut.key - inclusive
        if feature.kind == "float":
            threshold = dialect.number(key_floats(np.array([key]))[0])
        elif feature.kind != "integer":
            # A database may hold finer times than the feature did; `predict` rounds those down.
            if inclusive and feature.unit != "ns":
                key, inclusive = cut.key, False
            threshold = dialect.moment(feature, key, round_down=inclusive)
        elif cut.tag == HALF and index not in self._wide:
            threshold = dialect.number(key - 0.5)
        else:
            threshold = dialect.literal(key + UNSIGNED_OFFSET * (feature.unit == "uint64"))
        signs = (">", "<=") if inclusive else (">=", "<")
        return f"{self._operand(index)} {signs[below]} {threshold}"
