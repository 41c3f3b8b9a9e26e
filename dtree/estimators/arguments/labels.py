"""The target and the weights, as a caller gives them."""

from typing import Any

import numpy as np

from dtree.data.schema import Schema
from dtree.data.sources.roles import Roles


def assign_labels(roles: Roles, y: Any, sample_weight: Any) -> tuple[str, str | None]:
    """The names of the target's and the weights' columns."""
    target = roles.assign("target", as_column(roles.name_of(y)))
    if target is None:
        raise ValueError("Give y: the target's name, or its values.")
    return target, roles.assign("weight", as_column(roles.name_of(sample_weight)))


def as_column(values: Any) -> Any:
    """Leave names and arrays as they are; make an array of anything else, keeping None as None."""
    if isinstance(values, str | None) or hasattr(values, "shape") or hasattr(values, "null_count"):
        return values
    array = np.asarray(values)
    return np.array(values, object) if array.dtype.kind == "U" else array


def class_labels(schema: Schema, y: Any) -> np.ndarray:
    """The classes, of y's own type."""
    assert schema.classes is not None
    dtype = getattr(y, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "iufbU":
        return schema.classes.astype(dtype)
    return schema.classes
