"""The rows of files, as dtree's readers give them."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from dtree.data.sources.inputs import open_source
from dtree.engine.runner import ThreadRunner


def read_table(path, options=None):
    source = open_source(path, ThreadRunner(1).map, options)
    parts = [pa.table(b) for p in source.pieces(7, 1) for _, b in p.batches(source.names, 7)]
    return pa.concat_tables(parts)


def read(path, options=None):
    return read_table(path, options).to_pydict()


def write(path, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)
