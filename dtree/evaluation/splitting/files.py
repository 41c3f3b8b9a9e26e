"""The parts of a split of files, as Dask DataFrames that read them again."""

from collections import Counter
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dtree.data.columns.column import is_text
from dtree.data.files.parquet import ParquetSource
from dtree.data.sources.source import Piece
from dtree.engine.choosing import open_input
from dtree.engine.scanning import chunk_rows
from dtree.evaluation.splitting.stratified import (
    Dealer,
    Planner,
    strata_of,
)


def split_files(
    path: Any,
    stratify: str | None,
    plan: Planner,
    wanted: list[int],
    storage_options: dict[str, Any] | None,
) -> list[Any]:
    import dask.dataframe as dd

    source, runner = open_input(path, None, storage_options)
    source.require([] if stratify is None else [stratify], "stratify")
    source.require(source.names, "data")
    max_rows = chunk_rows(source, source.names, runner.budget)
    pieces = source.pieces(max_rows, len(runner.threads()))
    read = [source.names[0] if stratify is None else stratify]
    counts = runner.gather(
        [runner.submit(_count_piece, p, read, stratify, max_rows) for p in pieces]
    )
    mixed = source.signed_and_unsigned() if isinstance(source, ParquetSource) else []
    types = {  # pandas would join the two types as floats.
        name: pa.decimal128(20)
        if any(runner.map(partial(_has_negatives, name, max_rows), pieces))
        else pa.uint64()
        for name in mixed
    }
    runs = [
        _FileRun(piece, dealer, stratify, source.names, max_rows, types)
        for piece, dealer, found in zip(pieces, plan(counts), counts, strict=True)
        if found
    ]
    meta = _to_pandas(next(runs[0].piece.batches(source.names, 1))[1], types)[source.names].iloc[:0]
    categories = meta.select_dtypes("category").columns
    meta = dd.utils.clear_known_categories(meta, categories)
    return [
        dd.from_map(_read_part, runs, args=[part], meta=meta, enforce_metadata=False)
        for part in wanted
    ]


def _has_negatives(name: str, max_rows: int, piece: Piece) -> bool:
    batches = piece.batches([name], max_rows)
    return any((pc.min(batch[name]).as_py() or 0) < 0 for _, batch in batches)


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
        self, piece: Piece, dealer: Dealer, stratify: str | None, names: list[str], max_rows: int,
        types: dict[str, pa.DataType],
    ) -> None:  # fmt: skip
        self.piece, self.dealer, self.stratify = piece, dealer, stratify
        self.names, self.max_rows, self.types = names, max_rows, types


def _read_part(run: _FileRun, part: int, columns: list[str] | None = None) -> pd.DataFrame:
    """The index is each row's position in the whole data. Dask fills in `columns`."""
    names = run.names if columns is None else list(columns)
    read = list(dict.fromkeys([*names, *filter(None, [run.stratify])])) or run.names[:1]
    frames, ranks = [], run.dealer.ranks.copy()
    for _, batch in run.piece.batches(read, run.max_rows):
        start = int(ranks.sum())
        strata = strata_of(batch.get(run.stratify), len(batch[read[0]]))  # type: ignore[arg-type]
        rows = np.flatnonzero(run.dealer.deal(strata, ranks) == part)
        frame = _to_pandas({name: batch[name].take(rows) for name in read}, run.types)[names]
        frames.append(frame.set_axis(start + rows))
    # Joining categories with different levels gives plain values.
    return pd.concat(frames).astype(dict.fromkeys(frames[0].select_dtypes("category"), "category"))


def _to_pandas(batch: dict[str, Any], types: dict[str, pa.DataType]) -> pd.DataFrame:
    """Integers with nulls stay integers, and text becomes a Categorical only if it is ordered."""

    def decoded(array: Any) -> Any:
        unordered = pa.types.is_dictionary(array.type) and not array.type.ordered
        is_plain = unordered and is_text(array.type.value_type)
        return array.cast(array.type.value_type) if is_plain else array

    def pandas_type(kind: pa.DataType) -> Any:
        native = pa.types.is_floating(kind) or pa.types.is_dictionary(kind)
        return None if native else pd.ArrowDtype(kind)

    batch = batch | {name: batch[name].cast(kind) for name, kind in types.items() if name in batch}
    table = pa.table({name: decoded(array) for name, array in batch.items()})
    return table.to_pandas(types_mapper=pandas_type)
