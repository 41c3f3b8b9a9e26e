"""Parquet files, read by row group."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from dtree.data.columns import is_text
from dtree.data.files import File
from dtree.data.source import Batch, FileSource, MapFiles, Piece, runs_of, unique_names
from dtree.data.tables import stored_index

_STREAM_BUFFER = 2**16
_FEWEST_ROWS = 50_000


class Footer(NamedTuple):
    schema: pa.Schema
    group_rows: list[int]


class _Columns(NamedTuple):
    """The names in a file's schema."""

    stored: frozenset[str]
    data: list[str]  # Without a pandas index.
    text: list[str]  # To be read as dictionaries.
    ordered: list[str]


class _Span(NamedTuple):
    """Consecutive row groups of one file."""

    file: File
    groups: list[int]
    n_rows: int
    columns: _Columns


@contextmanager
def _reading(file: File) -> Iterator[Any]:
    try:
        with file.open() as stream:
            yield stream
    except (FileNotFoundError, PermissionError, MemoryError):
        raise
    except (pa.ArrowException, OSError) as error:
        raise ValueError(
            f"{file.origin} cannot be read as parquet; it may be truncated, damaged or in another "
            "format. Only parquet and CSV (.csv, .tsv, .txt) are read, and not both at once. "
            f"({str(error).strip().splitlines()[0]})"
        ) from None


def _open(stream: Any, **options: Any) -> tuple[pq.ParquetFile, set[str]]:
    """The file, and its columns of instants that do not say so.

    Spark writes instants as INT96 microseconds in UTC. Arrow would take them for clock readings in
    nanoseconds, and wrap a year such as 9999 around.
    """
    parquet = pq.ParquetFile(stream, **options)
    if b"org.apache.spark.version" not in (parquet.metadata.metadata or ()):
        return parquet, set()
    instants = {column.path for column in parquet.schema if column.physical_type == "INT96"}
    options |= {"metadata": parquet.metadata, "coerce_int96_timestamp_unit": "us"}
    return pq.ParquetFile(stream, **options), instants


def _with_zones(schema: pa.Schema, instants: set[str]) -> pa.Schema:
    fields = [f.with_type(pa.timestamp("us", "UTC")) if f.name in instants else f for f in schema]
    return pa.schema(fields, schema.metadata)


def read_footer(file: File) -> Footer:
    with _reading(file) as stream:
        parquet, instants = _open(stream)
        rows = [parquet.metadata.row_group(i).num_rows for i in range(parquet.num_row_groups)]
        schema = parquet.schema_arrow
        return Footer(_with_zones(schema, instants) if instants else schema, rows)


@dataclass
class ParquetPiece(Piece):
    spans: list[_Span]
    threaded: bool = False  # Decode columns side by side, when there are too few pieces.

    def __post_init__(self) -> None:
        self.origin = self.spans[0].file.origin
        self.n_rows = sum(span.n_rows for span in self.spans)

    def batches(self, names: Sequence[str], max_rows: int) -> Iterator[Batch]:
        # Small files are joined, so that later stages do not pay per file and column.
        held: list[pa.Table] = []
        origin, n_held = self.origin, 0
        for span in self.spans:
            ordered = [name for name in span.columns.ordered if name in names]
            for table in self._read(span, names, max_rows):
                fits = n_held + len(table) <= max_rows
                if held and not (fits and _can_join(held[0], table, ordered)):
                    yield origin, _arrays(held)
                    held, n_held = [], 0
                origin = origin if held else span.file.origin
                held.append(table)
                n_held += len(table)
                if n_held == max_rows:
                    yield origin, _arrays(held)
                    held, n_held = [], 0
        if held:
            yield origin, _arrays(held)

    def _read(self, span: _Span, names: Sequence[str], max_rows: int) -> Iterator[pa.Table]:
        streaming, stored = span.n_rows > max_rows, span.columns.stored
        with _reading(span.file) as stream:
            parquet, instants = _open(
                stream,
                read_dictionary=span.columns.text,
                buffer_size=_STREAM_BUFFER * (streaming or span.file.is_local),
                pre_buffer=not streaming and not span.file.is_local,
            )
            inside = [name for name in names if name in stored]
            if streaming:
                batches = parquet.iter_batches(max_rows, span.groups, inside, self.threaded)
                tables: Iterator[pa.Table] = (pa.Table.from_batches([batch]) for batch in batches)
            else:  # Column after column, so that only one's pages are in memory.
                tables = iter([parquet.read_row_groups(span.groups, inside, self.threaded)])
            for table in tables:
                if instants:
                    table = table.cast(_with_zones(table.schema, instants))
                for name, value in span.file.partitions.items():
                    if name in names and name not in stored:
                        table = table.append_column(name, pa.repeat(value, len(table)))
                yield table


def _can_join(first: pa.Table, second: pa.Table, ordered: list[str]) -> bool:
    """Joining ordered dictionaries would hide a conflict between their orders."""
    return first.schema.equals(second.schema) and all(
        first[name].chunk(0).dictionary.equals(second[name].chunk(0).dictionary) for name in ordered
    )


def _arrays(tables: list[pa.Table]) -> dict[str, Any]:
    table = pa.concat_tables(tables) if len(tables) > 1 else tables[0]
    return dict(zip(table.column_names, table.columns, strict=True))


class ParquetSource(FileSource):
    def __init__(self, files: list[File], origin: str, map_files: MapFiles) -> None:
        pairs = list(zip(files, map_files(read_footer, files), strict=True))
        self.cheap_to_reread = all(file.is_local for file in files)
        # A writer with nothing to write may not know the columns.
        self.files = [pair for pair in pairs if sum(pair[1].group_rows)] or pairs[:1]
        self.schema = self.files[0][1].schema
        self.index = stored_index(self.schema)
        self._columns, last = [], None
        for file, footer in self.files:
            if last is None or not footer.schema.equals(last, check_metadata=True):
                columns = _columns_of(last := footer.schema, file.origin)
            self._columns.append(columns)
        super().__init__(origin, [file for file, _ in self.files], [c.data for c in self._columns])

    def row_bytes(self, names: Sequence[str]) -> int:
        types = dict(zip(self.schema.names, self.schema.types, strict=True))
        kinds = [types.get(name, pa.int64()) for name in names]
        return sum(4 if kind == pa.float32() else 24 if is_text(kind) else 8 for kind in kinds)

    def pieces(self, max_rows: int, min_pieces: int) -> list[Piece]:
        groups = [
            _Span(file, [group], n_rows, columns)
            for (file, footer), columns in zip(self.files, self._columns, strict=True)
            for group, n_rows in enumerate(footer.group_rows)
        ]
        sizes = [group.n_rows for group in groups]
        runs = list(runs_of(groups, sizes, max_rows, min_pieces, _FEWEST_ROWS))
        return [ParquetPiece(_by_file(run), threaded=len(runs) < min_pieces) for run, _ in runs]


def _by_file(groups: list[_Span]) -> list[_Span]:
    spans = []
    for _, found in groupby(groups, lambda group: id(group.file)):
        own = list(found)
        numbers, n_rows = [group.groups[0] for group in own], sum(group.n_rows for group in own)
        spans.append(own[0]._replace(groups=numbers, n_rows=n_rows))
    return spans


def _columns_of(schema: pa.Schema, origin: str) -> _Columns:
    stored, index = unique_names(schema.names, origin), stored_index(schema)
    types = dict(zip(stored, schema.types, strict=True))
    return _Columns(
        frozenset(stored),
        [name for name in stored if name not in index and not name.startswith("__index_level_")],
        [name for name in stored if is_text(types[name])],
        [name for name in stored if getattr(types[name], "ordered", False)],
    )
