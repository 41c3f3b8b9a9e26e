"""What each node of a tree costs on some rows, by each measure."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dtree.data.objective import MEASURES, Objective
from dtree.predict.classes import has_rare_class
from dtree.predict.predictor import Predictor
from dtree.pruning.statistics import (
    ABSOLUTE,
    FOURTH,
    SQUARED,
    WEIGHT,
    Statistics,
    training_statistics,
)
from dtree.tree.tree import Tree

RANKINGS = ("lift", "concordance")
CLASS_MEASURES = ("misclassification", "squared_error", "loss", "profit", *RANKINGS)
_PLAIN_MEASURES = ("squared_error", "absolute_error")
NUMBER_MEASURES = (*_PLAIN_MEASURES, *MEASURES.values())
HIGHER_IS_BETTER = ("profit", *RANKINGS)
# What `cp` works on: the risk measure, less the loss that no decision could avoid.
RISK = "risk"
_ROUNDING = 1e-12


class Costs(NamedTuple):
    """A subtree costs the sum of `leaf` over its leaves and of `inner` over its other nodes."""

    leaf: np.ndarray
    inner: np.ndarray

    @property
    def margin(self) -> float:
        """Subtrees whose costs are closer than this tie."""
        return 1e-14 * abs(float(self.leaf[0]))

    def gains(self, tree: Tree) -> np.ndarray:
        """How much each split lowers the cost."""
        gains = self.leaf - self.inner - tree.sum_of_children(self.leaf)
        return np.where(tree.is_leaf | (np.abs(gains) <= _ROUNDING * np.abs(self.leaf)), 0, gains)


def regrets(losses: np.ndarray) -> np.ndarray:
    """Each loss (true, predicted) over that of the best decision for its class."""
    return losses - losses.min(axis=1, keepdims=True)


@dataclass
class Assessor:
    """A single tree, and how its mistakes count."""

    predictor: Predictor
    prior_factors: np.ndarray | None  # Each class's prior over its share of the training weight.

    @property
    def objective(self) -> Objective:
        return self.predictor.objective

    @property
    def tree(self) -> Tree:
        return self.predictor.trees[0]

    @property
    def classify(self) -> bool:
        return self.predictor.classes is not None

    @property
    def default_measure(self) -> str:
        """A split can gather a rare class without changing a decision, so mistakes cannot judge."""
        if self.risk_measure == "misclassification" and has_rare_class(self.predictor.values[0][0]):
            return self.smooth_measure
        return self.risk_measure

    @property
    def risk_measure(self) -> str:
        if self.classify:
            return "misclassification" if self.predictor.losses is None else "loss"
        return self.objective.measure

    @property
    def smooth_measure(self) -> str:
        """The one that sees any change in a node's probabilities or value."""
        return "squared_error" if self.classify else self.risk_measure

    @cached_property
    def training(self) -> Statistics:
        return training_statistics(self.tree, self.classify, self.objective)

    def check_measure(self, measure: str) -> None:
        numbers = (self.risk_measure,) if self.objective.name in MEASURES else _PLAIN_MEASURES
        known = CLASS_MEASURES if self.classify else numbers
        if measure not in known:
            raise ValueError(f"measure must be {' or '.join(map(repr, known))}, not {measure!r}.")
        if measure in ("loss", "profit") and self.predictor.losses is None:
            raise ValueError(f"measure={measure!r} needs a model that has a loss_matrix.")

    def with_priors(self, weights: np.ndarray) -> np.ndarray:
        return weights if self.prior_factors is None else weights * self.prior_factors

    def weight(self, rows: Statistics, priors: bool = False) -> float:
        if not self.classify:
            return float(rows.reached[0, WEIGHT])
        return float((self.with_priors(rows.reached[0]) if priors else rows.reached[0]).sum())

    def costs(self, rows: Statistics, measure: str, power: int = 1) -> Costs:
        """The weighted sums of the rows' errors or, with power 2, of their squares."""
        if not self.classify:
            own = self.risk_measure if measure == RISK else measure
            absolute = own in ("absolute_error", "pinball_loss")
            column = ((SQUARED, FOURTH), (ABSOLUTE, SQUARED))[absolute][power - 1]
            return Costs(rows.reached[:, column], rows.stayed[:, column])
        errors = self.with_priors(self._errors(measure)) ** power
        return Costs((rows.reached * errors).sum(axis=1), (rows.stayed * errors).sum(axis=1))

    def moments(self, rows: Statistics, measure: str) -> list[Costs]:
        """For weights w and errors e, the sums of w e, w² e and w² e²."""
        squares = rows.squares or rows
        return [self.costs(own, measure, k) for own, k in ((rows, 1), (squares, 1), (squares, 2))]

    def weights(self, rows: Statistics) -> np.ndarray:
        """The sums of w and w²."""
        return np.array([self.weight(rows), self.weight(rows.squares or rows)])

    def _errors(self, measure: str) -> np.ndarray:
        """(nodes, classes) The error of a row of that class that ends in that node."""
        shares, losses = self.predictor.values[0], self.predictor.losses
        n_classes = shares.shape[1]
        if measure == "squared_error":
            squares = shares**2
            return (squares.sum(axis=1, keepdims=True) - squares + (1 - shares) ** 2) / n_classes
        if losses is None or measure == "misclassification":
            losses = 1 - np.eye(n_classes)
        return (regrets(losses) if measure == RISK else losses).T[self.predictor.decide(shares)]


def impurity_costs(tree: Tree) -> Costs:
    """Impurity times the share of the weight. Rows that stay in a node keep its impurity."""
    shares = tree.weight / (tree.weight[0] or 1)
    kept = np.where(tree.rows > tree.sum_of_children(tree.rows), shares, 0)
    return Costs(
        tree.impurity * shares, tree.impurity * np.maximum(kept - tree.sum_of_children(shares), 0)
    )
