"""The part of an ensemble's report that shows how the prediction moves with each main feature."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from dtree.explain.effects import Effect, main_effects
from dtree.predict.predictor import Predictor
from dtree.report.conditions import quoted, threshold_text
from dtree.report.document.charts import LEFT, RIGHT, Chart, Series, line_chart
from dtree.tree.branches import has_levels, levels_of
from dtree.tree.features import UNSIGNED_OFFSET
from dtree.tree.keys import key_floats

_MAIN_FEATURES = 6
_MOST_LEVELS = 12
_LINE, _BASE, _MISSING = "#0072b2", "#8a919c", "#d55e00"
_TIMES = ("date", "timestamp", "time", "duration")


class Bars(NamedTuple):
    title: str
    caption: str
    rows: list[tuple[str, float, float]]  # A level, its score, and its bar's length from -1 to 1.


class Effects(NamedTuple):
    scale: str
    base: float
    figures: list[Chart | Bars]


def effect_figures(
    predictor: Predictor, importance: pd.DataFrame, target: str, positive: int | None
) -> Effects | None:
    names = importance.index[importance["importance"] > 0][:_MAIN_FEATURES]
    if not (predictor.is_ensemble and len(names)):
        return None
    effects, base = main_effects(predictor, list(names), positive)
    scale = _scale(predictor, target, positive)
    # One range for all, so that a weak feature's noise does not look like a strong one's effect.
    scores = np.concatenate(
        [[base, *own.scores, base if own.missing is None else own.missing] for own in effects]
    )
    span = scores.min(), scores.max()
    figures = [_chart(own, base, span, scale) or _bars(own, base, span) for own in effects]
    return Effects(scale, base, figures)


def _scale(predictor: Predictor, target: str, positive: int | None) -> str:
    if predictor.classes is None:
        per = f" per {quoted(name)}" if (name := predictor.objective.exposure) else ""
        return f"{'log of ' * bool(predictor.link)}predicted {quoted(target)}{per}"
    unit = "log odds" if len(predictor.base_scores) == 1 else "softmax score"
    label = quoted(predictor.classes.tolist()[positive or 0])
    return f"{unit if predictor.link else 'probability'} of {label}"


def _chart(effect: Effect, base: float, span: tuple[float, float], scale: str) -> Chart | None:
    """A step at each cut; None for levels, or if the splits only ask whether there is a value."""
    feature, keys, scores = effect.feature, effect.keys[1:], effect.scores
    if has_levels(feature):
        return None
    cuts = key_floats(keys) if feature.kind == "float" else keys.astype(float)
    cuts = cuts + float(UNSIGNED_OFFSET) * (feature.unit == "uint64")
    # A cut that parts an infinity from the numbers has no place on an axis.
    drawn = np.flatnonzero(np.abs(cuts) < 1e300)
    if not len(drawn):
        return None
    cuts, scores = cuts[drawn], scores[drawn[0] : drawn[-1] + 2]
    margin = np.ptp(cuts) / 12 or (1 if feature.kind != "float" else abs(cuts[0]) / 4 or 1)
    edges = np.array([cuts[0] - margin, *cuts, cuts[-1] + margin])
    edges[0] = max(edges[0], 0) if cuts[0] > 0 else edges[0]
    timed = feature.kind in _TIMES
    x = np.repeat(np.interp(edges, edges[[0, -1]], [0, 1]) if timed else edges, 2)[1:-1]
    series = [
        Series(name, x[[0, -1]], [score] * 2, colour, dashed=True)
        for name, score, colour in (("average", base, _BASE), ("missing", effect.missing, _MISSING))
        if score is not None
    ]
    name, bounds = quoted(feature.name), Series("", x[[0, -1]], span, "")
    chart = line_chart(
        name, "", (name, scale), [Series(name, x, np.repeat(scores, 2), _LINE), *series, bounds]
    )
    if chart is None:
        return None
    if timed:  # Round numbers of days or microseconds would mean nothing.
        places = np.array([0.2, 0.5, 0.8])
        ticks = np.interp(places, [0, 1], edges[[0, -1]])
        texts = [threshold_text(feature, int(key), False) for key in ticks]
        if feature.kind in ("timestamp", "time"):
            texts = [text[: 16 if feature.kind == "timestamp" else 8] for text in texts]
        chart = replace(
            chart, x_ticks=list(zip(LEFT + places * (RIGHT - LEFT), texts, strict=True))
        )
    return replace(chart, lines=[line._replace(markers=[]) for line in chart.lines[:-1]])


def _bars(effect: Effect, base: float, span: tuple[float, float]) -> Bars:
    feature, caption = effect.feature, ""
    rows = [("any value", float(effect.scores[len(effect.scores) // 2]))]
    if has_levels(feature):
        levels = levels_of(feature)
        rows = [
            (quoted(levels[k]), score)
            for k, score in zip(effect.keys, effect.scores.tolist(), strict=True)
        ]
        if feature.kind == "nominal" or len(rows) > _MOST_LEVELS:
            rows.sort(key=lambda row: -row[1])
        if len(rows) > _MOST_LEVELS:
            among = f"its {len(rows):,} {'commonest ' * (len(rows) < len(levels))}levels"
            caption = f"The highest and the lowest of {among}."
            rows = rows[: _MOST_LEVELS // 2] + rows[-_MOST_LEVELS // 2 :]
        elif len(rows) < len(levels):
            caption = f"The commonest of its {len(levels):,} levels."
    if effect.missing is not None:
        rows.append(("missing", effect.missing))
    longest = max(base - span[0], span[1] - base) or 1
    return Bars(quoted(feature.name), caption, [(*row, (row[1] - base) / longest) for row in rows])
