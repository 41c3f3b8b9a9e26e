"""Classes that JSON has no type for: times, decimals, bytes, UUIDs, periods and intervals."""

import datetime
import uuid
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa


def typed_array(labels: Sequence[Any]) -> np.ndarray:
    """An array of NumPy's own type for timestamps with no zone and durations; else of objects."""
    if all(hasattr(label, "to_numpy") and not getattr(label, "tz", None) for label in labels):
        return np.array([label.to_numpy() for label in labels])
    return np.fromiter(labels, object, len(labels))


def plain_labels(classes: np.ndarray) -> np.ndarray:
    """The inverse of `typed_array`, since `tolist` would turn nanoseconds into integers."""
    if classes.dtype.kind not in "mM":
        return classes
    import pandas as pd

    return pd.Index(classes).to_numpy(object)


def describe_label(label: Any) -> list[Any] | None:
    """A label as its type and plain values, or None if it is of no type that a class can have."""
    if isinstance(label, Decimal):
        return ["decimal", str(label)]
    if isinstance(label, uuid.UUID):
        return ["uuid", str(label)]
    if isinstance(label, bytes):
        return ["bytes", label.hex()]
    import pandas as pd

    if isinstance(label, datetime.datetime | np.datetime64):
        moment = pd.Timestamp(label)
        zone = pa.scalar(moment).type.tz
        return ["timestamp", int(moment.to_numpy().astype(np.int64)), moment.unit, zone]
    if isinstance(label, datetime.timedelta | np.timedelta64):
        span = pd.Timedelta(label)
        return ["duration", int(span.to_numpy().astype(np.int64)), span.unit]
    if isinstance(label, datetime.date | datetime.time):
        return ["date" if isinstance(label, datetime.date) else "time", label.isoformat()]
    if isinstance(label, pd.Period):
        return ["period", label.ordinal, label.freqstr]
    if isinstance(label, pd.Interval):
        bounds = [describe_label(b) or np.asarray(b).item() for b in (label.left, label.right)]
        return ["interval", *bounds, label.closed]
    return None


def rebuild_label(described: Any) -> Any:
    """The inverse of `describe_label`."""
    import pandas as pd

    match described:
        case int() | float():
            return described
        case ["decimal", str(text)]:
            return Decimal(text)
        case ["uuid", text]:
            return uuid.UUID(text)
        case ["bytes", text]:
            return bytes.fromhex(text)
        case ["timestamp", ticks, unit, str() | None as zone]:
            moment = pd.Timestamp(np.datetime64(ticks, unit))
            # Arrow takes only names of zones and offsets, where pandas would also open a path.
            own = zone and pa.scalar(0, pa.timestamp("s", zone)).as_py().tzinfo
            return moment.tz_localize("UTC").tz_convert(own) if own else moment
        case ["duration", ticks, unit]:
            return pd.Timedelta(np.timedelta64(ticks, unit))
        case ["date", text]:
            return datetime.date.fromisoformat(text)
        case ["time", text]:
            return datetime.time.fromisoformat(text)
        case ["period", ordinal, frequency]:
            return pd.Period(ordinal=ordinal, freq=frequency)
        case ["interval", left, right, closed]:
            return pd.Interval(rebuild_label(left), rebuild_label(right), closed)
    raise ValueError("invalid label")
