"""CSV files. One pass counts the rows and finds each column's type; later ones read values."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any

import dask
import pyarrow as pa
import pyarrow.compute as pc

from dtree.data.csv_layout import Span, find_layout
from dtree.data.csv_types import Census, Converter, choose_spelling, take_census
from dtree.data.files import File, text_format
from dtree.data.source import Piece, Source
from dtree.data.spellings import NUMBERS
from dtree.tree.features import Feature

_READINGS = {"decimal": list(NUMBERS), "dates": ["day-first", "month-first"]}
# Spans counted before their findings are merged, which bounds the memory that those take.
_SPANS_AT_ONCE = 4096

_Count = tuple[int, dict[str, Census]]


def is_csv(file: File) -> bool:
    return text_format(file.origin) is not None


@dataclass(frozen=True)
class _Reader:
    """Reads the same rows whichever of its columns are asked for."""

    names: tuple[str, ...]
    missing: tuple[str, ...]
    # A row with no value at all is not an example. When predicting it still needs its result.
    drop_empty_rows: bool

    def text(self, span: Span) -> Iterator[tuple[int, dict[str, pa.Array]]]:
        stored = set(span.layout.header)
        names = [name for name in self.names if name in stored]
        for table in span.tables(names):
            if self.drop_empty_rows and names and all(c.null_count for c in table.columns):
                table = table.filter(reduce(pc.or_, (c.is_valid() for c in table.columns)))
            for batch in table.to_batches():
                yield len(batch), {name: batch[name] for name in names}

    def count(self, span: Span) -> _Count | None:
        """None if the span cannot be read apart from the rest of its file."""
        n_rows, found = 0, dict.fromkeys(self.names, Census())
        try:
            for length, columns in self.text(span):
                n_rows += length
                for name, text in columns.items():
                    found[name] += take_census(text, span.layout.file.origin, self.missing)
        except ValueError:
            if span.bounds is None:
                raise
            return None
        return n_rows, found


@dataclass
class CsvPiece(Piece):
    spans: list[Span]
    reader: _Reader
    converters: dict[str, Converter | None]  # None leaves the text as it was written.
    n_rows: int = 0

    def __post_init__(self) -> None:
        self.origin = self.spans[0].layout.file.origin

    def batches(self, names: Sequence[str], max_rows: int) -> Iterator[tuple[str, dict[str, Any]]]:
        held: list[pa.Table] = []
        for table in self._tables(names):
            held.append(table)
            while sum(map(len, held)) >= max_rows:
                joined = pa.concat_tables(held)
                yield self.origin, {name: joined[name][:max_rows] for name in names}
                held = [joined[max_rows:]]
        if sum(map(len, held)):
            joined = pa.concat_tables(held)
            yield self.origin, {name: joined[name] for name in names}

    def _tables(self, names: Sequence[str]) -> Iterator[pa.Table]:
        for span in self.spans:
            file = span.layout.file
            for n_rows, text in self.reader.text(span):
                columns = {}
                for name in names:
                    if name not in text:
                        columns[name] = pa.repeat(file.partitions[name], n_rows)
                        continue
                    try:
                        columns[name] = (self.converters[name] or _as_written)(text[name])
                    except pa.ArrowInvalid:
                        raise ValueError(f"{file.origin} changed while it was read.") from None
                yield pa.table(columns)


def _as_written(text: pa.Array) -> pa.Array:
    return text


class CsvSource(Source):
    """Types the columns that have been required, so the others may hold anything."""

    def __init__(self, files: list[File], origin: str, map_files: Callable[..., list[Any]]) -> None:
        self.origin = origin
        self._map = map_files
        self._options = _configured_options()
        encoding = str(self._options.get("encoding", "utf-8"))
        self._layouts = self._map(partial(find_layout, encoding=encoding), files)
        self._columns = [[*each.names, *each.file.partitions] for each in self._layouts]
        self.names = list(dict.fromkeys(name for names in self._columns for name in names))
        self._roles: dict[str, set[str]] = {}
        self._expected: dict[str, Feature] = {}

    def require(self, names: Sequence[str], role: str) -> None:
        super().require(names, role)
        for layout, present in zip(self._layouts, self._columns, strict=True):
            if absent := set(names) - set(present):
                raise ValueError(
                    f"The {role} column {min(absent)!r} is in some files but not in "
                    f"{layout.file.origin}. Add it there, or leave it out."
                )
        self._roles.setdefault(role, set()).update(names)

    def expect(self, features: Sequence[Feature]) -> None:
        self._expected = {feature.name: feature for feature in features}
        self._roles["feature"] = set(self._expected)

    def pieces(self, max_rows: int, min_pieces: int) -> Sequence[Piece]:
        required = set().union(*self._roles.values()) or set(self.names)
        names = tuple(name for name in self.names if name in required)
        missing = self._options.get("missing", ())
        missing = tuple(map(str, missing if isinstance(missing, list | tuple) else [missing]))
        reader = _Reader(names, missing, drop_empty_rows="target" in self._roles)
        sizes, found = self._count(reader)
        converters = {name: self._converter(name, found, reader) for name in names}
        target = min(max_rows, max(sum(n for _, n in sizes) // min_pieces, 50_000))
        pieces: list[CsvPiece] = []
        for span, n_rows in sizes:
            if n_rows and pieces and pieces[-1].n_rows + n_rows <= target:
                pieces[-1].spans.append(span)
                pieces[-1].n_rows += n_rows
            elif n_rows:
                pieces.append(CsvPiece([span], reader, converters, n_rows))
        return pieces

    def _count(self, reader: _Reader) -> tuple[list[tuple[Span, int]], dict[str, Census]]:
        """Each span's rows, and each column's census."""
        streamed: set[int] = set()
        while True:
            spans = [
                (i, span)
                for i, layout in enumerate(self._layouts)
                for span in ([Span(layout)] if i in streamed else layout.spans())
            ]
            sizes, found, failed = [], dict.fromkeys(reader.names, Census()), set()
            step = max(_SPANS_AT_ONCE // (1 + len(reader.names) // 32), 64)
            for start in range(0, len(spans), step):
                batch = spans[start : start + step]
                counts = self._map(reader.count, [span for _, span in batch])
                for (i, span), count in zip(batch, counts, strict=True):
                    if count is None:
                        failed.add(i)
                    else:
                        sizes.append((span, count[0]))
                        found = {name: found[name] + count[1][name] for name in found}
            if not failed:
                return sizes, found
            # Read from its start, a file has no cut inside quotes, and errors have line numbers.
            streamed |= failed

    def _converter(self, name: str, found: dict[str, Census], reader: _Reader) -> Converter | None:
        census, feature = found[name], self._expected.get(name)
        roles = {role for role, names in self._roles.items() if name in names}
        if roles == {"kept"} and (census.padded or not _is_plain_integer(census)):
            return None
        if feature and feature.levels and isinstance(feature.levels[0], str):
            return Converter(None, reader.missing, levels=feature.levels)
        category = "categorical" in roles or bool(feature and feature.is_category)
        if not feature and category and census.padded:
            return Converter(None, reader.missing)
        if feature and census.words and not census.fits and not category:
            if feature.kind != "empty":
                word, origin = next(iter(census.words.items()))
                raise ValueError(
                    f"Column {name!r} holds {word!r:.60} in {origin}, but the model was fitted on "
                    f"{feature.kind}s. Correct it, or add it to the Dask config key "
                    "dtree.csv.missing."
                )
            category = True
        spelling = choose_spelling(
            name, census, lambda readings: self._preferred(readings, census, found), category
        )
        # Classes such as "-" and "?" alone are levels, not a column of missing numbers.
        if spelling is None or (not census.n_values and category):
            return Converter(None, reader.missing)
        is_plain = spelling.reading != "comma" and not pa.types.is_time(spelling.type)
        return Converter(spelling, reader.missing, is_plain)

    def _preferred(
        self, readings: list[str], census: Census, found: dict[str, Census]
    ) -> str | None:
        """Settle whether 1,234 has decimals, or 01/02/2024 is in January, if anything shows it."""
        key = "decimal" if readings[0] in NUMBERS else "dates"
        if key in self._options:
            return self._options[key]
        others = [*found.values(), *self._first_rows]
        shown = {c.readings[0] for c in others if len(c.readings) == 1} & set(readings)
        if len(shown) == 1:
            return shown.pop()
        # Only where semicolons separate values is a lone point likely to group thousands.
        semicolons = any(layout.delimiter == ";" for layout in self._layouts)
        points = key == "decimal" and "," not in census.unclear.partition(" in ")[0]
        return "point" if points and not shown and not semicolons else None

    @cached_property
    def _first_rows(self) -> list[Census]:
        """Of every column, so that a file reads alike whichever columns a model uses."""
        layout = self._layouts[0]
        for table in Span(replace(layout, size=None)).tables(layout.names):
            return [take_census(c[:1000].combine_chunks(), "", ()) for c in table.columns]
        return []


def _is_plain_integer(census: Census) -> bool:
    whole = any(spelling.type == pa.int64() for spelling in census.fits)
    return whole and census.n_values > 0 and not census.unclear and not census.units


def _configured_options() -> dict[str, Any]:
    options = dict(dask.config.get("dtree.csv", None) or {})
    for key, value in options.items():
        if key not in (*_READINGS, "encoding", "missing"):
            raise ValueError(f"dtree.csv.{key} is not one of decimal, dates, encoding and missing.")
        if key in _READINGS and value not in _READINGS[key]:
            raise ValueError(
                f"dtree.csv.{key} must be {' or '.join(_READINGS[key])}, not {value!r}."
            )
    return options
