"""Runs a predictor over a table now, or over a path or Dask collection lazily."""

from itertools import pairwise
from typing import Any

import dask
import numpy as np

from dtree.data.collections import CollectionSource, is_frame
from dtree.data.files import is_path
from dtree.data.inputs import open_source
from dtree.data.parquet import ParquetSource
from dtree.data.source import Piece, Source
from dtree.data.tables import TablePiece, TableSource
from dtree.engine.loading import chunk_rows
from dtree.engine.runner import ThreadRunner, choose_runner
from dtree.predict.predictor import Predictor

_CACHED_ROWS = 2**16


def match_columns(source: Source, predictor: Predictor, by_name: bool, model: str) -> None:
    """Check that the source has the features: by name, or by position if either lacks names."""
    names = [feature.name for feature in predictor.features]
    if source.named and (by_name or set(names) <= set(source.names)):
        source.require(names, "feature")
    elif len(source.names) != len(names):
        raise ValueError(
            f"X has {len(source.names)} features, but {model} is expecting {len(names)} features "
            "as input."
        )
    else:
        source.rename(names)
    source.expect(predictor.used or predictor.features[:1])


def run_piece(
    predictor: Predictor, method: str, piece: Piece, max_rows: int, out: Any = None
) -> Any:
    """A method's results for a piece's rows, in `out` if it is given."""
    names = [feature.name for feature in predictor.used or predictor.features[:1]]
    results, start = [predictor.empty(method)], 0
    for chunk in piece.chunks(names, predictor.categories, max_rows):
        n_rows = len(chunk[names[0]].values)
        found = getattr(predictor, method)(chunk, n_rows)
        if out is None:
            results.append(found)
        else:
            out[start : start + n_rows], start = found, start + n_rows
    return np.concatenate(results) if out is None else out


def run_table(
    predictor: Predictor, method: str, table: TableSource, n_jobs: int | None
) -> np.ndarray:
    runner, empty = ThreadRunner(n_jobs), predictor.empty(method)
    out = np.empty((table.n_rows, *empty.shape[1:]), empty.dtype)
    work = table.n_rows * len(predictor.trees)
    n_pieces = min(runner.n_threads, max(work // 50_000, 1))
    cuts = [table.n_rows * i // n_pieces for i in range(n_pieces + 1)]
    rows = max(_CACHED_ROWS, 2**22 // max(len(predictor.features), 16))
    runner.wait(
        [
            runner.submit(run_piece, predictor, method, TablePiece(table, a, b), rows, out[a:b])
            for a, b in pairwise(cuts)
        ]
    )
    return out


def run(
    predictor: Predictor,
    method: str,
    data: Any,
    *,
    by_name: bool,
    model: str,
    n_jobs: int | None,
    storage_options: dict[str, Any] | None,
) -> Any:
    """The result of `predictor.<method>` for every row: NumPy, or a lazy Dask collection."""
    source = open_source(data, ThreadRunner(n_jobs).map, storage_options)
    match_columns(source, predictor, by_name, model)
    if isinstance(source, TableSource):
        return run_table(predictor, method, source, n_jobs)
    # One task holds the model, so that it goes to each worker once.
    shared = dask.delayed(predictor, name=f"dtree_model-{predictor.token}", traverse=False)
    empty = predictor.empty(method)
    if isinstance(source, CollectionSource) and not is_frame(source.collection):
        import dask.array as da

        return da.blockwise(
            _run_block, "ik"[: empty.ndim], source.collection, "ij", shared, None, method, None,
            concatenate=True, meta=empty, new_axes=dict(zip("k", empty.shape[1:], strict=False)),
        )  # fmt: skip
    import dask.dataframe as dd
    import pandas as pd

    if isinstance(source, CollectionSource):
        frame = source.collection[[feature.name for feature in predictor.used]]
        meta = _as_pandas(predictor, method, empty, frame._meta.index)
        return frame.map_partitions(
            _run_partition, shared, method, meta=meta, enforce_metadata=False
        )
    assert is_path(data)
    runner = choose_runner(True, n_jobs)
    max_rows = chunk_rows(source, [feature.name for feature in predictor.used], runner.budget)
    pieces = source.pieces(max_rows, len(runner.lanes()))
    index, meta = [], _as_pandas(predictor, method, empty, pd.RangeIndex(0))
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
