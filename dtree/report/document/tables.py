"""The report's tables, as text that a template lays out."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dtree.report.conditions import quoted
from dtree.report.pictures.cards import PALETTE, tint

_FEATURES_SHOWN, _CLASSES_SHOWN, _LEAVES_SHOWN = 30, 25, 200
_WORDS = {
    "auc": "AUC",
    "gini": "Gini",
    "ks": "Kolmogorov-Smirnov",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "d2": "D²",
    "actual_to_expected": "actual / expected",
    "poisson_deviance": "Poisson deviance",
    "gamma_deviance": "Gamma deviance",
    "tweedie_deviance": "Tweedie deviance",
    "f1": "F1",
}
# The measures that are of one class against the rest.
_OF_A_CLASS = (
    "true_positive_rate", "false_positive_rate", "precision", "f1", "auc", "gini", "ks",
    "top_decile_lift",
)  # fmt: skip


class Table(NamedTuple):
    """In a cell or a heading, lines after the first are in small print."""

    head: list[str]
    rows: list[list[str]]
    fills: list[list[str]] | None = None

    def without_empty_columns(self) -> "Table":
        kept = [i for i in range(len(self.head)) if any(row[i].strip("-") for row in self.rows)]
        return Table([self.head[i] for i in kept], [[row[i] for i in kept] for row in self.rows])


def words(name: str) -> str:
    return _WORDS.get(name, name.replace("_", " "))


def figure_text(value: Any) -> str:
    if not isinstance(value, float):
        return f"{value:,}" if type(value) is int else quoted(value)
    if np.isnan(value):
        return "-"
    if 1000 <= abs(value) < 1e15 or (value.is_integer() and 1 < abs(value) < 1000):
        return f"{value:,.0f}"
    return f"{value:.4f}" if 1e-3 <= abs(value) < 10 or not value else f"{value:.4g}"


def importance_bars(table: pd.DataFrame) -> list[tuple[str, float, float, int]]:
    """Each feature's name, share of the total, share of the largest, and splits."""
    table = table[table["importance"] > 0]
    total, most = table["importance"].sum(), table["importance"].max()
    return [
        (quoted(name), row["importance"] / total, row["importance"] / most, int(row["splits"]))
        for name, row in table.head(_FEATURES_SHOWN).iterrows()
    ]


def class_text(label: Any) -> str:
    """To follow "of", where a bare number would read as the figure."""
    return "class " * (type(label) in (int, float)) + quoted(label)


def measure_name(measure: str, assessment: Any) -> str:
    is_unclear = len(getattr(assessment, "by_class", ())) > 2 and measure in _OF_A_CLASS
    return words(measure) + (f" of {class_text(assessment.pos_label)}" if is_unclear else "")


def metric_table(assessments: dict[str, Any], main: Any) -> Table:
    """The null model is judged on the rows of `main`."""
    columns = assessments | {"null model": main.null}
    rows = [
        [
            measure_name(measure, main),
            *(figure_text(getattr(own, measure)) for own in columns.values()),
        ]
        for measure in main.MEASURES
    ]
    return Table(["", *columns], rows)


def confusion_table(confusion: pd.DataFrame) -> Table:
    weights = confusion.to_numpy()
    shown = np.sort(np.argsort(-weights.sum(axis=1), kind="stable")[:_CLASSES_SHOWN])
    labels = [quoted(label) for label in confusion.index[shown].tolist()]
    totals = weights.sum(axis=1)
    shares = weights / np.where(totals > 0, totals, 1)[:, None]
    whole = (weights == np.rint(weights)).all()
    rows = [
        [label, *(f"{w:,.0f}" if whole else figure_text(w) for w in weights[i, shown].tolist())]
        for i, label in zip(shown, labels, strict=True)
    ]
    fills = [["", *(tint(PALETTE[int(i != j)], 0.45 * shares[i, j]) for j in shown)] for i in shown]
    some = f" ({len(shown)} of {len(weights):,} classes)" * (len(shown) < len(weights))
    return Table([f"true ↓  predicted →{some}", *labels], rows, fills)


def frame_table(frame: pd.DataFrame, head: list[str] | None = None) -> Table:
    columns = (frame[name].tolist() for name in frame)
    rows = [list(map(figure_text, row)) for row in zip(*columns, strict=True)]
    return Table(head or [words(name) for name in frame], rows)


def class_table(by_class: pd.DataFrame) -> Table:
    return frame_table(by_class.nlargest(_CLASSES_SHOWN, "weight").sort_index())


def leaf_table(assessment: Any, holdout: str) -> Table:
    shown = assessment.leaves.nlargest(_LEAVES_SHOWN, "weight").sort_index()
    if (shown["weight"] == shown["rows"]).all():
        shown = shown.drop(columns=["weight", "train_weight"])

    def heading(name: str) -> str:
        if name in ("node", "prediction"):
            return name
        figure = words(name.removeprefix("train_"))
        figure += f" of {class_text(assessment.pos_label)}" if figure == "rate" else ""
        return f"{figure}, {'training' if name.startswith('train_') else holdout}"

    return frame_table(shown.astype({"node": str}), list(map(heading, shown)))
