"""Parquet files, read by row group."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from dtree.data.blocks import DataChangedError
from dtree.data.columns.column import is_text
from dtree.data.files.bands import STREAM_BUFFER, stream_groups
from dtree.data.files.parquet_types import Types, as_category, find_types, sorted_levels
from dtree.data.files.paths import File
from dtree.data.sources.source import Batch, FileSource, MapFiles, Piece, runs_of, unique_names
from dtree.data.sources.tables import stored_index
from dtree.data.store import DiskFullError
from dtree.tree.features import Feature

_FEWEST_ROWS = 50_000
_THREADED_VALUES, _THREADED_BYTES = 2**19, 2**22  # With less, Arrow's threads only slow a file.
_BARELY_PACKED = 0.85  # A file's size, over that of its values.


class Footer(NamedTuple):
    schema: pa.Schema
    group_rows: list[int]
    types: Types
    stamp: tuple[int, int]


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
    types: Types
    stamp: tuple[int, int]


@contextmanager
def _reading(file: File) -> Iterator[Any]:
    try:
        with file.open() as stream:
            yield stream
    except (FileNotFoundError, PermissionError, MemoryError, DiskFullError):
        raise
    except (pa.ArrowException, OSError) as error:
        cause = str(error).strip().partition("\n")[0]
        if re.search("not (yet )?implemented", cause, re.IGNORECASE):
            raise ValueError(f"{file.origin} has an encoding that Arrow lacks. ({cause})") from None
        raise ValueError(
            f"{file.origin} cannot be read as parquet; it may be truncated, damaged or in another "
            "format. Only parquet and CSV (.csv, .tsv, .txt), Excel (.xlsx) and SAS (.sas7bdat, "
            f".xpt) are read, and one kind at a time. ({cause})"
        ) from None


def read_footer(file: File) -> Footer:
    with _reading(file) as stream:
        parquet = pq.ParquetFile(stream)
        rows = [parquet.metadata.row_group(i).num_rows for i in range(parquet.num_row_groups)]
        types = find_types(parquet, stream)
        return Footer(types.schema(parquet.schema_arrow), rows, types, _stamp(parquet, stream))


def _stamp(parquet: pq.ParquetFile, stream: Any) -> tuple[int, int]:
    """The rows and bytes, by which to notice that another file has taken this one's place."""
    return parquet.metadata.num_rows, stream.seek(0, os.SEEK_END)


@dataclass
class ParquetPiece(Piece):
    spans: list[_Span]
    categories: dict[str, pa.Array | None]  # See `Types`.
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
            parquet = pq.ParquetFile(
                stream,
                read_dictionary=span.types.as_dictionaries(span.columns.text, streaming),
                coerce_int96_timestamp_unit=span.types.int96_unit,
                buffer_size=STREAM_BUFFER * (streaming or span.file.is_local),
                pre_buffer=not streaming and not span.file.is_local,
            )
            if _stamp(parquet, stream) != span.stamp:
                raise DataChangedError(f"{span.file.origin} changed while it was read.")
            inside = [name for name in names if name in stored]
            is_light = (
                span.n_rows * len(inside) < _THREADED_VALUES and span.stamp[1] < _THREADED_BYTES
            )
            threaded = self.threaded and not (is_light and span.file.is_local)
            if streaming:
                batches = stream_groups(parquet, max_rows, span.groups, inside, threaded)
                tables: Iterator[pa.Table] = (pa.Table.from_batches([batch]) for batch in batches)
            elif (
                span.n_rows < _FEWEST_ROWS or self.threaded or not span.file.is_local or not inside
            ):
                tables = iter([parquet.read_row_groups(span.groups, inside, threaded)])
            else:
                tables = iter([_column_by_column(parquet, span.groups, inside)])
            for table in tables:
                for name in span.types.casts.keys() & inside:
                    table = _replaced(table, name, span.types.restore(name, table[name]))
                for name in self.categories.keys() & inside:
                    table = _replaced(table, name, as_category(table[name], self.categories[name]))
                for name, value in span.file.partitions.items():
                    if name in names and name not in stored:
                        table = table.append_column(name, pa.repeat(value, len(table)))
                yield table


def _column_by_column(parquet: pq.ParquetFile, groups: list[int], names: list[str]) -> pa.Table:
    """Within one call, Arrow keeps every column's page and dictionary until the last is read."""
    parts = [parquet.read_row_groups(groups, [name], use_threads=False) for name in names]
    fields = [field for part in parts for field in part.schema]
    columns = [column for part in parts for column in part.columns]
    return pa.table(columns, schema=pa.schema(fields, parts[0].schema.metadata))


def _replaced(table: pa.Table, name: str, column: Any) -> pa.Table:
    return table.set_column(table.schema.get_field_index(name), name, column)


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
        self._categories = _shared_categories([footer for _, footer in self.files])
        self._columns, last = [], None
        for file, footer in self.files:
            if last is None or not footer.schema.equals(last, check_metadata=True):
                columns = _columns_of(last := footer.schema, file.origin)
            self._columns.append(columns)
        super().__init__(origin, [file for file, _ in self.files], [c.data for c in self._columns])

    def require(self, names: Sequence[str], role: str) -> None:
        super().require(names, role)
        # A target or a weight is read for its values.
        if role not in ("feature", "categorical", "stratify", "data"):
            self._categories = {k: v for k, v in self._categories.items() if k not in names}

    def expect(self, features: Sequence[Feature]) -> None:
        super().expect(features)
        self._categories = {}  # The model knows which of its features are categories.

    def plain_text(self, names: Sequence[str]) -> list[str]:
        text = set().union(*(columns.text for columns in self._columns))
        return [name for name in names if name in text]

    def signed_and_unsigned(self) -> list[str]:
        """The columns of integers that are uint64 in some files and signed in others."""
        types: dict[str, set[pa.DataType]] = {name: set() for name in self.names}
        for _, footer in self.files:
            for name, kind in zip(footer.schema.names, footer.schema.types, strict=True):
                if name in types and not isinstance(kind, pa.BaseExtensionType):
                    types[name].add(kind)
        return [
            name
            for name, own in types.items()
            if pa.uint64() in own and any(map(pa.types.is_signed_integer, own))
            if all(map(pa.types.is_integer, own - {pa.null()}))
        ]

    def row_bytes(self, names: Sequence[str]) -> int:
        types = dict(zip(self.schema.names, self.schema.types, strict=True))
        kinds = [types.get(name, pa.int64()) for name in names]
        lengths = [footer.types.text_bytes for _, footer in self.files]
        text = [name for name in names if name in lengths[0]]
        # Text is held as pages, as a dictionary, and in the hash table that builds that.
        long = sum(3 * max(max(own.get(name, 0) for own in lengths) - 16, 0) for name in text)
        return long + sum(
            4 if kind == pa.float32() else 24 if is_text(kind) else 8 for kind in kinds
        )

    @property
    def is_plain(self) -> bool:
        groups = [n_rows for _, footer in self.files for n_rows in footer.group_rows]
        stored = sum(footer.stamp[1] for _, footer in self.files)
        unpacked = sum(groups) * self.row_bytes(self.names)
        return sum(groups) >= _FEWEST_ROWS * len(groups) and stored >= _BARELY_PACKED * unpacked

    def pieces(self, max_rows: int, min_pieces: int) -> list[Piece]:
        groups = [
            _Span(file, [group], n_rows, columns, footer.types, footer.stamp)
            for (file, footer), columns in zip(self.files, self._columns, strict=True)
            for group, n_rows in enumerate(footer.group_rows)
        ]
        sizes = [group.n_rows for group in groups]
        runs = runs_of(groups, sizes, max_rows, min_pieces, _FEWEST_ROWS)
        threaded = len(runs) < min_pieces
        return [ParquetPiece(_by_file(run), self._categories, threaded) for run, _ in runs]


def _shared_categories(footers: list[Footer]) -> dict[str, pa.Array | None]:
    """Those that every file declares. Ordered ones get the levels of all the files."""
    shared: dict[str, Any] = {}
    for name in footers[0].types.categories:
        if all(name in footer.types.categories for footer in footers):
            parts = [footer.types.categories[name] for footer in footers]
            if all(part is None for part in parts):
                shared[name] = None
            elif len({getattr(part, "type", None) for part in parts}) == 1:
                shared[name] = sorted_levels(parts)
    return shared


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
