"""Which columns of a source are the target, the weights and the features."""

import warnings
from collections.abc import Hashable, Sequence
from typing import Any

import dask
import numpy as np

from dtree.data.sources.collections import CollectionSource
from dtree.data.sources.pairing import kinship
from dtree.data.sources.source import Source
from dtree.data.sources.tables import TableSource, is_instance

MAX_FEATURES = 20_000
_ROWS_COMPARED = 20_000


class Roles:
    """Gives columns their parts, and remembers which of them can no longer be features."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.taken: dict[str, str] = {}
        self.apart: set[str] = set()  # The roles whose values were given beside the table.
        self.own_names: dict[str, str] = {}  # By role, those of the Series given apart.

    def name_of(self, given: Any) -> Any:
        """A column's name for its label, of any type. Anything else is left as it is."""
        is_label = isinstance(given, Hashable) and not getattr(given, "ndim", 0)
        if is_label and given is not None and self.source.labels is not None:
            for label, name in zip(self.source.labels, self.source.names, strict=True):
                if str(label) == str(given):
                    return name
        return given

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
        if own_name is not None and not is_instance(given, "dask.array", "Array"):
            self.own_names[role] = own_name = self.name_of(own_name)
        name = f"<{role}>"
        if isinstance(self.source, TableSource) and dask.is_dask_collection(given):
            given = given.compute()
        self.source.attach(name, given, role)
        self.apart.add(role)
        return name

    @property
    def target_name(self) -> str:
        taken = (name for name, role in self.taken.items() if role == "target")
        own = self.own_names.get("target")
        return next(taken, own if isinstance(own, str) and self.source.named else "y")

    def inputs(self, features: tuple[str, ...]) -> list[str]:
        """The columns that an array will stand for. Beside a separate y, they are all of X's."""
        if "target" not in self.apart and self.source.named:
            return list(features)
        return [name for name in self.source.names if name not in self.taken]

    def _take_namesakes(self, listed: Sequence[str] | None) -> None:
        """A column is not a feature if a Series of its name holds its values, or reveals them."""
        source: Any = self.source
        for role, name in self.own_names.items():
            if name not in source.names or name in self.taken or not source.named:
                continue
            if listed is not None and name not in listed:
                continue
            found = kinship(*source.first_rows([name, f"<{role}>"], _ROWS_COMPARED))
            if found == "same":
                self.taken[name] = role
            elif role == "target" and listed is None:
                if found == "derived":
                    self.taken[name] = role
                verdict = (
                    "seems to be made from it, so the column is not a feature. To use it, list it "
                    "in `features`."
                    if found == "derived"
                    else "has other values, so the column is a feature. If it gives the target "
                    "away, drop it from X; if not, rename the target."
                )
                message = f"The target has the name of column {name!r} and {verdict}"
                warnings.warn(message, stacklevel=5)

    def features(self, listed: Sequence[Any] | None, excluded: Any = None) -> tuple[str, ...]:
        listed = None if listed is None else self.resolve(listed, "feature")
        self._take_namesakes(listed)
        if listed is None:
            names = [name for name in self.source.names if name not in self.taken]
        else:
            names = listed
            for name in names:
                if name in self.taken:
                    raise ValueError(f"Column {name!r} is the {self.taken[name]}, not a feature.")
        if excluded is not None:
            left_out = self.resolve(
                [excluded] if isinstance(excluded, str) else excluded, "excluded"
            )
            names = [name for name in names if name not in left_out]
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
        """Column names, from names, labels, positions or a mask."""
        # A model file has a list in place of a tuple.
        every, listed = self.source.names, [tuple(i) if isinstance(i, list) else i for i in listed]
        if listed and all(isinstance(item, bool | np.bool_) for item in listed):
            if len(listed) != len(every):
                raise ValueError(
                    f"The mask of {role} columns has {len(listed):,} values, but "
                    f"{self.source.origin} has {len(every):,} columns."
                )
            listed = [every[place] for place in np.flatnonzero(listed)]
        names = labelled = [self.name_of(item) for item in listed]
        placed = [
            every[item] if isinstance(item, int | np.integer) and 0 <= item < len(every) else name
            for item, name in zip(listed, labelled, strict=True)
        ]
        if not set(labelled) <= set(every):
            names = placed
        elif set(placed) != set(labelled) and all(item in range(len(every)) for item in listed):
            raise ValueError(
                f"The {role} columns {listed} could be labels or positions in "
                f"{self.source.origin}. Give their labels as strings."
            )
        self.source.require(names, role)
        return list(dict.fromkeys(map(str, names)))
