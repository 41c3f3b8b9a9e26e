"""The types that a parquet file's writer meant, where Arrow would read its columns as others."""

import base64
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dtree.data.columns.column import is_text
from dtree.data.columns.level_types import INTERVAL, PERIOD, extension_name

_DELTA_ENCODINGS = {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"}
_INTERVAL = np.dtype([("months", "<i4"), ("days", "<i4"), ("ms", "<u4")])
# Older Arrow writes an INT96 before 1970 with a negative time of day. Read in microseconds, it
# comes out later by this many, which is 584 years.
_SHIFT = 2**64 // 1000
_AS_READ = {
    pa.type_for_alias(name).id
    for name in ("f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "bool", "date32")
}
_CODE_BYTES = 4  # The most that an index into a dictionary takes.


@dataclass
class Types:
    """How to read one file."""

    int96_unit: str = "us"
    shifted: set[str] = field(default_factory=set)  # See `_SHIFT`.
    casts: dict[str, pa.DataType] = field(default_factory=dict)
    # Text that Arrow cannot read as a dictionary.
    plain: set[str] = field(default_factory=set)
    # Text whose values mostly did not fit the writer's dictionary.
    varied: set[str] = field(default_factory=set)
    # Categories of anything but text, which Arrow reads as plain values. Ordered ones have their
    # levels here, in rising order, since parquet keeps no other.
    categories: dict[str, pa.Array | None] = field(default_factory=dict)
    # The mean length of a column of text, in the row group where that is greatest.
    text_bytes: dict[str, int] = field(default_factory=dict)

    def as_dictionaries(self, text: list[str], streaming: bool) -> list[str]:
        """The columns to read so. An ordered category has its order in its dictionary pages.

        Arrow's dictionary grows from batch to batch, so text that seldom recurs is not streamed so.
        """
        if streaming:
            text = [name for name in text if name not in self.varied]
        restored = [name for name, kind in self.casts.items() if pa.types.is_dictionary(kind)]
        return [name for name in text + restored if name not in self.plain]

    def restore(self, name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
        chunks = map(_unshift, column.chunks) if name in self.shifted else column.chunks
        kind = self.casts[name]
        return pa.chunked_array([_restore(chunk, kind) for chunk in chunks], kind)

    def schema(self, read: pa.Schema) -> pa.Schema:
        if not self.casts:
            return read
        return pa.schema([f.with_type(self.casts.get(f.name, f.type)) for f in read], read.metadata)


def find_types(parquet: pq.ParquetFile, stream: Any) -> Types:
    metadata, schema, types = parquet.metadata, parquet.schema_arrow, Types()
    notes = metadata.metadata or {}
    read = dict(zip(schema.names, schema.types, strict=True))
    meant = _arrow_types(notes.get(b"ARROW:schema", b"")) or _pandas_types(schema, read)
    if _mentions_pandas(notes.get(b"ARROW:schema", b"")):
        types.casts |= _pandas_extensions(schema)
    written = read | meant
    if all(kind.id in _AS_READ and written[name].id == kind.id for name, kind in read.items()):
        return types
    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    int96 = []
    for i, leaf in enumerate(parquet.schema):
        if (kind := read.get(name := leaf.path)) is None or pa.types.is_nested(kind):
            continue
        own: Any = meant.get(name, kind)
        physical = leaf.physical_type
        if physical == "INT96":
            int96.append(name)
        elif physical == "BYTE_ARRAY" and not pa.types.is_decimal(kind):
            chunks = [group.column(i) for group in groups if group.num_rows]
            lengths = (c.total_uncompressed_size // max(c.num_values, 1) for c in chunks)
            types.text_bytes[name] = max(lengths, default=0)
            if chunks and all(_data_bytes(c) > _CODE_BYTES * c.num_values for c in chunks):
                types.varied.add(name)
            if any(_DELTA_ENCODINGS.intersection(chunk.encodings) for chunk in chunks):
                types.plain.add(name)
            if pa.types.is_dictionary(own) and own.ordered:
                # Without dictionary pages, levels come in the order in which the rows have them.
                known = all(chunk.has_dictionary_page for chunk in chunks)
                if not (known and pa.types.is_dictionary(kind)):
                    types.casts[name] = pa.dictionary(pa.int32(), own.value_type, known)
        elif pa.types.is_duration(own) and pa.types.is_time(kind):  # As fastparquet writes them.
            types.casts[name] = pa.duration(kind.unit)
        elif physical == "FIXED_LEN_BYTE_ARRAY" and leaf.converted_type == "INTERVAL":
            types.casts[name] = pa.duration("ms")
        if pa.types.is_dictionary(own) and not pa.types.is_dictionary(kind) and not is_text(kind):
            ordered = own.ordered and physical != "INT96"
            levels = _distinct(parquet, name) if ordered else None
            if pa.types.is_duration(own.value_type):  # Parquet has them as bare numbers.
                types.casts[name] = own.value_type
                levels = None if levels is None else _restore(levels, own.value_type)
            types.categories[name] = levels
    if int96:
        is_spark = b"org.apache.spark.version" in notes  # Its INT96s are microseconds in UTC.
        if not is_spark:
            _inspect_int96(stream, metadata, int96, types)
        for name in int96:
            zone = "UTC" if is_spark else getattr(meant.get(name), "tz", None)
            types.casts[name] = pa.timestamp(types.int96_unit, zone)
    return types


def _data_bytes(chunk: Any) -> int:
    """A column chunk's size in the file, without its dictionary."""
    start = chunk.dictionary_page_offset or chunk.data_page_offset
    return chunk.total_compressed_size - (chunk.data_page_offset - start)


def _pandas_extensions(schema: pa.Schema) -> dict[str, pa.DataType]:
    """Periods and intervals, which Arrow reads as bare numbers until pandas has declared them."""
    names = [
        own.name
        for own in schema
        if extension_name(own.type) in (PERIOD, INTERVAL)
        or (own.metadata or {}).get(b"ARROW:extension:name", b"").decode() in (PERIOD, INTERVAL)
    ]
    if not names:
        return {}
    import pandas.core.arrays.arrow.extension_types  # noqa: F401

    declared = pa.ipc.read_schema(schema.serialize())
    return {name: declared.field(name).type for name in names}


@lru_cache(maxsize=8)
def _mentions_pandas(serialized: bytes) -> bool:
    """Whether Arrow's schema may have one of pandas' types."""
    with suppress(ValueError):
        return b"pandas." in base64.b64decode(serialized)
    return True


@lru_cache(maxsize=8)
def _arrow_types(serialized: bytes) -> dict[str, pa.DataType]:
    with suppress(ValueError, OSError):
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(serialized)))
        return dict(zip(schema.names, schema.types, strict=True))
    return {}


def _pandas_types(schema: pa.Schema, read: dict[str, pa.DataType]) -> dict[str, pa.DataType]:
    """Only for want of Arrow's own schema: these notes outlive changes to a table's columns."""
    meant = {}
    for column in (schema.pandas_metadata or {}).get("columns", ()):
        name, details = column.get("field_name", column["name"]), column.get("metadata") or {}
        if name in read and column.get("pandas_type") == "categorical":
            meant[name] = pa.dictionary(pa.int32(), read[name], bool(details.get("ordered")))
        elif str(column.get("numpy_type")).startswith("timedelta"):
            meant[name] = pa.duration("us")
        elif details.get("timezone"):
            meant[name] = pa.timestamp("us", "UTC")
    return meant


def _distinct(parquet: pq.ParquetFile, name: str) -> pa.Array:
    parts = [batch[0].unique() for batch in parquet.iter_batches(columns=[name], use_threads=False)]
    return sorted_levels(parts or [pa.array([], parquet.schema_arrow.field(name).type)])


def sorted_levels(parts: list[pa.Array]) -> pa.Array:
    return pa.concat_arrays(parts).unique().drop_null().sort()


def _inspect_int96(stream: Any, metadata: pq.FileMetaData, names: list[str], types: Types) -> None:
    """Choose nanoseconds if there are any, and no date, such as 9999-12-31, would wrap around.

    Only the first rows are looked at, unless they have nanoseconds or Arrow wrote the file.
    """
    readers = [
        pq.ParquetFile(stream, metadata=metadata, coerce_int96_timestamp_unit=unit).iter_batches(
            columns=names, use_threads=False
        )
        for unit in ("ns", "us")
    ]
    by_arrow = (metadata.created_by or "").startswith("parquet-cpp")
    needed, wraps = False, False
    for batches in zip(*readers, strict=True):
        for name in names:
            ns, us = (batch[name].drop_null().view(pa.int64()).to_numpy() for batch in batches)
            # Arrow has no nanoseconds after 2262, so there they give away a shifted time.
            shifted = by_arrow & (us > _SHIFT // 2) & (us <= _SHIFT) & (ns != 1000 * us)
            fits = shifted | (ns // 1000 == us)
            needed, wraps = needed or (ns[fits] % 1000).any(), wraps or not fits.all()
            if shifted.any():
                types.shifted.add(name)
        if not by_arrow and (wraps or not needed):
            break
    if needed and not wraps:
        types.int96_unit, types.shifted = "ns", set()


def _unshift(array: pa.Array) -> pa.Array:
    us = array.view(pa.int64())
    shifted = pc.and_(pc.greater(us, _SHIFT // 2), pc.less_equal(us, _SHIFT))
    return pc.if_else(shifted, pc.subtract(us, _SHIFT), us)


def _restore(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if extension_name(kind):
        return array.cast(kind)
    if pa.types.is_dictionary(kind):
        array = array.dictionary_encode()
        indices, levels = array.indices.cast(pa.int32()), array.dictionary.cast(kind.value_type)
        return pa.DictionaryArray.from_arrays(indices, levels, ordered=kind.ordered)
    if pa.types.is_fixed_size_binary(array.type):  # A month is 30 days, as databases compare them.
        parts = np.frombuffer(array.buffers()[1], _INTERVAL, len(array), 12 * array.offset)
        days = 30 * parts["months"].astype(np.int64) + parts["days"]
        return pa.array(86_400_000 * days + parts["ms"], kind, mask=np.asarray(array.is_null()))
    return array.cast(f"int{array.type.bit_width}").cast(pa.int64()).view(kind)


def as_category(column: pa.ChunkedArray, levels: pa.Array | None) -> Any:
    if levels is None:
        return column.dictionary_encode()
    indices = pc.index_in(column, levels).combine_chunks()
    return pa.DictionaryArray.from_arrays(indices, levels, ordered=True)
