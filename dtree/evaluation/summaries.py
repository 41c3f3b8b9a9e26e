"""A result that is computed once, and then given as text, HTML or JSON."""

import html
import json
import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

_STYLE = (
    ":root{color-scheme:light dark;font:15px system-ui,sans-serif}body{margin:2em}"
    "table{border-collapse:collapse;border:0;font-variant-numeric:tabular-nums}"
    "td,th{padding:.25em .7em;text-align:right;border:0;border-bottom:1px solid #8884}"
)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Summary:
    def _shown(self) -> dict[str, pd.DataFrame | None]:
        """The tables by title. A line with no table is a remark."""
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        """Everything, as values that JSON can hold. A figure that is not finite is None."""
        listed = (field.name for field in fields(self) if not field.name.startswith("_"))
        return {name: plain(getattr(self, name)) for name in listed}

    def to_json(self) -> str:
        """`to_dict` as text."""
        return json.dumps(self.to_dict(), indent=2, default=str)

    def to_html(self) -> str:
        """What prints, as one page that needs no script or network."""
        title = html.escape(next(iter(self._shown())))
        head = f'<meta charset="utf-8"><title>{title}</title><style>{_STYLE}</style>'
        return f'<!DOCTYPE html>\n<html lang="en">{head}\n{self._repr_html_()}</html>\n'

    def __repr__(self) -> str:
        return "\n".join(
            title if table is None else f"{title}\n{table_text(table)}\n"
            for title, table in self._shown().items()
        ).rstrip()

    def _repr_html_(self) -> str:
        with pd.option_context("display.max_colwidth", None):
            return "".join(
                f"<p>{html.escape(title)}</p>"
                if table is None
                else f"<h4>{html.escape(title)}</h4>{_with_nan(table).to_html(**_formats(table))}"
                for title, table in self._shown().items()
            )


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Listing(Summary):
    """A method's DataFrame, whose `attrs` say what it is about, with a title."""

    title: str
    table: pd.DataFrame

    def _shown(self) -> dict[str, pd.DataFrame | None]:
        return {self.title: self.table.set_index(self.table.columns[0])}

    def to_dict(self) -> dict[str, Any]:
        return plain(self.table.attrs) | {"table": plain(self.table)}


def plain(value: Any) -> Any:
    """A figure or table in the types of JSON."""
    if isinstance(value, Summary):
        return value.to_dict()
    if isinstance(value, pd.DataFrame):
        named = value.reset_index() if value.index.name else value
        return [plain(row) for row in named.to_dict("records")]
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return list(map(plain, value))
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or value is pd.NA or (isinstance(value, float) and not math.isfinite(value)):
        return None
    return value if isinstance(value, str | int | float) else str(value)  # A date, say.


def _number(value: float) -> str:
    if 1e4 <= abs(value) < 1e15 or (abs(value) < 1e4 and value == int(value)):
        return f"{value + 0:,.0f}"
    return f"{value:.4f}" if 1e-3 <= abs(value) < 10 else f"{value:.5g}"


def _with_nan(table: pd.DataFrame) -> pd.DataFrame:
    """pandas would print its other kinds of missing value by name."""
    return table.astype(object).map(
        lambda value: np.nan if value is None or value is pd.NA else value
    )


def _formats(table: pd.DataFrame) -> dict[str, Any]:
    """A threshold keeps all its digits, since it is there to be typed in again."""
    exact = {"__index__": str} if table.index.name == "threshold" else None
    return {"float_format": _number, "na_rep": "-", "formatters": exact}


def table_text(table: pd.DataFrame) -> str:
    """A table for a terminal, which must not be sent control characters from the data."""

    def safe(value: Any) -> Any:
        return repr(value) if isinstance(value, str) and not value.isprintable() else value

    shown = _with_nan(table).map(safe).rename(index=safe, columns=safe)
    return shown.to_string(**_formats(table))
