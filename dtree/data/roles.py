"""Which columns of a source are the target, the weights and the features."""

from collections.abc import Sequence
from typing import Any

import dask
import numpy as np

from dtree.data.collections import CollectionSource
from dtree.data.source import Source
from dtree.data.tables import TableSource

MAX_FEATURES = 20_000


class Roles:
    """Gives columns their parts, and remembers which of them can no longer be features."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.taken: dict[str, str] = {}

    def assign(self, role: str, given: Any) -> str | None:
        """The name of the column that is `given` by name, or as values beside the table."""
        if given is None:
            return None
        if isinstance(given, str):
            self.source.require([given], role)
            if given in self.taken:
                raise ValueError(f"Column {given!r} cannot be both {self.taken[given]} and {role}.")
            self.taken[given] = role
            return given
        if not isinstance(self.source, TableSource | CollectionSource):
            raise TypeError(f"When X is a path, give the {role} as the name of one of its columns.")
        own_name = getattr(given, "name", None)
        if getattr(given, "ndim", 1) == 2 and given.shape[1] == 1:
            own_name = next(iter(getattr(given, "columns", [None])))
            if not dask.is_dask_collection(given):
                given = np.asarray(given)[:, 0] if own_name is None else given[own_name]
        if getattr(given, "ndim", 1) != 1 and not dask.is_dask_collection(given):
            raise ValueError(f"The {role} must be a 1d array, but has shape {given.shape}.")
        if isinstance(own_name, str) and self.source.named:
            self.taken.setdefault(own_name, role)
        name = f"<{role}>"
        if isinstance(self.source, TableSource) and dask.is_dask_collection(given):
            given = given.compute()
        self.source.attach(name, given, role)
        return name

    def features(self, listed: Sequence[Any] | None) -> tuple[str, ...]:
        if listed is None:
            names = [name for name in self.source.names if name not in self.taken]
        else:
            names = self.resolve(listed, "feature")
            for name in names:
                if name in self.taken:
                    raise ValueError(f"Column {name!r} is the {self.taken[name]}, not a feature.")
        if not names:
            raise ValueError(
                f"Found 0 feature(s) (shape=({getattr(self.source, 'n_rows', '?')}, 0)) while a "
                f"minimum of 1 is required. No column of {self.source.origin} is left to split on."
            )
        if len(names) > MAX_FEATURES:
            raise ValueError(
                f"There are {len(names):,} features, and the limit is {MAX_FEATURES:,}. "
                "List the ones to use in `features`."
            )
        self.source.require(names, "feature")
        return tuple(names)

    def resolve(self, listed: Sequence[Any], role: str) -> list[str]:
        """Column names, from names, positions or a mask."""
        every = self.source.names
        if np.asarray(listed).dtype == bool:
            listed = np.flatnonzero(listed).tolist()
        names = [
            every[item] if not isinstance(item, str) and 0 <= item < len(every) else item
            for item in listed
        ]
        self.source.require(names, role)
        return list(dict.fromkeys(map(str, names)))
