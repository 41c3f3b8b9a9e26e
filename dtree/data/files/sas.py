"""SAS data sets and transport files, through pyreadstat."""

import io
import threading
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from dtree.data.blocks import DataChangedError
from dtree.data.csv.types import Options
from dtree.data.files.paths import File
from dtree.data.sources.ranges import Rows, as_numbers
from dtree.data.sources.source import unique_names
from dtree.extras import require_extra

SAS = r"\.(?:sas7bdat|xpt|xport)"
_RECORD = 80  # Bytes. A transport file is padded to a whole number of these.
_ROWS_COUNTED_AT_ONCE = 2**20
_ONE_AT_A_TIME = threading.Lock()  # pyreadstat keeps the stream that it reads in a global.


@dataclass
class SasRows(Rows):
    encoding: str | None
    start: int = 0

    def part(self, start: int, n_rows: int) -> "SasRows":
        return replace(self, start=self.start + start, n_rows=n_rows)

    def read(self, names: list[str]) -> dict[str, pa.Array]:
        rows = {"row_offset": self.start, "row_limit": self.n_rows}
        columns, _ = _read(self.file, self.encoding, usecols=names, **rows)
        if any(len(columns.get(name, ())) != self.n_rows for name in names):
            raise DataChangedError(
                f"{self.file.origin} is truncated, or changed while it was read."
            )
        return {name: _array(columns[name], self.schema.field(name).type) for name in names}


def open_sas(file: File) -> SasRows:
    encoding: str | None = Options.configured().encoding
    encoding = None if encoding in ("utf-8", "utf8") else encoding  # Then it is the file's own.
    _, about = _read(file, encoding, metadataonly=True)
    names, n_rows = unique_names(about.column_names, file.origin), about.number_rows
    if _is_transport(file):
        if (file.size() or 0) % _RECORD:
            raise ValueError(f"{file.origin} is truncated: it ends in the middle of a record.")
        n_rows = _count(file, encoding, names[0])
    types = {}
    for name in names:
        # A date is a number with a format, and pyreadstat knows which formats those are.
        is_text = about.readstat_variable_types[name] == "string"
        types[name] = pa.string() if is_text else pa.float64()
    formatted = [n for n in names if types[n] != pa.string() and about.original_variable_types[n]]
    types |= _formatted_types(file, encoding, formatted, n_rows)
    return SasRows(file, pa.schema(types), n_rows, encoding)


def _formatted_types(
    file: File, encoding: str | None, names: list[str], n_rows: int
) -> dict[str, pa.DataType]:
    """By the first value of each column, however far down that is."""
    types: dict[str, pa.DataType] = {}
    start, step = 0, 100
    while names and start < n_rows:
        columns, _ = _read(file, encoding, usecols=names, row_offset=start, row_limit=step)
        found = {name: pa.array(columns[name], from_pandas=True) for name in names}
        types |= {name: own.type for name, own in found.items() if own.null_count < len(own)}
        names = [name for name in names if name not in types]
        start, step = start + step, _ROWS_COUNTED_AT_ONCE // (len(names) + 1) + 1
    return types


def _is_transport(file: File) -> bool:
    return not file.origin.lower().endswith(".sas7bdat")


def _count(file: File, encoding: str | None, name: str) -> int:
    """A transport file does not say how many rows it has."""
    n_rows, step = 0, _ROWS_COUNTED_AT_ONCE
    while True:
        columns, _ = _read(file, encoding, usecols=[name], row_offset=n_rows, row_limit=step)
        n_rows += len(columns[name])
        if len(columns[name]) < step:
            return n_rows


def _read(file: File, encoding: str | None, **options: Any) -> tuple[dict[str, Any], Any]:
    require_extra("pyreadstat", "sas")
    import pyreadstat

    read: Any = pyreadstat.read_xport if _is_transport(file) else pyreadstat.read_sas7bdat
    with _ONE_AT_A_TIME, ExitStack() as stack:
        stream = stack.enter_context(file.open())
        source = file.path if file.is_local else io.BufferedReader(stream, 2**22)
        try:
            return read(source, encoding=encoding, output_format="dict", **options)
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
            raise ValueError(
                f"{file.origin} cannot be read as a SAS file; it may be truncated or damaged. If "
                f"its text is at fault, set the Dask config key dtree.csv.encoding. ({error})"
            ) from None


def _array(values: Any, kind: pa.DataType) -> pa.Array:
    if kind == pa.float64():
        return as_numbers(np.array(values, float))
    if kind == pa.string():
        values = [value or None for value in values]  # SAS's missing text is blank.
    return pa.array(values, kind, from_pandas=True)
