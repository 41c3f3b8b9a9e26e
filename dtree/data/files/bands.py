"""Streams a row group that has too many columns to read side by side.

Arrow holds a page and a dictionary for each column that it streams, however small the batches. So
bands of columns are read one after another, and their batches wait on disk to be joined.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dtree.data.cutting import full_runs
from dtree.data.store import Stored

STREAM_BUFFER = 2**16
_PAGE = 2**20  # Writers' usual limit, for a page and for a dictionary.
_BAND_BYTES = 16 * 2**20


def stream_groups(
    parquet: pq.ParquetFile, max_rows: int, groups: list[int], names: list[str], threaded: bool
) -> Iterator[pa.RecordBatch]:
    """As `parquet.iter_batches`, in memory that does not grow with the number of columns."""
    # Buffers no larger than the batch itself are not worth a trip to the disk.
    most = max(_BAND_BYTES, 8 * max_rows * len(names))
    *others, last = [
        parquet.iter_batches(max_rows, groups, band, threaded)
        for band in _bands(parquet.metadata.row_group(groups[0]), names, most)
    ]
    return _side_by_side([*map(_by_way_of_disk, others), last]) if others else last


def _bands(group: Any, names: list[str], most: int) -> list[list[str]]:
    columns = map(group.column, range(group.num_columns))
    sizes = {column.path_in_schema: column.total_uncompressed_size for column in columns}
    buffers = (STREAM_BUFFER + 2 * min(sizes.get(name, _PAGE), _PAGE) for name in names)
    return [names[run] for run in full_runs(buffers, most)] or [[]]


def _by_way_of_disk(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    stores = deque(map(_spill, batches))
    while stores:
        # A copy, since a mapping holds a file descriptor for as long as its rows are kept.
        yield pa.ipc.open_stream(
            pa.py_buffer(stores.popleft().arrays()[0].copy())
        ).read_next_batch()


def _spill(batch: pa.RecordBatch) -> Stored:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return Stored([np.frombuffer(sink.getvalue(), np.uint8)], budget=0)


def _side_by_side(bands: Sequence[Iterator[pa.RecordBatch]]) -> Iterator[pa.RecordBatch]:
    """A band with a dictionary may end its batches at other rows than the rest do."""
    heads: list[Any] = [None] * len(bands)
    while all(heads := [head or next(band, None) for head, band in zip(heads, bands, strict=True)]):
        n_rows = min(map(len, heads))
        schema = pa.schema(
            [field for head in heads for field in head.schema], heads[0].schema.metadata
        )
        yield pa.record_batch([c[:n_rows] for head in heads for c in head.columns], schema=schema)
        heads = [head[n_rows:] if len(head) > n_rows else None for head in heads]
    if any(heads):
        raise pa.ArrowInvalid("Its columns have different numbers of rows.")
