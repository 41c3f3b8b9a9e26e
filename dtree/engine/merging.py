"""The commonest ways to merge what a pass's tasks return."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dtree.engine.memory import working_array


def add_up(parts: list[Any]) -> Any:
    """Their sum. A lone part is not copied."""
    return sum(parts[1:], parts[0])


def add_integers(parts: list[np.ndarray]) -> np.ndarray:
    """As `add_up`, for large arrays of int64s, with one new array however many they are."""
    if len(parts) == 1:
        return parts[0]
    total = np.add(parts[0], parts[1], out=working_array(np.empty, parts[0].shape))
    for part in parts[2:]:
        total += part
    return total


def each(merge: Callable[[list[Any]], Any]) -> Callable[[list[Any]], list[Any]]:
    """The merge for parts that are lists, whose items are merged place by place."""
    return partial(_merge_each, merge)


def _merge_each(merge: Callable[[list[Any]], Any], parts: list[Any]) -> list[Any]:
    return [merge(list(same)) for same in zip(*parts, strict=True)]
