"""What a split is judged by, under the names that `criterion` takes."""

from dtree.criteria.base import Criterion
from dtree.criteria.chi_square import ChiSquare
from dtree.criteria.entropy import Entropy, GainRatio
from dtree.criteria.gini import Gini
from dtree.criteria.majority import Misclassification
from dtree.criteria.squared_error import AbsoluteError, FTest, Pinball, SquaredError
from dtree.criteria.tweedie import Tweedie

CLASSIFICATION: dict[str, type[Criterion]] = {
    "gini": Gini,
    "entropy": Entropy,
    "gain_ratio": GainRatio,
    "misclassification": Misclassification,
    "logworth": ChiSquare,
}
REGRESSION: dict[str, type[Criterion]] = {
    "squared_error": SquaredError,
    "absolute_error": AbsoluteError,
    "logworth": FTest,
    "poisson": Tweedie,
    "gamma": Tweedie,
    "tweedie": Tweedie,
    "quantile": Pinball,
}
