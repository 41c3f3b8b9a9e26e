"""A node's branches as conditions in any language that has "and", "or" and comparisons."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, TypeVar

import numpy as np

from dtree.tree.branches import (
    UNKNOWN,
    Cut,
    branch_ranges,
    has_levels,
    level_branches,
    routing_splits,
)
from dtree.tree.features import Feature
from dtree.tree.keys import key_floats
from dtree.tree.tree import HALF, INCLUSIVE, Tree

Test = TypeVar("Test")


def bound(feature: Feature, cut: Cut, below: bool, is_wide: bool = False) -> tuple[str, float]:
    """The sign and the threshold of one side of a cut. A date or time is the count that it has."""
    inclusive = cut.tag == INCLUSIVE
    threshold: float = cut.key - inclusive
    if feature.kind == "float":
        threshold = float(key_floats(np.array([threshold]))[0]) + 0.0
    elif feature.kind == "integer" and cut.tag == HALF and not is_wide:
        threshold -= 0.5
    elif feature.kind == "integer":
        threshold = feature.whole_of(cut.key) - inclusive
    return ((">", "<=") if inclusive else (">=", "<"))[below], threshold


class Conditions(ABC, Generic[Test]):
    """Each holds for exactly the rows described. None is negated, so for other rows it may be
    false or, as in SQL, unknown."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self.features = features

    @abstractmethod
    def constant(self, holds: bool) -> Test: ...

    @abstractmethod
    def join(self, every: bool, tests: Sequence[Test]) -> Test:
        """That all of two or more tests hold, or that any does."""

    @abstractmethod
    def missing(self, index: int, is_missing: bool = True) -> Test: ...

    @abstractmethod
    def among(self, index: int, levels: list[int], negated: bool) -> Test:
        """That a feature has one of these levels, or a value that is none of them."""

    @abstractmethod
    def compare(self, index: int, cut: Cut, below: bool) -> Test: ...

    def takes(self, tree: Tree, node: int, branch: int, or_unrouted: bool) -> Test:
        """The rows that the node's splits send down a branch, and maybe those they cannot route."""
        *earlier, last = routing_splits(tree, node)
        test = self._sends(tree, last, branch, or_unrouted)
        for split in earlier[::-1]:
            passed_on = self._all([self._unknown(tree, split), test])
            test = self._any([self._sends(tree, split, branch, False), passed_on])
        return self._written(test)

    def unrouted(self, tree: Tree, node: int) -> Test:
        """The rows that none of the node's splits can route."""
        unknown = [self._unknown(tree, split) for split in routing_splits(tree, node)]
        return self._written(self._all(unknown))

    def both(self, tests: Sequence[Test]) -> Test:
        return self._written(self._all(tests))

    def _sends(self, tree: Tree, split: np.void, branch: int, or_unknown: bool) -> Test | bool:
        index = int(split["feature"])
        if has_levels(self.features[index]):
            branches = level_branches(tree, split)
            if or_unknown:
                return self._outside(index, (branches != branch) & (branches != UNKNOWN))
            return self._inside(index, branches == branch)
        span, test = branch_ranges(tree, split)[branch], False
        if span is not None:
            tests = [self.compare(index, cut, bool(i)) for i, cut in enumerate(span) if cut]
            test = self._all(tests or [self.missing(index, False)])  # type: ignore[assignment]
        return self._any([test, self.missing(index)]) if or_unknown else test

    def _unknown(self, tree: Tree, split: np.void) -> Test | bool:
        index = int(split["feature"])
        if not self.features[index].is_category:
            return self.missing(index)
        return self._outside(index, level_branches(tree, split) != UNKNOWN)

    def _inside(self, index: int, chosen: np.ndarray) -> Test | bool:
        return bool(chosen.any()) and self.among(index, np.flatnonzero(chosen).tolist(), False)

    def _outside(self, index: int, chosen: np.ndarray) -> Test | bool:
        if not chosen.any():
            return True
        other = self.among(index, np.flatnonzero(chosen).tolist(), True)
        return self._any([other, self.missing(index)])

    def _all(self, tests: Sequence[Test | bool], every: bool = True) -> Test | bool:
        if any(test is (not every) for test in tests):
            return not every
        left = [test for test in tests if not isinstance(test, bool)]
        return self.join(every, left) if len(left) > 1 else left[0] if left else every

    def _any(self, tests: Sequence[Test | bool]) -> Test | bool:
        return self._all(tests, every=False)

    def _written(self, test: Test | bool) -> Test:
        return self.constant(test) if isinstance(test, bool) else test


class _Alternatives(str):
    """Text that needs brackets inside an "and"."""


class TextConditions(Conditions[str]):
    AND, OR = " AND ", " OR "

    def join(self, every: bool, tests: Sequence[str]) -> str:
        if not every:
            return _Alternatives(self.OR.join(tests))
        return self.AND.join(f"({t})" if isinstance(t, _Alternatives) else t for t in tests)
