"""Splits any kind of input into training, validation and test rows."""

from collections.abc import Sequence
from functools import partial
from numbers import Integral, Real
from typing import Any

import dask
import numpy as np

from dtree.data.files.paths import is_path
from dtree.data.sources.collections import is_frame, known_chunks
from dtree.data.sources.pairing import aligned
from dtree.data.sources.tables import TableSource, is_instance
from dtree.evaluation.splitting.files import split_files
from dtree.evaluation.splitting.frames import split_frame
from dtree.evaluation.splitting.stratified import (
    TEST,
    TRAIN,
    VALIDATION,
    Planner,
    plan_dealers,
    strata_of,
)


def train_test_split(
    *tables: Any,
    test_size: float = 0.25,
    validation_size: float = 0,
    stratify: Any = None,
    random_state: int | None = 0,
    storage_options: dict[str, Any] | None = None,
) -> list[Any]:
    """Deal rows at random into training, validation (if asked for) and test parts.

    The same rows in the same order are dealt the same way whatever the kind of input and its
    partitions. Each part keeps their order.

    Parameters
    ----------
    tables
        One path or Dask DataFrame, or any number of tables and arrays of one length.
    test_size, validation_size
        A fraction of all the rows, or a number of them.
    stratify
        A column of the first table, by name, or its values. Each value gets its share of each part.
    random_state
        The seed; None draws a new one.

    Returns
    -------
    Each table's parts in turn, of its own kind. A path gives lazy Dask DataFrames.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"x": range(100), "y": [1] * 20 + [0] * 80})
    >>> parts = train_test_split(table, validation_size=0.1, test_size=0.2, stratify="y")
    >>> [(len(part), int(part["y"].sum())) for part in parts]
    [(70, 14), (10, 2), (20, 4)]
    """
    if not tables:
        raise ValueError("Give at least one table to split.")
    if not isinstance(random_state, Integral | None):
        raise ValueError(f"random_state must be an integer or None, not {random_state!r}.")
    seed = np.random.default_rng().integers(2**63) if random_state is None else random_state
    plan = partial(
        plan_dealers,
        test_size=_size("test_size", test_size),
        validation_size=_size("validation_size", validation_size),
        seed=int(seed) % 2**63,
    )
    wanted = [TRAIN, VALIDATION, TEST] if validation_size else [TRAIN, TEST]
    # Beside another table, a list of text is its labels and not its paths.
    others = [table for table in tables if len(tables) == 1 or not isinstance(table, list | tuple)]
    if any(is_path(table) or is_frame(table) for table in others):
        if len(tables) > 1 or not isinstance(stratify, str | None):
            raise ValueError(
                "Split a path or Dask DataFrame alone, with the target as one of its columns, and "
                "give stratify as a column's name."
            )
        if is_frame(tables[0]):
            return split_frame(tables[0], stratify, plan, wanted)
        return split_files(tables[0], stratify, plan, wanted, storage_options)
    if any(map(dask.is_dask_collection, tables)):
        return _split_arrays(tables, stratify, plan, wanted)
    return _split_tables(tables, stratify, plan, wanted)


def _size(name: str, size: Any) -> float:
    if isinstance(size, Integral) and int(size) >= 0:
        return int(size)
    if isinstance(size, Real) and 0 <= float(size) < 1:
        return float(size)
    raise ValueError(f"{name} must be a fraction below 1 or a number of rows, not {size!r}.")


def _check_lengths(lengths: Sequence[int]) -> None:
    if len(set(lengths)) > 1:
        raise ValueError(f"The tables have different numbers of rows: {list(lengths)}.")


def _split_tables(
    tables: Sequence[Any], stratify: Any, plan: Planner, wanted: list[int]
) -> list[Any]:
    tables = [t.collect() if is_instance(t, "polars", "LazyFrame") else t for t in tables]
    lengths = [TableSource(t).n_rows if isinstance(t, dict) else len(t) for t in tables]
    _check_lengths(lengths)
    if is_instance(tables[0], "pandas", "DataFrame", "Series"):
        *tables, stratify = (
            aligned(own, tables[0].index, "other table")
            if is_instance(own, "pandas", "DataFrame", "Series")
            else own
            for own in [*tables, stratify]
        )
    if isinstance(stratify, str):
        (source := TableSource(tables[0])).require([stratify], "stratify")
        stratify = source.array(stratify)
    elif getattr(stratify, "ndim", 1) == 2:
        if stratify.shape[1] != 1:
            raise ValueError(f"stratify must be one column, but has shape {stratify.shape}.")
        stratify = (source := TableSource(stratify)).array(source.names[0])
    strata = strata_of(stratify, lengths[0])
    parts = plan([strata.counts])[0].deal(strata)
    rows = [np.flatnonzero(parts == part) for part in wanted]
    return [_take(table, own) for table in tables for own in rows]


def _take(table: Any, rows: np.ndarray) -> Any:
    if isinstance(table, dict):
        return {name: _take(column, rows) for name, column in table.items()}
    if isinstance(table, list | tuple | range):
        return [table[row] for row in rows]
    if isinstance(table, np.ndarray) or is_instance(table, "polars", "DataFrame", "Series"):
        return table[rows]
    return table.take(rows)


def _split_arrays(
    tables: Sequence[Any], stratify: Any, plan: Planner, wanted: list[int]
) -> list[Any]:
    import dask.array as da

    if isinstance(stratify, str):
        raise ValueError("An array has no column names. Give stratify as values.")
    given = tables if stratify is None else [*tables, stratify]
    arrays = [known_chunks(da.asarray(array)) for array in given]
    _check_lengths([len(array) for array in arrays])
    sizes = arrays[0].chunks[0]
    arrays = [array.rechunk({0: sizes}) for array in arrays]
    blocks = [None] * len(sizes) if stratify is None else arrays[-1].to_delayed().tolist()
    strata = [dask.delayed(strata_of)(block, n) for block, n in zip(blocks, sizes, strict=True)]
    dealers = plan(dask.compute(*[own.counts for own in strata]))
    parts = da.concatenate(
        [
            da.from_delayed(dask.delayed(dealer.deal)(own), (n,), np.int8)
            for dealer, own, n in zip(dealers, strata, sizes, strict=True)
        ]
    )
    return [array[parts == part] for array in arrays[: len(tables)] for part in wanted]
