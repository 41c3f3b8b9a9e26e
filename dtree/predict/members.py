"""The values of a forest's nodes, worked out a tree at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dtree.tree.tree import Tree


@dataclass(eq=False)
class MemberValues(Sequence[np.ndarray]):
    """Reading a tree's values keeps them, and its arrays. Predicting needs only `of`."""

    trees: Sequence[Tree]
    rules: Sequence[Callable[[Tree], Any]]  # Each gives the predictor of a tree on its own.
    share: float
    n_jobs: int | None

    def of(self, number: int, tree: Tree) -> np.ndarray:
        """Given that tree, or the top of it."""
        return self.rules[number](tree).values[0] * self.share

    @cached_property
    def _kept(self) -> dict[int, np.ndarray]:
        return {}

    def __len__(self) -> int:
        return len(self.trees)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(numbers := range(len(self))[index], range):
            return [self[number] for number in numbers]
        if numbers not in self._kept:
            self._kept[numbers] = self.of(numbers, self.trees[numbers])
        return self._kept[numbers]

    def __reduce__(self) -> tuple[Any, ...]:
        return MemberValues, (self.trees, self.rules, self.share, self.n_jobs)
