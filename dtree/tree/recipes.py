"""How a derived feature is computed from a table's own."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

MISSING_32 = int(np.iinfo(np.int32).min)


@dataclass(frozen=True)
class Recipe:
    """Its fields are numbers, text and tuples of those, so that a model file can hold them."""

    sources: tuple[int, ...]  # Places among the plain features, which come first in a tree's.

    def values(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        """From the sources' values as their features hold them, as its own feature holds them."""
        raise NotImplementedError

    def suits(self, feature: Any, sources: Sequence[Any]) -> bool:
        """Whether, as read from a file, it can compute this feature from these."""
        raise NotImplementedError


@dataclass(frozen=True)
class Lookup(Recipe):
    """A rank for each level of a category. A cut in the ranks parts two sets of levels."""

    ranks: str  # A byte for each level, in hexadecimal.

    @cached_property
    def table(self) -> np.ndarray:
        return np.append(np.frombuffer(bytes.fromhex(self.ranks), np.uint8), MISSING_32).astype(
            np.int32
        )

    def values(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        return self.table.take(np.maximum(columns[0], -1))

    def suits(self, feature: Any, sources: Sequence[Any]) -> bool:
        (source,) = sources
        return (feature.kind, source.kind, len(source.levels)) == (
            "integer",
            "nominal",
            len(self.table) - 1,
        )


RECIPES: dict[str, type[Recipe]] = {"Lookup": Lookup}
