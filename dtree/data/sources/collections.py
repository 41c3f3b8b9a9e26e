"""Dask DataFrames and Arrays."""

import warnings
from collections.abc import Sequence
from typing import Any

import dask
import numpy as np

from dtree.data.sources.pairing import aligned
from dtree.data.sources.source import Piece, Source
from dtree.data.sources.tables import TablePiece, TableSource, as_array, is_instance, position_names


def is_frame(value: Any) -> bool:
    return is_instance(value, "dask.dataframe", "DataFrame", "Series")


class CollectionSource(Source):
    origin = "the Dask collection"

    def __init__(self, collection: Any) -> None:
        if collection.ndim != 2:
            raise ValueError(f"Expected a 2D Dask collection, got a {collection.ndim}D one.")
        self._attached: dict[str, Any] = {}
        if is_frame(collection):
            meta = TableSource(collection._meta, self.origin)
            self.collection, self.named, self.labels = collection, meta.named, meta.labels
            self.rename(meta.names)
        else:
            self.names, self.named = position_names(collection.shape[1]), False
            self.collection = (
                collection.rechunk({1: -1}) if collection.numblocks[1] > 1 else collection
            )

    def rename(self, names: list[str]) -> None:
        self.names = names
        if is_frame(self.collection) and names != list(self.collection.columns):
            attached = list(self.collection.columns[len(names) :])
            self.collection = self.collection.copy()
            self.collection.columns = [*names, *attached]

    def plain_text(self, names: Sequence[str]) -> list[str]:
        dtypes = self.collection.dtypes.to_dict() if is_frame(self.collection) else {}

        def may_be_text(name: str) -> bool:
            values = self._attached.get(name, self.collection)
            dtype = dtypes[name] if is_frame(values) else values.dtype
            return dtype.kind in "OU" and not str(dtype).startswith(("category", "dictionary"))

        return list(filter(may_be_text, names))

    def first_rows(self, names: Sequence[str], n_rows: int) -> list[Any]:
        """Of a frame's columns, and those attached to it."""
        own = [name for name in names if name not in self._attached]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Insufficient elements")
            head = self.collection[own].head(n_rows, npartitions=-1)
        return [
            as_array(name, head[name] if name in own else self._attached[name][:n_rows].compute())
            for name in names
        ]

    def attach(self, name: str, values: Any, role: str) -> None:
        """Add a column given apart from the table, so that each value stays with its row."""
        if getattr(values, "ndim", 1) == 2 and values.shape[1] == 1:
            values = values[values.columns[0]] if is_frame(values) else values[:, 0]
        if is_frame(self.collection) and is_frame(values):
            self.collection = _assign(self.collection, name, values, role)
        else:
            self._attached[name] = self._cut_to_match(values, role)

    def _cut_to_match(self, values: Any, role: str) -> Any:
        import dask.array as da

        if is_frame(values):
            values = values.to_dask_array(lengths=True)
        elif not dask.is_dask_collection(values):
            if is_frame(self.collection) and is_instance(values, "pandas", "Series"):
                values = aligned(values, self.collection.index.compute(), role)
            array = as_array(role, values)
            kind = getattr(array, "type", None)
            special = any(
                getattr(kind, name, None) for name in ("tz", "extension_name", "value_type")
            )
            if special and is_instance(values, "pandas", "Series", "Categorical", "Index"):
                array = np.asarray(values.astype(object))  # Arrow would lose their type.
            array = array if hasattr(array, "dtype") else array.to_numpy(zero_copy_only=False)
            values = da.from_array(array, chunks=-1)
        if is_frame(self.collection):
            lengths = tuple(self.collection.map_partitions(len).compute())
        else:
            lengths = known_chunks(self.collection).chunks[0]
        values = known_chunks(values)
        if values.shape != (sum(lengths),):
            raise ValueError(f"X has {sum(lengths):,} rows but {role} has shape {values.shape}.")
        return values.rechunk((lengths,))

    def select(self, names: list[str]) -> None:
        if is_frame(self.collection) and not set(self.names) <= set(names):
            self.collection = self.collection[[n for n in names if n not in self._attached]]

    def pieces(self, max_rows: int, min_pieces: int) -> list[Any]:
        def parts(collection: Any) -> Any:
            return collection.to_delayed() if is_frame(collection) else collection.to_delayed().flat

        names = None if is_frame(self.collection) else dask.delayed(self.names, traverse=False)
        extras = {name: parts(values) for name, values in self._attached.items()}
        return [
            dask.delayed(_as_piece)(
                part, i, names, {name: found[i] for name, found in extras.items()}
            )
            for i, part in enumerate(parts(self.collection))
        ]


def known_chunks(array: Any) -> Any:
    return array if array.shape[0] == array.shape[0] else array.copy().compute_chunk_sizes()


def _assign(frame: Any, name: str, values: Any, role: str) -> Any:
    """Columns of one frame are joined before Dask optimises, or their partitions would differ."""
    from dask.dataframe.dask_expr._expr import are_co_aligned

    by_index = frame.known_divisions and values.known_divisions
    if not by_index and not are_co_aligned(frame.expr, values.expr):
        raise ValueError(
            f"X and {role} come from different Dask DataFrames with unknown divisions, so their "
            "rows cannot be paired. Join them into one frame and pass the column's name."
        )
    return frame.assign(**{name: values})


def _as_piece(
    partition: Any, number: int, names: list[str] | None, extras: dict[str, Any]
) -> Piece:
    table = TableSource(partition, f"partition {number}")
    if names is not None:
        table.rename(names)
    for name, values in extras.items():
        table.attach(name, values, name)
    return TablePiece(table)
