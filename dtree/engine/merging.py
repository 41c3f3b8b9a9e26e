"""The commonest ways to merge what a pass's tasks return."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np


def add_up(parts: list[Any]) -> Any:
    """Their sum. A lone part is not copied."""
    return sum(parts[1:], parts[0])


def add_integers(parts: list[np.ndarray]) -> np.ndarray:
    """As `add_up`, for large arrays of one type, with one new array however many they are."""
    total = add_up(parts[:2])
    for part in parts[2:]:
        total += part
    return total


def each(merge: Callable[[list[Any]], Any]) -> Callable[[list[Any]], list[Any]]:
    """The merge for parts that are lists, whose items are merged place by place."""
    return partial(_merge_each, merge)


def _merge_each(merge: Callable[[list[Any]], Any], parts: list[Any]) -> list[Any]:
    return [merge(list(same)) for same in zip(*parts, strict=True)]
