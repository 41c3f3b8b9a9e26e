"""Streams predictions to one parquet or CSV file, which appears only when it is whole."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem

from dtree.data.columns.column import is_text
from dtree.data.columns.level_types import INTERVAL, PERIOD, as_levels, extension_name
from dtree.data.files.credentials import hiding_secrets, without_secrets
from dtree.data.files.parquet import read_footer
from dtree.data.files.paths import File, locate, text_format
from dtree.data.sources.source import Source
from dtree.engine.progress import Progress
from dtree.engine.runner import Runner
from dtree.predict.batches import stream_predictions
from dtree.predict.predictor import Predictor
from dtree.tree.atomic import check_output, replacing
from dtree.tree.kinds import check_name, check_replaceable


def check_predictions_output(output: str, storage_options: dict[str, Any] | None) -> None:
    """Raise unless `output` is a new parquet or CSV file, or one of earlier predictions."""
    name, kind = without_secrets(output), _kind(output)
    with hiding_secrets(output, storage_options):
        file = File(*locate(output, storage_options)[::-1], {})
        exists = file.filesystem.isfile(file.path) and file.filesystem.size(file.path)
    if file.is_local:
        check_output(file.path, kind)
    else:
        check_name(name, kind)
        if exists:
            with file.open() as existing:
                check_replaceable(name, kind, existing)
    if exists and _holds_other_data(file, kind):
        raise FileExistsError(
            f"Cannot write predictions to {name}, which holds other data. Choose another name, "
            "or delete that file first."
        )


def _kind(output: str) -> str:
    return "csv" if text_format(without_secrets(output)) else "parquet"


def _holds_other_data(file: File, kind: str) -> bool:
    """Whether it is a table with no column of predictions."""
    if kind == "parquet":
        try:
            return "prediction" not in read_footer(file).schema.names
        except ValueError:
            return False
    _, compression = text_format(file.origin) or ("csv", None)
    with file.open() as stream, suppress(OSError):
        header, _, rows = pa.input_stream(stream, compression).read(2**20).partition(b"\n")
        return bool(rows) and not re.search(rb'(^|[,\t])"?prediction"?([,\t\r]|$)', header)
    return False


def write_predictions(
    predictor: Predictor,
    source: Source,
    output: str,
    *,
    methods: Sequence[str],
    keep: Sequence[str],
    runner: Runner,
    progress: Progress,
    storage_options: dict[str, Any] | None,
) -> int:
    """Write the `keep` columns and each method's results, in order; returns the rows."""
    write = partial(_write, output, storage_options, source.origin)
    return stream_predictions(predictor, source, methods, keep, runner, progress, write)


def _write(
    output: str, storage_options: dict[str, Any] | None, origin: str, tables: Iterator[pa.Table]
) -> int:
    n_rows, writer, as_text = 0, None, text_format(without_secrets(output))
    with _open_whole(output, storage_options) as stream, ExitStack() as writers:
        for table in tables:
            table = _safe_for_spreadsheets(table) if as_text else table
            if writer is None:
                writer = _open_writer(writers, stream, table.schema, as_text)
            writer.write_table(table)
            n_rows += len(table)
        if writer is None:
            raise ValueError(f"There are no rows in {origin}.")
    return n_rows


def _open_writer(
    stack: ExitStack, stream: Any, schema: pa.Schema, as_text: tuple[str, str | None] | None
) -> Any:
    if not as_text:
        return stack.enter_context(pq.ParquetWriter(stream, schema))
    ending, compression = as_text
    if compression:
        stream = stack.enter_context(pa.CompressedOutputStream(_LeftOpen(stream), compression))
    options = pyarrow.csv.WriteOptions(delimiter="\t" if ending == "tsv" else ",")
    return stack.enter_context(pyarrow.csv.CSVWriter(stream, schema, write_options=options))


class _LeftOpen:
    """Closing a compressor closes its stream, which must stay open until the result is whole."""

    closed = False

    def __init__(self, stream: Any) -> None:
        self.write = stream.write

    def close(self) -> None:
        self.closed = True


@contextmanager
def _open_whole(output: str, storage_options: dict[str, Any] | None) -> Iterator[Any]:
    filesystem, path = locate(output, storage_options)
    if isinstance(filesystem, LocalFileSystem):
        with replacing(path, _kind(output)) as draft, draft.open("wb") as stream:
            yield stream
        return
    with hiding_secrets(output, storage_options):
        stream = filesystem.open(path, "wb", autocommit=False)
        try:
            with stream:
                yield stream
            stream.commit()
        except BaseException:
            with suppress(Exception):
                stream.discard()
            raise


def _spelled(column: pa.ChunkedArray) -> Any:
    """Bytes, periods and intervals, which Arrow cannot write to CSV, as a model's levels are."""
    if "binary" in str(column.type) or extension_name(column.type) in (PERIOD, INTERVAL):
        return as_levels(column.combine_chunks())[0]
    return column


def _safe_for_spreadsheets(table: pa.Table) -> pa.Table:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""

    def defuse(array: Any) -> Any:
        text = array.cast(pa.large_string())
        quoted = pc.replace_substring_regex(text, r"^(\s*[=+\-@]|[\t\r])", r"'\1")
        return pc.if_else(
            pc.match_substring_regex(text, r"^-[\d.,]+([eE][-+]?\d+)?$"), text, quoted
        )

    spelled = map(_spelled, table.columns)
    columns = [defuse(column) if is_text(column.type) else column for column in spelled]
    return pa.table(columns, names=defuse(pa.array(table.column_names)).to_pylist())
