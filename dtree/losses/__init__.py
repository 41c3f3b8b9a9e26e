"""What boosting lowers, under the names that `loss` takes."""

from dtree.losses.base import Loss
from dtree.losses.log_loss import LogLoss
from dtree.losses.regression import AbsoluteLoss, PinballLoss, SquaredLoss
from dtree.losses.tweedie import TweedieLoss

CLASSIFICATION: dict[str, type[Loss]] = {"log_loss": LogLoss}
REGRESSION: dict[str, type[Loss]] = {
    "squared_error": SquaredLoss,
    "absolute_error": AbsoluteLoss,
    "poisson": TweedieLoss,
    "gamma": TweedieLoss,
    "tweedie": TweedieLoss,
    "quantile": PinballLoss,
}
