"""Checks the parameters of linear splits, distance splits and search, and finds their columns."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from dtree import criteria
from dtree.criteria.base import GAIN
from dtree.data.schema import Schema
from dtree.data.sources.roles import Roles
from dtree.estimators.arguments.parameters import LIST, Rule, number
from dtree.sketch.candidates import Freedom
from dtree.sketch.fitting import Space
from dtree.tree.keys import key_floats
from dtree.tree.terms import is_number

GREEDY = {"max_terms": 1, "distance_features": None, "n_candidates": 1}
# The last word of a coordinate's name, and the degrees that its values stay within.
_COORDINATES = (("lat|latitude", 90), ("lon|lng|long|longitude", 360))


def _is_space(given: Any) -> bool:
    if isinstance(given, dict):
        return len(given) > 1 and all(number(1e-100, 1e100).accepts(own) for own in given.values())
    return LIST.accepts(given) and len(given) > 1 and not any(isinstance(i, dict) for i in given)


def _listed(given: Any) -> list[Any]:
    """One space may be given alone."""
    alone = isinstance(given, dict) or not any(
        isinstance(i, dict) or LIST.accepts(i) for i in given
    )
    return [given] if alone and len(given) else list(given)


SPACES = Rule(
    lambda v: (isinstance(v, dict) or LIST.accepts(v)) and all(map(_is_space, _listed(v))),
    "spaces (each a list of at least two columns, or a dict of their positive scales)",
)


def asked_for(model: Any, *, terms_only: bool = False) -> list[str]:
    """The parameters that ask for a sketch."""
    names = list(GREEDY)[: 2 if terms_only else None]
    given: dict[str, Any] = {name: getattr(model, name, GREEDY[name]) for name in names}
    return [
        name for name, v in given.items() if (len(v) if hasattr(v, "__len__") else (v or 1) > 1)
    ]


def check_sketching(model: Any) -> None:
    kind = (criteria.CLASSIFICATION | criteria.REGRESSION).get(model.criterion, criteria.Gini)
    for name in asked_for(model):
        if model.max_branches > 2:
            raise ValueError(f"{name} makes two-way splits. Use max_branches=2.")
        if kind.uses_medians or kind.ranking != GAIN:
            raise ValueError(
                f"{name} compares trees by sums of their rows, which cannot give "
                f"criterion={model.criterion!r}. Use another criterion."
            )
    for name in asked_for(model, terms_only=True):
        if model.missing == "impute":
            raise ValueError(
                f"{name} cannot take missing='impute': a term is missing where any of its columns "
                "is. Use another rule for missing."
            )


def named_spaces(model: Any, roles: Roles) -> tuple[dict[str, float | None], ...]:
    if "distance_features" not in asked_for(model):
        return ()
    spaces, features = [], roles.features(model.features, model.exclude)
    for given in _listed(model.distance_features):
        names = roles.resolve(list(given), "distance_features")
        if len(names) < len(given) or not set(names) <= set(features):
            raise ValueError(f"distance_features must name distinct features, not {list(given)}.")
        scales = map(float, given.values()) if isinstance(given, Mapping) else [None] * len(names)
        spaces.append(dict(zip(names, scales, strict=True)))
    return tuple(spaces)


def find_freedom(model: Any, schema: Schema) -> Freedom | None:
    """A term could move either way with a column, so none has one that is constrained."""
    if not asked_for(model):
        return None
    spaces, usable = schema.request.spaces, set(schema.request.features)
    usable -= {name for name, sign in model._constraints.items() if sign}
    places = {f.name: i for i, f in enumerate(schema.features) if f.name in usable and is_number(f)}
    for name in (name for space in spaces for name in space if name not in places):
        raise ValueError(
            "distance_features takes columns of numbers with no monotonic constraint, which "
            f"{name!r} is not."
        )
    return Freedom(
        int(getattr(model, "n_candidates", 1)),
        int(model.max_terms),
        tuple(places.values()) if model.max_terms > 1 else (),
        tuple(_space(schema, [places[name] for name in own], [*own.values()]) for own in spaces),
    )


def _space(schema: Schema, places: list[int], scales: list[Any]) -> Space:
    if scales[0] is not None:
        return Space(tuple(places), tuple(scales))
    for pair in (places, places[::-1]) if len(places) == 2 else ():
        if all(_holds_degrees(schema, i, *own) for i, own in zip(pair, _COORDINATES, strict=True)):
            return Space(tuple(pair), on_earth=True)
    return Space(tuple(places))


def _holds_degrees(schema: Schema, place: int, words: str, most: int) -> bool:
    feature, bins = schema.features[place], schema.bins
    last_word = re.findall(r"^|[A-Z]?[a-z]+|[A-Z]+", feature.name)[-1].lower()
    edges = bins.low[bins.start[place] + 1 : bins.start[place + 1]]
    values = key_floats(edges) if feature.kind == "float" else edges
    return bool(re.fullmatch(words, last_word) and np.mean(np.abs(values) <= most) > 0.9)
