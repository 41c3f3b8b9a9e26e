"""Line charts, as the coordinates that a template draws."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

WIDTH, HEIGHT = 440, 270
LEFT, RIGHT, TOP, BOTTOM = 62, WIDTH - 14, 10, HEIGHT - 42
_MOST_MARKERS = 40


class Series(NamedTuple):
    name: str
    x: Any
    y: Any
    colour: str
    error: Any = None  # Drawn as a band this far above and below.
    dashed: bool = False


class Line(NamedTuple):
    series: Series
    points: str
    band: str
    markers: list[tuple[float, float, str]]


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    x_label: str
    y_label: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: list[Line]
    frame = LEFT, RIGHT, TOP, BOTTOM
    size = WIDTH, HEIGHT


def _ticks(low: float, high: float, whole: bool = False) -> list[float]:
    """About five round numbers that span a range."""
    if high - low <= 1e-9 * abs(high):
        low, high = (
            (low, low + 1) if whole or not low else (low - abs(low) / 2, high + abs(low) / 2)
        )
    rough = max((high - low) / 6, whole)
    unit = 10.0 ** math.floor(math.log10(rough))
    step = unit * next(m for m in (1, 2, 5, 10) if m * unit >= rough)
    return [
        i * step for i in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)
    ]


def _tick_text(value: float) -> str:
    for scale, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if 1e4 <= abs(value) < 1e15 and abs(value) >= scale:
            return f"{value / scale:.6g}{suffix}"
    return f"{value:.6g}"


def _points(x: np.ndarray, y: np.ndarray) -> str:
    """Without the points that a screen could not tell from the one before."""
    places = np.round(np.stack([x, y], axis=1), 1)
    moved = np.append(True, np.diff(places, axis=0).any(axis=1))
    return " ".join(f"{a:g},{b:g}" for a, b in places[moved].tolist())


def line_chart(
    title: str,
    caption: str,
    labels: tuple[str, str],
    series: Sequence[Series],
    counts: bool = False,
) -> Chart | None:
    """None if there is nothing to draw. With `counts`, x is whole, and logarithmic if wide."""
    known = []
    for own in series:
        x, y = np.asarray(own.x, float), np.asarray(own.y, float)
        error = np.nan_to_num(
            np.zeros(len(x)) if own.error is None else np.asarray(own.error, float)
        )
        if (finite := np.isfinite(x) & np.isfinite(y)).any():
            known.append(own._replace(x=x[finite], y=y[finite], error=error[finite]))
    if all(own.dashed for own in known):
        return None
    xs = np.concatenate([own.x for own in known])
    ys = np.concatenate([own.y + sign * own.error for own in known for sign in (-1, 1)])
    x_ticks, y_ticks = _ticks(xs.min(), xs.max(), counts), _ticks(ys.min(), ys.max())
    warp: Any = np.asarray
    if counts and xs.max() > 50:
        steps = (1, 2, 5) if xs.max() <= 1000 else (1,)
        x_ticks, warp = [m * 10.0**power for power in range(12) for m in steps], np.log
        labels = f"{labels[0]} (log scale)", labels[1]
        x_ticks = x_ticks[: np.searchsorted(x_ticks, xs.max()) + 1]

    def across(x: Any) -> Any:
        return np.interp(warp(x), warp([x_ticks[0], x_ticks[-1]]), [LEFT, RIGHT])

    def down(y: Any) -> Any:
        return np.interp(y, [y_ticks[0], y_ticks[-1]], [BOTTOM, TOP])

    lines = []
    for own in known:
        x, y, band = across(own.x), down(own.y), ""
        if own.error.any():
            edges = np.append(own.y + own.error, (own.y - own.error)[::-1])
            band = _points(np.append(x, x[::-1]), down(edges))
        marked = range(len(x) if len(x) <= _MOST_MARKERS and not own.dashed else 0)
        markers = [(x[i], y[i], f"{own.x[i]:.4g}: {own.y[i]:.4g}") for i in marked]
        lines.append(Line(own, _points(x, y), band, markers))
    return Chart(
        title,
        caption,
        *labels,
        [(across(tick), _tick_text(tick)) for tick in x_ticks],
        [(down(tick), _tick_text(tick)) for tick in y_ticks],
        lines,
    )
