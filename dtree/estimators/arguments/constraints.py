"""Reads `monotonic_cst`."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

from dtree.data.schema import Schema
from dtree.data.sources.roles import Roles


def read_constraints(given: Any, roles: Roles, features: Sequence[str]) -> dict[str, int]:
    """1 or -1 by name, for the features that are constrained."""
    if given is None:
        return {}
    if hasattr(given, "items"):
        pairs = [(roles.resolve([key], "constrained")[0], own) for key, own in given.items()]
    else:
        inputs = roles.inputs(tuple(features))
        if len(given) not in (len(inputs), len(features)):
            raise ValueError(
                f"monotonic_cst has {len(given):,} values, but there are {len(features):,} "
                "features. Give one for each, or a dict by name."
            )
        pairs = list(zip(inputs if len(given) == len(inputs) else features, given, strict=True))
    for name, own in pairs:
        if not (isinstance(own, Real) and own in (-1, 0, 1)):
            raise ValueError(f"monotonic_cst must be 1, -1 or 0, but is {own!r} for {name!r}.")
        if own and name not in features:
            raise ValueError(f"monotonic_cst constrains {name!r}, which is not a feature.")
    return {name: int(own) for name, own in pairs if own}


def check_constraints(schema: Schema) -> None:
    if schema.request.monotonic and schema.n_classes > 2:
        raise ValueError(
            f"monotonic_cst is for regression or two classes, and not {schema.n_classes}."
        )
    for feature in schema.features:
        if feature.name in schema.request.monotonic and feature.kind == "nominal":
            raise ValueError(
                f"monotonic_cst constrains {feature.name!r}, whose levels have no order. Give it "
                "as numbers, or as an ordered category."
            )
