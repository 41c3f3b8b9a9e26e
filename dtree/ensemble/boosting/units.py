"""The units that boosting works in, which bound the sums of its gradients."""

from typing import NamedTuple

import numpy as np

from dtree.engine.dataset import Dataset, Shard
from dtree.grow.plan import Sample
from dtree.grow.planning import weigh
from dtree.histogram.layout import Layout, gradient_layout, positive_sizes, target_scale
from dtree.losses.base import Loss

MOST_MEAN_WEIGHT = 10  # In rows.
_LEAST_HEADROOM = 64  # The largest curvature that a deviance allows, over the mean row's.


class Units(NamedTuple):
    loss: Loss
    layout: Layout
    weight: float  # That counts as one row.
    centre: float
    scale: float  # Targets are (y - centre) * scale.


def choose_units(dataset: Dataset, loss: Loss, class_weights: np.ndarray | None) -> Units:
    schema = dataset.schema
    if loss.power:
        return _units_of_amounts(dataset, loss)
    unit, mean, largest = _weight_scale(dataset, class_weights)
    layout = gradient_layout(schema, largest / unit, loss.largest_gradient, mean_weight=mean / unit)
    return Units(loss, layout, unit, schema.target_centre, target_scale(schema)[0])


def _weight_scale(dataset: Dataset, class_weights: np.ndarray | None) -> tuple[float, float, float]:
    """The weight that counts as one row, one that the mean is at least, and the largest.

    One row is the lightest, unless that is far below the mean. So the weights' unit does not
    matter, and small whole weights act as repeated rows do.
    """
    schema = dataset.schema
    factors = np.ones(max(schema.n_classes, 1)) if class_weights is None else class_weights
    smallest = schema.smallest_weight * factors[factors > 0].min()
    largest = schema.largest_weight * factors.max()
    if largest <= MOST_MEAN_WEIGHT * smallest:
        return smallest, smallest, largest
    mean = weigh(dataset, Sample())[: len(factors)] @ factors / schema.n_used
    return max(smallest, mean / MOST_MEAN_WEIGHT), mean, largest


def _units_of_amounts(dataset: Dataset, loss: Loss) -> Units:
    """A usual target above 0 becomes 1, so that a penalty of one row is about one event."""
    schema, power = dataset.schema, loss.power
    weight, _, mean = weigh(dataset, Sample(), power)
    scale, mean_weight = 1 / positive_sizes(schema)[1], weight / schema.n_used
    unit = _weight_scale(dataset, None)[0] if schema.whole_weights else mean_weight
    mean, largest = mean * scale, dataset.reduce(_largest_amount, max) * scale
    # A row's gradient grows where its prediction falls below the mean, and more so with the power.
    most = max(2 * 4 ** (power - 1) * largest, _LEAST_HEADROOM * mean_weight * mean)
    most = 2 ** np.ceil(np.log2(most * mean ** (1 - power) / unit))
    usual = mean_weight / unit * min(mean, 1) ** (2 - power)
    layout = gradient_layout(schema, schema.largest_weight / unit, most, usual)
    return Units(loss.replace(most=most), layout, unit, 0.0, scale)


def _largest_amount(shard: Shard) -> float:
    encoded = shard.encoded
    return float((encoded.row_weights() * encoded.targets).max(initial=0, where=encoded.used))
