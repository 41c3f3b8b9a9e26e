"""Finds a column's values among a feature's levels: by value, whatever the type of either."""

import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dtree.data.columns.column import Column, filled
from dtree.data.columns.level_types import (
    as_decimal_levels,
    as_levels,
    binary_value,
    interval_parts,
    level_values,
)
from dtree.data.columns.text_values import read_text
from dtree.data.csv.types import Options
from dtree.tree.features import Feature
from dtree.tree.keys import MISSING_32

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_FAMILIES = {"date": "timestamp", "decimal": "number"}


def family(unit: str, kind: pa.DataType) -> str:
    """What levels can be compared as. Plain text, "", may spell any of the others."""
    return _FAMILIES.get(unit, unit) if pa.types.is_string(kind) else "number"


def level_indices(dictionary: pa.Array, levels: Sequence[Any]) -> np.ndarray:
    """Each dictionary entry's position among levels of the same spelling, or the missing value."""
    known = pa.array(levels, None if len(levels) else dictionary.type)
    if known.type != dictionary.type:
        if pa.types.is_string(known.type):
            dictionary = as_decimal_levels(dictionary)
        else:
            known, dictionary = (a.cast(pa.float64(), False) for a in (known, dictionary))
    return filled(pc.index_in(dictionary, value_set=known), pa.int32())


def match_levels(column: Column, feature: Feature) -> np.ndarray | None:
    """As `level_indices`, for any spellings. None if the two cannot have a value in common."""
    dictionary = column.dictionary
    assert dictionary is not None
    if not feature.levels or not len(dictionary):
        return np.full(len(dictionary), MISSING_32, np.int32)
    levels = pa.array(feature.levels)
    own, other = family(column.feature.unit, dictionary.type), family(feature.unit, levels.type)
    places = np.full(len(dictionary), MISSING_32, np.int32)
    if dictionary.type == levels.type:
        places = level_indices(dictionary, levels)
        spelled_once = (
            own == other
            and own not in ("", "interval", "timestamp")
            and dictionary.type != pa.float64()
        )
        if spelled_once or places.min() >= 0:
            return places
    if not own and not other and spells_dates(feature):
        if (dates := _as_times(dictionary)) is not None:
            return level_indices(dates, levels)
    if not own and not other:
        return places
    if not feature.unit and (ticks := _as_ticks(column, feature)) is not None:
        return level_indices(ticks, levels)
    if own and other and own != other:
        return None
    given, known = _keys(dictionary, own, own or other), _keys(levels, other, own or other)
    kinds = [{type(key) for key in keys if key is not None} for keys in (given, known)]
    if not kinds[0] & kinds[1] and places.max() < 0:
        return None
    # A value that two levels spell, as 7 is by "7" and "007", is neither.
    found: dict[Any, int] = {}
    for place, key in enumerate(known):
        found[key] = MISSING_32 if key in found else place
    found[None] = MISSING_32
    return np.where(places >= 0, places, [found.get(key, MISSING_32) for key in given])


def spells_dates(feature: Feature) -> bool:
    """Whether its levels are dates, which text may spell in other ways."""
    return all(isinstance(own, str) and _ISO_DATE.fullmatch(own) for own in feature.levels)


def _as_times(text: pa.Array) -> pa.Array | None:
    """The levels of the dates or times that the text spells, if it does."""
    with suppress(ValueError):
        values = read_text(text, Feature("", "nominal"), "", Options.configured())
        if values is not None and pa.types.is_temporal(values.type):
            return as_levels(values)[0]
    return None


class _Instant(str):
    """A timestamp with a zone, which no clock reading can equal."""


def _keys(levels: pa.Array, own: str, shared: str) -> list[Any]:
    """Keys that are equal where the values are; None for text that spells no such value."""
    if shared in ("timestamp", "time") and not own:
        if (times := _as_times(levels)) is not None:
            levels = times
        elif shared == "time" or not pc.any(pc.match_substring_regex(levels, r"^\d{4}-")).as_py():
            return [None] * len(levels)
    values = levels.to_pylist()
    if shared == "number":
        return list(map(_number, values))
    if shared == "interval":
        found = map(interval_parts, values)
        return [
            parts and tuple(_number(part) or part.strip("0.") for part in parts) for parts in found
        ]
    if shared == "binary":
        return _binary_keys(values, own)
    return [_Instant(v) if v is not None and v.endswith(" UTC") else v for v in values]


def _number(level: Any) -> Decimal | None:
    if isinstance(level, float) and abs(level) < 1e7 and float(np.float32(level)) == level:
        level = np.float32(level)  # Its shortest spelling is the number that was meant.
    text = str(level).strip().lower()
    try:
        number = Decimal({"true": "1", "false": "0"}.get(text, text))
    except InvalidOperation:
        return None
    return None if number.is_nan() else number


def _binary_keys(levels: list[str], own: str) -> list[bytes]:
    # Format 1 has every level in bare hexadecimal if any is not UTF-8.
    with suppress(ValueError):
        if not own:
            return [bytes.fromhex(level) for level in levels]
    return list(map(binary_value, levels))


def _as_ticks(column: Column, feature: Feature) -> pa.Array | None:
    """Format 1 may have periods as pandas numbers them, and durations as digits with no unit."""
    first, kind = feature.levels[0], column.written
    if kind is None or column.feature.unit not in ("period", "duration"):
        return None
    values = level_values(column.dictionary.to_pylist(), kind)  # type: ignore[union-attr]
    if column.feature.unit == "period":
        return pa.array([value.ordinal for value in values]) if isinstance(first, int) else None
    is_ticks = isinstance(first, str) and first.removeprefix("-").isdigit()
    return pa.array(values.astype(np.int64)).cast(pa.string()) if is_ticks else None
