"""Spells values of any type as levels, and reads classes back as values of their own type.

Levels are strings, int64s, float64s or booleans, which JSON, SQL and ONNX can all hold. A value of
another type becomes text that depends on the value alone, never on its unit, zone or scale.
"""

import re
import uuid
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dtree.tree.labels import typed_array

PERIOD, INTERVAL, UUID = "pandas.period", "pandas.interval", "arrow.uuid"
_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


def extension_name(kind: pa.DataType | None) -> str:
    return getattr(kind, "extension_name", "")


def to_pandas(values: pa.Array) -> Any:
    """An array of periods or intervals as pandas has it."""
    return values.type.to_pandas_dtype().__from_arrow__(values)


def as_levels(values: pa.Array) -> tuple[pa.Array, str]:
    """The values as levels, and what their text stands for, as in `Feature.unit`."""
    kind = values.type
    if pa.types.is_string(kind) or pa.types.is_boolean(kind):
        return values, ""
    if pa.types.is_floating(kind):
        return pc.add(values.cast(pa.float64()), 0.0), ""
    if pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        return _number_levels(values)
    if extension_name(kind) in (PERIOD, INTERVAL):
        text = pa.array(map(str, to_pandas(values)), pa.string())
        return pc.if_else(values.is_valid(), text, None), kind.extension_name.partition(".")[2]
    if isinstance(kind, pa.BaseExtensionType):
        return as_levels(values.storage)
    if pa.types.is_duration(kind):
        ticks, places = values.cast(pa.int64()).to_pylist(), -_DIGITS[kind.unit]
        seconds = [t if t is None else f"{number_text(Decimal(t).scaleb(places))} s" for t in ticks]
        return pa.array(seconds, pa.string()), "duration"
    if pa.types.is_date(kind):
        return values.cast(pa.date32(), safe=False).cast(pa.string()), "date"
    if pa.types.is_temporal(kind):
        return _clock_levels(values), "time" if pa.types.is_time(kind) else "timestamp"
    try:
        return values.cast(pa.string()), ""
    except pa.ArrowInvalid:
        return pa.array(map(_binary_text, values.to_pylist()), pa.string()), "binary"


def number_text(value: Any) -> str:
    """Every digit of a number, and no needless one."""
    text = f"{Decimal(str(value)):f}"
    return text.rstrip("0").removesuffix(".") if "." in text else text


def as_decimal_levels(levels: pa.Array) -> pa.Array:
    return pa.array([v if v is None else number_text(v) for v in levels.to_pylist()], pa.string())


def _number_levels(values: pa.Array) -> tuple[pa.Array, str]:
    """Floats and integers of over 15 digits never meet, even as the levels of two partitions."""
    with suppress(pa.ArrowInvalid):
        whole = values.cast(pa.int64())
        if getattr(values.type, "scale", 0) <= 0:
            return whole, ""
        if all(abs(end or 0) < 10**15 for end in pc.min_max(whole).as_py().values()):
            return whole, ""
    numbers = values.drop_null().to_pylist()
    # A float tells apart all numbers of up to 15 digits.
    if all(len(number_text(number).lstrip("-0.").replace(".", "")) <= 15 for number in numbers):
        return values.cast(pa.string()).cast(pa.float64()), ""
    return as_decimal_levels(values), "decimal"


def _clock_levels(values: pa.Array) -> pa.Array:
    zoned = getattr(values.type, "tz", None) is not None
    text = (values.cast(pa.timestamp(values.type.unit)) if zoned else values).cast(pa.string())
    text = pc.replace_substring_regex(text, r"(\.\d*[1-9])0*$|\.0*$", r"\1")
    if zoned:
        return pc.binary_join_element_wise(text, "UTC", " ")
    return pc.replace_substring_regex(text, " 00:00:00$", "")


def _binary_text(value: bytes | None) -> str | None:
    try:
        return None if value is None else value.decode()
    except UnicodeDecodeError:
        return f"0x{value.hex()}"  # type: ignore[union-attr]


def binary_value(level: str) -> bytes:
    """The inverse of a binary value's spelling."""
    if re.fullmatch("0x([0-9a-f]{2})+", level):
        if _binary_text(value := bytes.fromhex(level[2:])) == level:
            return value
    return level.encode()


def interval_parts(level: str) -> tuple[str, str, str] | None:
    """The text of an interval's bounds, and its closed sides as pandas names them."""
    if not (found := re.fullmatch(r"([\[(])(.+), (.+)([\])])", level)):
        return None
    sides = {"(]": "right", "[)": "left", "[]": "both", "()": "neither"}
    return found[2], found[3], sides[found[1] + found[4]]


def level_values(levels: Sequence[Any], kind: pa.DataType) -> np.ndarray:
    """The values of this type that were spelled as these levels."""
    if pa.types.is_decimal(kind):
        values: Any = [Decimal(str(level)) for level in levels]
    elif pa.types.is_integer(kind) and any(level > 2**63 - 1 for level in map(int, levels)):
        return np.array([int(level) for level in levels], np.uint64)
    elif not isinstance(levels[0], str):
        return np.array(levels)
    elif extension_name(kind) in (PERIOD, INTERVAL) or pa.types.is_temporal(kind):
        values = [_pandas_value(level, kind) for level in levels]
    elif extension_name(kind) == UUID:
        values = [uuid.UUID(bytes=binary_value(level)) for level in levels]
    elif "binary" in str(getattr(kind, "storage_type", kind)):
        values = [binary_value(level) for level in levels]
    else:
        values = levels
    return typed_array(values)


def _pandas_value(level: str, kind: pa.DataType) -> Any:
    import pandas as pd

    if extension_name(kind) == PERIOD:
        return pd.Period(level, kind.freq)
    if parts := interval_parts(level):
        return pd.Interval(*(_bound(text, kind.subtype) for text in parts[:2]), parts[2])
    if pa.types.is_time(kind):
        return pd.Timestamp(f"1970-01-01 {level}").time()
    if pa.types.is_date(kind) and " " not in level:
        return pd.Timestamp(level).date()
    if pa.types.is_duration(kind):
        ticks = Decimal(level.removesuffix(" s")).scaleb(_DIGITS[kind.unit])
        return pd.Timedelta(np.timedelta64(int(ticks), kind.unit) if ticks % 1 == 0 else level)
    moment, zone = pd.Timestamp(level), getattr(kind, "tz", None)
    # Another partition may have had a finer unit than this type.
    if (own := moment.as_unit(getattr(kind, "unit", "s"))) == moment:
        moment = own
    return moment.tz_convert(zone) if zone else moment


def _bound(text: str, kind: pa.DataType) -> Any:
    import pandas as pd

    if pa.types.is_duration(kind):
        return pd.Timedelta(text)
    if pa.types.is_timestamp(kind):
        return _pandas_value(text, kind)
    return int(text) if pa.types.is_integer(kind) else float(text)
