"""Finds a CSV file's delimiter and header, and has Arrow read its rows as text."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from statistics import median_low
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from dtree.data.files import File, text_format
from dtree.data.source import unique_names

_DELIMITERS = "\t;|,"  # The first wins a tie: commas may be decimal ones.
_HEAD_BYTES, _HEAD_ROWS = 2**21, 200
SPAN_BYTES = 2**23  # What a task parses at a time.
_STREAM_BYTES = 2**20  # Arrow reads 32 such blocks ahead. No row may be longer than one.


@dataclass(frozen=True)
class Layout:
    file: File
    encoding: str
    delimiter: str
    header: tuple[str, ...]  # An unnamed column, such as a pandas index, has "".
    start: int  # The first byte after the header.
    n_lines_before: int
    size: int | None  # In bytes, if the file can be read from the middle.

    @property
    def names(self) -> list[str]:
        return list(filter(None, self.header))

    def spans(self) -> list["Span"]:
        if self.size is None:
            return [Span(self)]
        starts = range(self.start, self.size, SPAN_BYTES)
        return [Span(self, (start, min(start + SPAN_BYTES, self.size))) for start in starts]


@dataclass(frozen=True)
class Span:
    """The lines that start in a range of bytes; without one, the whole file."""

    layout: Layout
    bounds: tuple[int, int] | None = None

    def tables(self, names: Sequence[str]) -> Iterator[pa.Table]:
        """These columns as text, a bounded number of bytes at a time."""
        layout = self.layout
        places = {name: str(i) for i, name in enumerate(layout.header)}
        wanted = [places[name] for name in names] or ["0"]  # Arrow takes none to mean all.

        def skip_if_blank(row: Any) -> str:
            return "error" if row.text.strip(f' \t"{layout.delimiter}') else "skip"

        reading = pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=_STREAM_BYTES + SPAN_BYTES * bool(self.bounds),
            column_names=list(map(str, range(len(layout.header)))),
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=layout.delimiter, newlines_in_values=True, invalid_row_handler=skip_if_blank
        )
        converting = pyarrow.csv.ConvertOptions(
            include_columns=wanted,
            column_types=dict.fromkeys(wanted, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
        )
        with _reading(layout.file, layout.encoding, decode=not self.bounds) as stream:
            if not self.bounds:
                reading.skip_rows = layout.n_lines_before
                for batch in pyarrow.csv.open_csv(stream, reading, parsing, converting):
                    yield pa.table(batch.columns, names or [""])
            elif lines := self._read_lines(stream):
                table = pyarrow.csv.read_csv(pa.py_buffer(lines), reading, parsing, converting)
                yield table.rename_columns(names or [""])

    def _read_lines(self, stream: Any) -> bytes:
        assert self.bounds is not None
        start, stop = self.bounds
        stream.seek(start - 1)
        data = stream.read(stop - start + _STREAM_BYTES)
        first = data.find(b"\n") + 1
        last = data.find(b"\n", stop - start) + 1 or len(data)
        if not first or (last == len(data) and start - 1 + last != self.layout.size):
            raise ValueError(f"{self.layout.file.origin} has a line of over 1 MB.")
        lines = data[first:last]
        if b'"' in lines and np.count_nonzero(np.frombuffer(lines, np.uint8) == ord('"')) % 2:
            raise ValueError(f"{self.layout.file.origin} cannot be cut inside a quoted value.")
        return lines


@contextmanager
def _reading(file: File, encoding: str, decode: bool = True) -> Iterator[Any]:
    """The file as UTF-8."""
    try:
        with file.open() as stream:
            if decode:
                stream = pa.input_stream(stream, _compression(file))
                stream = pa.transcoding_input_stream(stream, encoding, "utf-8")
            yield stream
    except (FileNotFoundError, PermissionError, MemoryError):
        raise
    except (pa.ArrowException, OSError, UnicodeError, LookupError) as error:
        cause = str(error).strip().splitlines()[0]
        if isinstance(error, UnicodeError) or "invalid UTF8" in cause:
            cause = (
                f"it is not {encoding} text. Save it as UTF-8, or set the Dask config key "
                "dtree.csv.encoding (DASK_DTREE__CSV__ENCODING), for example to cp1252 or utf-16."
            )
        raise ValueError(f"{file.origin} cannot be read as CSV: {cause}") from None


def _compression(file: File) -> str | None:
    _, compression = text_format(file.origin) or ("csv", None)
    return compression


def find_layout(file: File, encoding: str) -> Layout:
    with _reading(file, encoding) as stream:
        head = stream.read(_HEAD_BYTES)
        lines = head.splitlines(keepends=True)
        lines = lines[: min(len(lines) - (len(head) == _HEAD_BYTES), 5 * _HEAD_ROWS)]
        text = [line.decode().removeprefix("\ufeff") for line in lines]
        if b"\0" in head[:100]:
            raise UnicodeError(file.origin)
    declared = re.fullmatch(r'"?sep=(.)"?\s*', text[0]) if text else None
    if declared:
        text[0] = "\n"
    tried = {mark: _rows(text, mark) for mark in (declared[1] if declared else _DELIMITERS)}
    delimiter = max(tried, key=lambda mark: _regular_rows(tried[mark]))
    if not _regular_rows(tried[delimiter]) and not declared:
        delimiter = ","
    if not tried[delimiter]:
        raise ValueError(f"{file.origin} is empty, or has a first line of over 1 MB.")
    n_lines, header = _header(tried[delimiter])
    unique_names(list(filter(None, header)), file.origin)
    size = None
    if encoding == "utf-8" and not _compression(file) and lines[n_lines - 1].endswith(b"\n"):
        size = len(head) if len(head) < _HEAD_BYTES else file.size()
    start = sum(map(len, lines[:n_lines]))
    if start == len(head) < _HEAD_BYTES:
        size = start
    return Layout(file, encoding, delimiter, tuple(header), start, n_lines, size)


Rows = dict[int, list[str]]  # By the number of the line on which each ends.


def _rows(lines: list[str], delimiter: str) -> Rows:
    rows, reader = {}, csv.reader(lines, delimiter=delimiter)
    with suppress(csv.Error):  # An unclosed quote, when this is not the delimiter.
        for row in islice(filter(lambda row: "".join(row).strip(), reader), _HEAD_ROWS):
            rows[reader.line_num] = [cell.strip() for cell in row]
    return rows


def _regular_rows(rows: Rows) -> int:
    """How many rows have the commonest width, of those that the delimiter divides."""
    widths = Counter(len(row) for row in rows.values())
    return 0 if 2 * widths.pop(1, 0) > len(rows) + 6 else max(widths.values(), default=0)


def _header(rows: Rows) -> tuple[int, list[str]]:
    """Titles and notes above the header are narrower than the data, or padded with empty cells."""

    def filled(row: list[str]) -> int:
        return 1 + sum(map(bool, row[1:]))

    widths = Counter(len(row) for row in rows.values())
    width = max(widths, key=lambda n: (n > 1 and _regular_rows(rows) > 0, widths[n]))
    table = {line: row for line, row in rows.items() if len(row) == width}
    usual = median_low(filled(row) for row in table.values())
    least = min(max(usual, 2), max(map(filled, table.values())))
    return next((line, row) for line, row in table.items() if filled(row) >= least)
