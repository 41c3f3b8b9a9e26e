"""Functions whose source goes into exported Python, so they use only the standard library."""

import datetime
import decimal
import re
from typing import Any

NAN = float("nan")


def _is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def _number(value: Any) -> Any:
    """NaN, for a missing value, fails every comparison. Integers keep all their digits."""
    if _is_missing(value) or value == "":
        return NAN
    if isinstance(value, (str, decimal.Decimal)):
        return int(value) if str(value).strip().lstrip("+-").isdigit() else float(value)
    return int(value) if hasattr(value, "__index__") else float(value)


def _spelled(value: Any, pattern: str, group: str, missing: tuple) -> Any:
    """A number, which may be text as the training rows had it: `1.234,5`, `($5)` or `13.5%`."""
    if not isinstance(value, str):
        return _number(value)
    if (text := value.strip()).lower() in missing:
        return NAN
    if not re.match(pattern, text, re.ASCII):
        raise ValueError(f"{value!r} is not a number as the training rows spelled them.")
    sign = "-" * (text[0] in "(\u2212" or text[-1] == "-")
    bare = re.sub(rf"[{group}\s'()%$\xa3\xa5\u20ac\u2019\u2212]|-$", "", text).replace(",", ".")
    return _number(sign + bare + "e-2" * text.endswith("%"))


def _boolean(value: Any) -> Any:
    if isinstance(value, str):
        return {"true": True, "1": True, "false": False, "0": False, "": None}[value.lower()]
    return None if _is_missing(value) else bool(value)


def _text(value: Any) -> Any:
    if _is_missing(value):
        return None
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _decimal(value: Any) -> Any:
    return None if _is_missing(value) else decimal.Decimal(str(value))


def _count(value: Any, nanoseconds: int) -> Any:
    """A date or time as a count of units of this length, since 1970 in UTC or since midnight."""
    if _is_missing(value) or value == "":
        return NAN
    if isinstance(value, str):
        kind: Any = datetime.time if value[2:3] == ":" else datetime.datetime
        value = kind.fromisoformat(value.replace("Z", "+00:00"))
    if hasattr(value, "astype"):  # NumPy's.
        if nanoseconds == 1:
            return int(value.astype(value.dtype.char + "8[ns]").astype("int64"))
        value = value.astype(value.dtype.char + "8[us]").item()
    finer = getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0)  # pandas'.
    if isinstance(value, datetime.timedelta):
        seconds, microseconds = value.days * 86400 + value.seconds, value.microseconds
    else:
        seconds = microseconds = 0
        if isinstance(value, datetime.date):
            seconds = (value.toordinal() - 719163) * 86400
        if hasattr(value, "hour"):
            offset = value.utcoffset() or datetime.timedelta()
            seconds += value.hour * 3600 + value.minute * 60 + value.second
            seconds, microseconds = seconds - int(offset.total_seconds()), value.microsecond
    return ((seconds * 10**6 + microseconds) * 1000 + finer) // nanoseconds


def _ends(steps: dict, x: dict) -> list:
    """The nodes where a row ends, with its share in each. A step gives a node, or their shares."""
    ends: list = []
    waiting = [(0, 1.0)]
    while waiting:
        node, share = waiting.pop()
        step = steps[node](x) if node in steps else node
        if isinstance(step, dict):
            waiting += [(child, share * part) for child, part in step.items()]
        else:
            (ends if step == node else waiting).append((step, share))
    return ends
