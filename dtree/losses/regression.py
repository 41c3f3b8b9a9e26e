"""The squared error, the absolute error and the pinball loss."""

from dtree.losses.base import Loss
from dtree.native.jit import inline
from dtree.native.machine import choose

_LARGEST_RESIDUAL = 4.0


class SquaredLoss(Loss):
    largest_gradient = _LARGEST_RESIDUAL

    @staticmethod
    @inline
    def value(loss: Loss, target: float, score: float) -> float:
        return (target - score) ** 2

    @staticmethod
    @inline
    def derivatives(loss: Loss, target: float, score: float) -> tuple[float, float]:
        return min(max(target - score, -_LARGEST_RESIDUAL), _LARGEST_RESIDUAL), 1.0


class AbsoluteLoss(Loss):
    degree, uses_medians = 1, True

    @staticmethod
    @inline
    def value(loss: Loss, target: float, score: float) -> float:
        return abs(target - score)

    @staticmethod
    @inline
    def derivatives(loss: Loss, target: float, score: float) -> tuple[float, float]:
        return choose(target > score, 1.0, 0.0) - choose(target < score, 1.0, 0.0), 1.0


class PinballLoss(AbsoluteLoss):
    @staticmethod
    @inline
    def value(loss: Loss, target: float, score: float) -> float:
        return max(loss.quantile * (target - score), (loss.quantile - 1) * (target - score))

    @staticmethod
    @inline
    def derivatives(loss: Loss, target: float, score: float) -> tuple[float, float]:
        above, below = choose(target > score, 1.0, 0.0), choose(target < score, 1.0, 0.0)
        return loss.quantile * above + (loss.quantile - 1) * below, 1.0
