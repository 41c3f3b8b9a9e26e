"""All that a report shows, before it is laid out."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from dtree.predict.predictor import Predictor
from dtree.tree.leaf_labels import LeafLabels

TRAINING, HELD_OUT = "training", "held out"


@dataclass
class Findings:
    """The tables are those of the model's methods of the same names."""

    predictor: Predictor
    model: str
    target: str
    parameters: dict[str, Any]
    defaults: dict[str, Any]
    importance: pd.DataFrame
    positive: int | None  # The class that rates are about.
    labels: LeafLabels
    edits: list[str]
    set_aside: list[str]
    weight_name: str | None
    holdouts: dict[str, Any] = field(default_factory=dict)  # What `evaluate` gave, by name.
    drift: dict[str, Any] = field(default_factory=dict)  # From `monitor`, or why it refused.
    training: Any = None  # As `evaluate` would give, if the model's totals tell it.
    training_leaves: pd.DataFrame | None = None
    at_threshold: pd.DataFrame | None = None  # The line of `cutoffs` for the model's own.
    cp_table: pd.DataFrame | None = None
    subtrees: pd.DataFrame | None = None  # On the first holdout.

    @property
    def samples(self) -> dict[str, Any]:
        return ({TRAINING: self.training} if self.training else {}) | self.holdouts

    @property
    def main(self) -> tuple[str, Any]:
        """The rows for a table that has room for one sample: the first holdout, if any."""
        return next(iter(self.holdouts.items()), (TRAINING, self.training))

    @property
    def chosen_parameters(self) -> dict[str, Any]:
        given = self.parameters.items()
        return {name: value for name, value in given if repr(value) != repr(self.defaults[name])}
