"""Splits any kind of input into training, validation and test rows."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral, Real
from typing import Any

import dask
import numpy as np
import pandas as pd
import pyarrow as pa

from dtree.data.collections import CollectionSource, is_frame
from dtree.data.files import is_path
from dtree.data.inputs import is_lazy, open_source
from dtree.data.source import Piece
from dtree.data.tables import TableSource, is_instance
from dtree.engine.loading import chunk_rows
from dtree.engine.runner import choose_runner
from dtree.evaluation.dealing import TEST, TRAIN, VALIDATION, Dealer, plan_dealers, strata_of

_Planner = Callable[[Sequence[Counter[Any]]], list[Dealer]]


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
    if any(is_path(table) or is_frame(table) for table in tables):
        if len(tables) > 1 or not isinstance(stratify, str | None):
            raise ValueError(
                "Split a path or Dask DataFrame alone, with the target as one of its columns, and "
                "give stratify as a column's name."
            )
        if is_frame(tables[0]):
            return _split_frame(tables[0], stratify, plan, wanted)
        return _split_files(tables[0], stratify, plan, wanted, storage_options)
    if any(map(is_lazy, tables)):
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
    tables: Sequence[Any], stratify: Any, plan: _Planner, wanted: list[int]
) -> list[Any]:
    tables = [t.collect() if is_instance(t, "polars", "LazyFrame") else t for t in tables]
    lengths = [TableSource(t).n_rows if isinstance(t, dict) else len(t) for t in tables]
    _check_lengths(lengths)
    if isinstance(stratify, str):
        (source := TableSource(tables[0])).require([stratify], "stratify")
        stratify = source.array(stratify)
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
    tables: Sequence[Any], stratify: Any, plan: _Planner, wanted: list[int]
) -> list[Any]:
    import dask.array as da

    if isinstance(stratify, str):
        raise ValueError("An array has no column names. Give stratify as values.")
    arrays = [da.asarray(a) for a in [*tables, *([] if stratify is None else [stratify])]]
    arrays = [a.copy().compute_chunk_sizes() if np.isnan(a.shape[0]) else a for a in arrays]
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


def _split_frame(frame: Any, stratify: str | None, plan: _Planner, wanted: list[int]) -> list[Any]:
    import dask.dataframe as dd

    if stratify is not None:
        CollectionSource(frame).require([stratify], "stratify")
    # Dask may cut the same rows differently for another query, so the partitions are fixed here.
    frame = frame.optimize()
    partitions = frame.to_delayed(optimize_graph=False)
    dealers = plan(dask.compute(*[dask.delayed(_count_partition)(p, stratify) for p in partitions]))
    return [
        dd.from_delayed(
            [
                dask.delayed(partial(_take_partition, dealer, stratify, part))(partition)
                for dealer, partition in zip(dealers, partitions, strict=True)
            ],
            frame._meta,
            frame.divisions if frame.known_divisions else None,
            verify_meta=False,
        )
        for part in wanted
    ]


def _count_partition(frame: Any, stratify: str | None) -> Counter[Any]:
    return strata_of(None if stratify is None else frame[stratify], len(frame)).counts


def _take_partition(dealer: Dealer, stratify: str | None, part: int, frame: Any) -> Any:
    strata = strata_of(None if stratify is None else frame[stratify], len(frame))
    return frame[dealer.deal(strata) == part]


def _split_files(
    path: Any,
    stratify: str | None,
    plan: _Planner,
    wanted: list[int],
    storage_options: dict[str, Any] | None,
) -> list[Any]:
    import dask.dataframe as dd

    runner = choose_runner(True, None)
    source = open_source(path, runner.map, storage_options)
    source.require([] if stratify is None else [stratify], "stratify")
    source.require(source.names, "data")
    max_rows = chunk_rows(source, source.names, runner.budget)
    pieces = source.pieces(max_rows, len(runner.lanes()))
    read = [source.names[0] if stratify is None else stratify]
    counts = runner.gather(
        [runner.submit(_count_piece, p, read, stratify, max_rows) for p in pieces]
    )
    runs = [
        _FileRun(piece, dealer, stratify, source.names, max_rows)
        for piece, dealer, found in zip(pieces, plan(counts), counts, strict=True)
        if found
    ]
    meta = _to_pandas(next(runs[0].piece.batches(source.names, 1))[1], source.names).iloc[:0]
    categories = meta.select_dtypes("category").columns
    meta = dd.utils.clear_known_categories(meta, categories)
    return [
        dd.from_map(_read_part, runs, args=[part], meta=meta, enforce_metadata=False)
        for part in wanted
    ]


def _count_piece(piece: Piece, read: list[str], stratify: str | None, max_rows: int) -> Any:
    if stratify is None and piece.n_rows is not None:
        return +Counter({None: piece.n_rows})
    counts: Counter[Any] = Counter()
    for _, batch in piece.batches(read, max_rows):
        counts += strata_of(batch.get(stratify), len(batch[read[0]])).counts  # type: ignore[arg-type]
    return counts


class _FileRun:
    """Not a tuple, which Dask would take apart."""

    def __init__(
        self, piece: Piece, dealer: Dealer, stratify: str | None, names: list[str], max_rows: int
    ) -> None:
        self.piece, self.dealer, self.stratify = piece, dealer, stratify
        self.names, self.max_rows = names, max_rows


def _read_part(run: _FileRun, part: int, columns: list[str] | None = None) -> pd.DataFrame:
    """The index is each row's position in the whole data. Dask fills in `columns`."""
    names = run.names if columns is None else list(columns)
    read = list(dict.fromkeys([*names, *filter(None, [run.stratify])])) or run.names[:1]
    frames, ranks = [], run.dealer.ranks.copy()
    for _, batch in run.piece.batches(read, run.max_rows):
        start = int(ranks.sum())
        strata = strata_of(batch.get(run.stratify), len(batch[read[0]]))  # type: ignore[arg-type]
        rows = np.flatnonzero(run.dealer.deal(strata, ranks) == part)
        frame = _to_pandas({name: batch[name].take(rows) for name in read}, names)
        frames.append(frame.set_axis(start + rows))
    return pd.concat(frames)


def _to_pandas(batch: dict[str, Any], names: list[str]) -> pd.DataFrame:
    """Integers with nulls stay integers, and only an ordered dictionary becomes a Categorical."""

    def decoded(array: Any) -> Any:
        unordered = pa.types.is_dictionary(array.type) and not array.type.ordered
        return array.cast(array.type.value_type) if unordered else array

    def pandas_type(kind: pa.DataType) -> Any:
        native = pa.types.is_floating(kind) or pa.types.is_dictionary(kind)
        return None if native else pd.ArrowDtype(kind)

    table = pa.table({name: decoded(array) for name, array in batch.items()})
    return table.to_pandas(types_mapper=pandas_type)[names]
