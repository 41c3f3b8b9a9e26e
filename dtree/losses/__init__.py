"""What boosting lowers, under the names that `loss` takes."""

from dtree.losses.base import Loss
from dtree.losses.log_loss import LogLoss
from dtree.losses.regression import AbsoluteLoss, SquaredLoss

CLASSIFICATION: dict[str, type[Loss]] = {"log_loss": LogLoss}
REGRESSION: dict[str, type[Loss]] = {"squared_error": SquaredLoss, "absolute_error": AbsoluteLoss}
