"""A split's worth against its cut-off, in matplotlib."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from dtree.tree.features import Feature

_MOST_MARKERS = 50


def plot_worth(table: Any, feature: Feature, marked: Any, title: str, ax: Any) -> Any:
    """`table` has the columns `cut` and `worth`, and `marked` some cut-offs to draw as lines."""
    in_seconds = feature.kind in ("duration", "time")

    def places(cuts: Any) -> Any:
        if feature.kind == "ordered":
            return [feature.levels.index(level) for level in cuts]
        return cuts / np.timedelta64(1, "s") if in_seconds else cuts

    ax = ax or plt.subplots(layout="constrained")[1]
    ax.plot(places(table["cut"]), table["worth"], marker="." if len(table) < _MOST_MARKERS else "")
    for place in () if marked is None else places(marked):
        ax.axvline(place, color="grey", linestyle="--")
    if feature.kind == "ordered":
        ax.set_xticks(range(len(feature.levels)), map(str, feature.levels), parse_math=False)
    ax.set_xlabel(f"cut-off of {feature.name}" + " (s)" * in_seconds, parse_math=False)
    ax.set(ylabel="worth", title=title)
    return ax
