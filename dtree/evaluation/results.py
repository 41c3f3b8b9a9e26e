"""What `evaluate` returns: plain numbers and DataFrames, as text, HTML or JSON."""

import html
import math
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np
import pandas as pd

_LEAVES_SHOWN = 30


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Assessment:
    """A model's fit to some labelled rows. Every figure but `rows` is weighted.

    Attributes
    ----------
    weight_name
        The column of weights, if they were one.
    leaves
        For a single tree, a row for each node where rows end, with the training rows and these
        side by side. None for an ensemble.
    null
        The same figures for the null model, which gives every row the answer of the training
        rows as a whole.
    """

    target: str
    rows: int
    weight: float
    weight_name: str | None = None
    leaves: pd.DataFrame | None = None
    null: Any = None

    MEASURES: ClassVar[tuple[str, ...]]

    @property
    def metrics(self) -> pd.DataFrame:
        """A row for each measure, and the columns `model` and `null`."""
        columns = {"model": self} | ({"null": self.null} if self.null else {})
        return pd.DataFrame(
            {name: [getattr(own, m) for m in self.MEASURES] for name, own in columns.items()},
            index=list(self.MEASURES),
        )

    def to_dict(self) -> dict[str, Any]:
        """Everything, as values that JSON can hold. A figure that is not finite is None."""
        return {field.name: plain(getattr(self, field.name)) for field in fields(self)}

    def _title(self) -> str:
        weight = f" of weight {self.weight:,.6g}" * (not math.isclose(self.weight, self.rows))
        weight += f", weighted by {self.weight_name!r}" * (self.weight_name is not None)
        return f"{self.target!r} in {self.rows:,} rows{weight}"

    def _tables(self) -> dict[str, pd.DataFrame]:
        return {self._title(): self.metrics}

    def _shown(self) -> dict[str, pd.DataFrame]:
        tables = self._tables()
        if self.leaves is not None:
            largest = self.leaves.nlargest(_LEAVES_SHOWN, "weight").sort_index()
            some = f"The {len(largest)} largest of {len(self.leaves):,} leaves"
            tables[some if len(largest) < len(self.leaves) else "Leaves"] = largest.set_index(
                "node"
            )
        return tables

    def __repr__(self) -> str:
        return "\n\n".join(
            f"{title}\n{table_text(table)}" for title, table in self._shown().items()
        )

    def _repr_html_(self) -> str:
        return "".join(
            f"<h4>{html.escape(title)}</h4>{table.to_html(float_format=_number)}"
            for title, table in self._shown().items()
        )


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ClassificationAssessment(Assessment):
    """Rates, AUC, `roc` and `lift` are for `pos_label` against all other classes.

    Attributes
    ----------
    priors
        The classes' shares, by label, if the rows were reweighted to have them.
    average_squared_error
        The mean, over rows and classes, of (probability - indicator)². For two classes this is
        the Brier score.
    expected_loss
        The mean of the model's loss matrix; without one, the error.
    auc_error
        The most that `auc` can be off. It is 0 unless the scores came from a histogram.
    ks
        The largest gap between the true and false positive rates, over all thresholds.
    confusion
        Weights, with a row for each true class and a column for each predicted one.
    by_class
        Each class's weight, precision, recall, F1 and AUC against the rest.
    """

    pos_label: Any
    priors: dict[Any, float] | None
    accuracy: float
    error: float
    true_positive_rate: float
    false_positive_rate: float
    precision: float
    f1: float
    auc: float
    auc_error: float
    ks: float
    average_squared_error: float
    log_loss: float
    expected_loss: float
    confusion: pd.DataFrame
    by_class: pd.DataFrame
    roc: pd.DataFrame
    lift: pd.DataFrame

    MEASURES = (
        "accuracy", "error", "true_positive_rate", "false_positive_rate", "precision", "f1", "auc",
        "ks", "average_squared_error", "log_loss", "expected_loss", "top_decile_lift",
    )  # fmt: skip

    @property
    def top_decile_lift(self) -> float:
        return float(self.lift["lift"].iloc[0])

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {
            "priors": self.priors and list(self.priors.values()),
            "classes": self.confusion.index.tolist(),
            "confusion": self.confusion.to_numpy().tolist(),
        }

    def _title(self) -> str:
        blur = f"; AUC is within {self.auc_error:.1e}" * (self.auc_error > 0)
        priors = ", reweighted to the priors" * (self.priors is not None)
        return f"{super()._title()}{priors}; the positive class is {self.pos_label!r}{blur}"

    def _tables(self) -> dict[str, pd.DataFrame]:
        tables = super()._tables() | {"Confusion matrix": self.confusion}
        if len(self.by_class) > 2:
            tables["Classes"] = self.by_class.set_index("class")
        return tables | {"Lift": self.lift.set_index("decile")}


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class RegressionAssessment(Assessment):
    """`r2` is relative to the mean of the evaluated rows, so the null model's is at most 0."""

    rmse: float
    mae: float
    r2: float
    average_squared_error: float

    MEASURES = ("rmse", "mae", "r2", "average_squared_error")


def plain(value: Any) -> Any:
    """A figure or table in the types of JSON."""
    if isinstance(value, Assessment):
        return value.to_dict()
    if isinstance(value, pd.DataFrame):
        return [{k: plain(v) for k, v in row.items()} for row in value.to_dict("records")]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _number(value: float) -> str:
    if 1e4 <= abs(value) < 1e15 or (abs(value) < 1e4 and value == int(value)):
        return f"{value + 0:,.0f}"
    return f"{value:.4f}" if 1e-3 <= abs(value) < 10 else f"{value:.5g}"


def table_text(table: pd.DataFrame) -> str:
    """A table for a terminal, which must not be sent control characters from the data."""

    def safe(value: Any) -> Any:
        return repr(value) if isinstance(value, str) and not value.isprintable() else value

    shown = table.map(safe).rename(index=safe, columns=safe)
    return shown.to_string(float_format=_number, na_rep="-")
