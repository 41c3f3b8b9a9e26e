"""A loss with one output gives `value(loss, target, score)`, and `derivatives` of the same
arguments: the negative gradient and the curvature. A regression's target is within [-1, 1].
"""

from typing import Annotated, Any, ClassVar

import numpy as np

from dtree.native.jit import kernel
from dtree.native.struct import Floats, Floats2D, Interface

Pairs = Annotated[np.ndarray, np.float32, 2]  # (outputs, 2 x rows) Curvature, negative gradient.


class Loss(Interface):
    _virtual = "find_gradients", "of_row"
    largest_gradient: ClassVar[float] = 1.0  # Per unit of weight. It fixes the scale of their sums.
    degree: ClassVar[int] = 2  # The power of the target's unit that the loss is in.
    uses_medians: ClassVar[bool] = False  # Whether a leaf's step is a quantile of its residuals.
    link: ClassVar[Any] = None  # From scores to predictions.
    quantile: float = 0.5
    power: float  # Of a deviance.

    @classmethod
    def for_classes(cls, n_classes: int) -> type["Loss"]:
        return cls

    def first_scores(self, shares: np.ndarray) -> np.ndarray:
        """A classifier's scores before any tree, given the classes' shares of the weight."""
        raise NotImplementedError

    def steps(self, newton: np.ndarray) -> np.ndarray:
        """Nodes' steps, which rise with their gradients over their curvatures."""
        return newton

    @staticmethod
    @kernel
    def find_gradients(
        loss: Any,
        scores: Floats2D,
        start: int,
        targets: Floats,
        weights: Floats,
        _: Floats2D,
        out: Pairs,
    ) -> None:
        """For some rows from `start` on in `scores` (outputs, rows), given 2 + outputs rows of
        scratch."""
        own, pairs = scores[0][start:], out[0]
        for i in range(len(targets)):
            gradient, curvature = loss.derivatives(loss, targets[i], own[i])
            pairs[2 * i], pairs[2 * i + 1] = weights[i] * curvature, weights[i] * gradient

    @staticmethod
    @kernel
    def of_row(loss: Any, scores: Floats2D, row: int, target: float) -> float:
        return loss.value(loss, target, scores[0, row])
