"""A predictor's method over files or a Dask collection, as a lazy Dask collection."""

from typing import Any

import dask
import numpy as np

from dtree.data.collections import CollectionSource, is_frame
from dtree.data.parquet import ParquetSource
from dtree.data.source import Piece, Source
from dtree.data.tables import TableSource
from dtree.engine.loading import chunk_rows
from dtree.engine.runner import choose_runner
from dtree.predict.eager import run_piece, run_table
from dtree.predict.predictor import Predictor


def run_lazily(predictor: Predictor, method: str, source: Source, n_jobs: int | None) -> Any:
    # One task holds the model, so that it goes to each worker once.
    shared = dask.delayed(predictor, name=f"dtree_model-{predictor.token}", traverse=False)
    if not isinstance(source, CollectionSource):
        return _over_files(predictor, shared, method, source, n_jobs)
    over = _over_frame if is_frame(source.collection) else _over_array
    return over(predictor, shared, method, source.collection)


def _over_array(predictor: Predictor, shared: Any, method: str, array: Any) -> Any:
    import dask.array as da

    empty = predictor.empty(method)
    return da.blockwise(
        _run_block, "ik"[: empty.ndim], array, "ij", shared, None, method, None,
        concatenate=True, meta=empty, new_axes=dict(zip("k", empty.shape[1:], strict=False)),
    )  # fmt: skip


def _over_frame(predictor: Predictor, shared: Any, method: str, frame: Any) -> Any:
    frame = frame[[feature.name for feature in predictor.used]]
    meta = _as_pandas(predictor, method, predictor.empty(method), frame._meta.index)
    return frame.map_partitions(_run_partition, shared, method, meta=meta, enforce_metadata=False)


def _over_files(
    predictor: Predictor, shared: Any, method: str, source: Source, n_jobs: int | None
) -> Any:
    import dask.dataframe as dd
    import pandas as pd

    runner = choose_runner(True, n_jobs)
    max_rows = chunk_rows(source, [feature.name for feature in predictor.used], runner.budget)
    pieces = source.pieces(max_rows, len(runner.lanes()))
    index, meta = [], _as_pandas(predictor, method, predictor.empty(method), pd.RangeIndex(0))
    if isinstance(source, ParquetSource) and source.index:
        index = source.index
        meta.index = source.schema.empty_table().select(index).to_pandas().index
    starts = np.cumsum([0] + [piece.n_rows or 0 for piece in pieces]).tolist()
    parts = [
        dask.delayed(_run_file, pure=False)(
            shared, method, dask.delayed(piece, traverse=False), max_rows, index, start
        )
        for piece, start in zip(pieces, starts, strict=False)
    ]
    known = pieces and not index and all(piece.n_rows for piece in pieces)
    divisions = (*starts[:-1], starts[-1] - 1) if known else None
    return dd.from_delayed(parts or [dask.delayed(meta)], meta, divisions, verify_meta=False)


def _as_pandas(predictor: Predictor, method: str, values: np.ndarray, index: Any) -> Any:
    import pandas as pd

    if values.ndim == 1:
        name = "node" if method == "apply" else "prediction"
        return pd.Series(values, index, "string" if values.dtype.kind in "OU" else None, name)
    return pd.DataFrame(values, index, predictor.classes if method == "scores" else None)


def _run_block(block: np.ndarray, predictor: Predictor, method: str) -> np.ndarray:
    table = TableSource(block)
    table.rename([feature.name for feature in predictor.features])
    return run_table(predictor, method, table, 1)


def _run_partition(frame: Any, predictor: Predictor, method: str) -> Any:
    if predictor.used:
        values = run_table(predictor, method, TableSource(frame, "a partition"), 1)
    else:
        values = getattr(predictor, method)({}, len(frame))
    return _as_pandas(predictor, method, values, frame.index)


def _run_file(
    predictor: Predictor, method: str, piece: Piece, max_rows: int, index: list[str], start: int
) -> Any:
    import pandas as pd
    import pyarrow as pa

    values = run_piece(predictor, method, piece, max_rows)
    labels: Any = pd.RangeIndex(start, start + len(values))
    if index:
        stored = pa.concat_tables(pa.table(batch) for _, batch in piece.batches(index, max_rows))
        labels = stored.to_pandas().set_index(index).index
        labels.names = [None if name.startswith("__index_level_") else name for name in index]
    return _as_pandas(predictor, method, values, labels)
