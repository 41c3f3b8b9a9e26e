"""The rules that every search shares. They serve single numbers and vectors alike."""

from typing import Any

import numpy as np

from dtree.native.jit import inline
from dtree.native.numerics import mix, uniform
from dtree.native.vectors import view
from dtree.splits.settings import Settings

TIE = 1e-10


@inline
def leaf_limits(settings: Settings) -> tuple[int, float]:
    """The fewest rows and least weight. A loop that is given them reads no memory for them."""
    return settings.min_samples_leaf, settings.min_weight_leaf or -np.inf


@inline
def large_enough(limits: tuple[int, float], rows: Any, weight: Any) -> Any:
    return (rows >= limits[0]) & (weight >= limits[1])


@inline
def allowed(limits: tuple[int, float], rows: Any, weight: Any, all_rows: Any, whole: Any) -> Any:
    """Whether a cut may give one child these rows and weight, and the other the rest."""
    return large_enough(limits, rows, weight) & large_enough(
        limits, all_rows - rows, whole - weight
    )


@inline
def coarse(gain: Any) -> Any:
    """A gain to 36 bits. Ties are judged on these, of which at most 15 lie within the margin."""
    return view((view(gain, np.int64) + 2**15) & -(2**16), np.float64)


@inline
def ties(gain: Any, best: Any) -> Any:
    return (gain >= 0) & (coarse(gain) >= coarse(best) * (1 - TIE))


@inline
def improves(gain: float, best: float) -> bool:
    return gain > best * (1 + TIE) if best > 0 else gain > best


@inline
def feature_seed(seed: int, feature: int) -> int:
    return mix(seed, -1 - feature)


@inline
def random_threshold(seed: int, feature: int, low: float, high: float) -> float:
    draw = uniform(feature_seed(seed, feature), np.int64(0))
    return low * (1 - draw) + high * draw
