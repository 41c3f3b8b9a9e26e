"""Gives each column that is copied beside the predictions one type over all the files."""

from collections.abc import Sequence

import pyarrow as pa

from dtree.data.files.parquet import ParquetSource
from dtree.data.sources.ranges import RangeSource
from dtree.data.sources.source import Source


def kept_types(source: Source, keep: Sequence[str]) -> dict[str, pa.DataType]:
    """For each kept column, the type that holds its values in every file."""
    if isinstance(source, ParquetSource):
        stored = [(file, footer.schema) for file, footer in source.files]
    elif isinstance(source, RangeSource):
        stored = [(rows.file, rows.schema) for rows in source.tables]
    else:
        return {}
    types = {}
    for name in keep:
        found = {
            kind.value_type if pa.types.is_dictionary(kind) else kind: file.origin
            for file, schema in stored
            if name in schema.names
            for kind in [schema.field(name).type]
        }
        try:
            schemas = [pa.schema({name: kind}) for kind in found]
            if schemas:
                types[name] = pa.unify_schemas(schemas, promote_options="permissive").types[0]
        except pa.ArrowException:
            kinds = " but ".join(f"{kind} in {origin}" for kind, origin in found.items())
            raise ValueError(f"The kept column {name!r} is {kinds}. Give it one type.") from None
    return types


def with_types(table: pa.Table, types: dict[str, pa.DataType]) -> pa.Table:
    for name, kind in types.items():
        try:
            column = table[name].cast(kind)
        except pa.ArrowInvalid:
            raise ValueError(
                f"The kept column {name!r} is {kind} in some files, which cannot hold its "
                f"{table[name].type} values exactly. Give it one type."
            ) from None
        table = table.set_column(table.schema.get_field_index(name), name, column)
    return table
