"""A chosen cut-off on one class's probability, in place of the likeliest or cheapest class."""

from typing import Any, NamedTuple

import numpy as np

# A probability this near the threshold, relatively, counts as on it. Without a margin, the order
# of a forest's sum would decide, and a database adds in another order.
_MARGIN = 1e-12


def least_flagged(threshold: Any) -> Any:
    """The least probability that counts as reaching a threshold. It is always finite."""
    return np.minimum(threshold, 2.0) * (1 - _MARGIN)


class Threshold(NamedTuple):
    """A row gets the class `positive` exactly when its probability is at least `least`.

    Any other row gets the best of the other classes, chosen as it would be with no threshold.
    """

    positive: int  # Among the classes.
    probability: float

    @property
    def least(self) -> float:
        return float(least_flagged(self.probability))
