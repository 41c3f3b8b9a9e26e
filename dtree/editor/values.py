"""Cut-offs and groups of levels as a person gives them, and as a split holds them."""

import math
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from dtree.data.columns.column import to_column
from dtree.data.columns.conforming import conform
from dtree.tree.branches import has_levels, levels_of
from dtree.tree.features import Feature
from dtree.tree.keys import LARGEST, MISSING, float_keys, key_floats
from dtree.tree.tree import HALF, WHOLE, integer_thresholds

_NANOSECONDS = {"": 86_400 * 10**9, "us": 1000, "ns": 1}


def as_list(given: Any) -> list[Any]:
    """One value, or several."""
    return list(given) if pd.api.types.is_list_like(given) else [given]


def cut_of(feature: Feature, value: Any) -> tuple[int, int]:
    """The key and tag of the cut that sends lower values one way, and this one the other."""
    if feature.kind in ("nominal", "empty"):
        raise ValueError(f"{feature.name!r} has no order to cut. Split it into groups of levels.")
    if feature.kind == "ordered":
        return _level_of(feature, value), WHOLE
    try:
        key, tag = _number_cut(feature, value)
        if not MISSING < key <= LARGEST:
            raise OverflowError
    except (TypeError, ValueError, OverflowError):
        raise ValueError(
            f"{value!r} cannot be a cut-off for {feature.name!r}, which holds {feature.kind}s."
        ) from None
    return key, tag


def _number_cut(feature: Feature, value: Any) -> tuple[int, int]:
    value = value.item() if isinstance(value, np.generic) and value.dtype.kind in "biuf" else value
    is_number = isinstance(value, Real | Decimal)
    if pd.isna(value) or is_number != (feature.kind in ("float", "integer", "boolean")):
        raise TypeError
    if feature.kind == "float":
        return int(float_keys(np.array([float(value)]))[0]), WHOLE
    if is_number:
        exact = Fraction(value)
        return feature.key_of(math.ceil(exact)), HALF if exact.denominator == 2 else WHOLE
    if feature.kind in ("date", "timestamp"):
        moment = pd.Timestamp(value)
        if moment.tzinfo and not feature.zoned:
            raise TypeError
        moment = moment.to_datetime64()
    else:
        moment = pd.Timedelta(str(value) if feature.kind == "time" else value).to_timedelta64()
    tick = pd.Timedelta(f"1{np.datetime_data(moment.dtype)[0]}").value
    return -(-int(moment.astype(np.int64)) * tick // _NANOSECONDS[feature.unit]), WHOLE


def cuts_of(feature: Feature, values: Any) -> tuple[np.ndarray, np.ndarray]:
    """The ascending keys and tags of some cut-offs."""
    cuts = sorted(cut_of(feature, value) for value in as_list(values))
    keys, tags = np.array(cuts, np.int64).reshape(-1, 2).T
    if (keys[1:] == keys[:-1]).any():
        raise ValueError(f"Two of the cut-offs for {feature.name!r} part the same values.")
    return keys, tags


def values_at(feature: Feature, keys: np.ndarray, tags: np.ndarray) -> np.ndarray:
    """The cut-offs that `cut_of` would turn into these keys."""
    if feature.kind == "float":
        return key_floats(keys)
    if feature.kind == "ordered":
        return np.array(feature.levels, object)[keys]
    if feature.kind in ("integer", "boolean"):
        if feature.unit or np.abs(keys).max(initial=0) >= 2**52:
            return np.frompyfunc(feature.whole_of, 1, 1)(keys.astype(object))
        return integer_thresholds(keys, tags)
    kind = "datetime64" if feature.kind in ("date", "timestamp") else "timedelta64"
    return keys.astype(f"{kind}[{feature.unit or 'D'}]")


def _levels(feature: Feature) -> tuple[Any, ...]:
    return levels_of(feature) if has_levels(feature) else ()


def _level_of(feature: Feature, value: Any) -> int:
    if value not in (levels := _levels(feature)):
        with suppress(TypeError, ValueError):
            given = to_column(feature.name, pd.Series([value]), "the step", as_category=True)
            if feature.is_category and (level := int(conform(given, feature)[0])) >= 0:
                return level
        shown = ", ".join(map(repr, levels[:12])) + ", ..." * (len(levels) > 12)
        raise ValueError(f"{value!r} is not a level of {feature.name!r}. Its levels are {shown}.")
    return levels.index(value)


def spelled(feature: Feature, value: Any) -> Any:
    """A cut-off or level as a number or text that means the same, for JSON and for source code."""
    if feature.is_category:
        if type(value) is type(feature.levels[0]):
            return value
        return feature.levels[_level_of(feature, value)]
    if isinstance(value, np.timedelta64):
        return str(pd.Timedelta(value))
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        value = value.item()
    if isinstance(value, Real | Decimal):
        number = float(value)
        if feature.kind != "float" and not (number == value and number % 1):
            return math.ceil(value)  # A float could not hold every such cut-off.
        return int(number) if number.is_integer() and abs(number) < 2**53 else number
    return str(value)


def groups_of(
    feature: Feature, groups: Sequence[Any], others: str = "branch"
) -> tuple[np.ndarray, np.ndarray, int]:
    """The keys, tags and number of branches. The `others`, in no group, may make one more."""
    if others not in ("branch", "missing"):
        raise ValueError(f"others must be 'branch' or 'missing', not {others!r}.")
    if not _levels(feature):
        raise ValueError(f"{feature.name!r} has no levels to group. Split it at cut-offs.")
    members = [as_list(group) for group in as_list(groups)]
    if not members or not all(members):
        raise ValueError("Give at least one group, and at least one level in each.")
    branch = np.full(len(_levels(feature)), len(members))
    places = {level: place for place, level in enumerate(_levels(feature))}
    for number, group in enumerate(members):
        for value in group:
            known = isinstance(value, str | int) and value in places
            level = places[value] if known else _level_of(feature, value)
            if branch[level] not in (number, len(members)):
                raise ValueError(f"The level {value!r} of {feature.name!r} is in two groups.")
            branch[level] = number
    n_branches = int(branch.max()) + 1
    if feature.kind == "nominal":
        keys = np.flatnonzero(branch < len(members) + (others == "branch"))
        return keys, branch[keys], int(branch[keys].max()) + 1
    keys = np.flatnonzero(np.diff(branch)) + 1
    if len(keys) >= n_branches:
        raise ValueError(
            f"{feature.name!r} is ordered, so each group, and the levels that no group lists, "
            "must be a run of neighbours."
        )
    return keys, np.full(len(keys), HALF if feature.kind == "boolean" else WHOLE), n_branches
