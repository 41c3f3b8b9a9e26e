"""SQL Server and Oracle, where a condition is not a value, and most literals are spelled apart."""

import math
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from dtree.export.dialects import Dialect, standard_name
from dtree.tree.features import Feature

_LONGEST_NAME = 128


def make_dialect(
    name: str, features: Sequence[Feature], columns: Mapping[str, str] | None, table: str | None
) -> Dialect:
    kind = {"tsql": SqlServer, "oracle": Oracle}.get(standard_name(name), Dialect)
    return kind(name, features, columns, table)


def _is_text(feature: Feature) -> bool:
    return feature.unit in ("", "period", "interval") and str in map(type, feature.levels[:1])


class SqlServer(Dialect):
    has_booleans = False
    deepest_case = 8  # It allows ten, and an ensemble puts its trees inside one.

    def identifier(self, name: str) -> str:
        if len(name) > _LONGEST_NAME:
            raise self.refusal(f"{name!r} is too long for a name. Rename it with `columns`.")
        return super().identifier(name)

    def column(self, feature: Feature) -> str:
        """Its = ignores final spaces and, by default, case. A mark at the end keeps the spaces."""
        exactly = " + N'.' COLLATE Latin1_General_100_BIN2"
        return super().column(feature) + exactly * _is_text(feature)

    def compared(self, feature: Feature, level: Any) -> str:
        return self.level(feature, f"{level}." if _is_text(feature) else level)

    def as_double(self, column: str) -> str:
        return f"CAST({column} AS FLOAT)"

    def number(self, value: float) -> str:
        if math.isinf(value) or 0 < abs(value) < sys.float_info.min:
            raise self.refusal(f"its floats cannot hold {value}.")
        text = repr(float(value))
        return text if "e" in text else f"{text.removesuffix('.0')}e0"

    def literal(self, value: Any) -> str:
        text = super().literal(int(value) if isinstance(value, bool) else value)
        if not isinstance(value, str):
            return text
        # A backslash before a line break would join the lines, even inside a string.
        return "N" + re.sub(r"\\(?=[\r\n])", r"\\' + N'", text)

    def _moment(self, feature: Feature, text: str, is_fine: bool) -> str:
        kind = {"date": "DATE", "time": "TIME", "timestamp": "DATETIME2"}[feature.kind]
        if feature.zoned:
            text, kind = f"{text}+00:00", "DATETIMEOFFSET"
        return f"CAST('{text}' AS {kind})"


class Oracle(Dialect):
    has_booleans = False

    def identifier(self, name: str) -> str:
        if '"' in name or len(name.encode()) > _LONGEST_NAME:
            raise self.refusal(f"{name!r} cannot be a name there. Rename it with `columns`.")
        return super().identifier(name)

    def column(self, feature: Feature) -> str:
        if "" in feature.levels:
            raise self.refusal(f"{feature.name!r} has the level '', which it takes for NULL.")
        return super().column(feature)

    def as_double(self, column: str) -> str:
        return f"NANVL(CAST({column} AS BINARY_DOUBLE), NULL)"

    def number(self, value: float) -> str:
        if math.isinf(value):
            return "-" * (value < 0) + "BINARY_DOUBLE_INFINITY"
        return f"{float(value)!r}d"

    def literal(self, value: Any) -> str:
        if value == "":
            raise self.refusal("it takes the text '' for NULL.")
        return super().literal(int(value) if isinstance(value, bool) else value)

    def _moment(self, feature: Feature, text: str, is_fine: bool) -> str:
        keyword = "DATE" if feature.kind == "date" else "TIMESTAMP"
        return f"{keyword} '{text}{' +00:00' * feature.zoned}'"

    def _duration(self, microseconds: int) -> str:
        seconds, fraction = divmod(abs(microseconds), 10**6)
        clock = f"{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:06}"
        return (
            f"INTERVAL '{'-' * (microseconds < 0)}{seconds // 86400} {clock}' DAY(9) TO SECOND(6)"
        )

    def _has_nanoseconds(self, feature: Feature) -> bool:
        return feature.kind == "timestamp"
