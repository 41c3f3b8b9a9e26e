"""Streams predictions to one parquet or CSV file, which appears only when it is whole."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem

from dtree.data.columns import is_text, to_column
from dtree.data.credentials import hiding_secrets, without_secrets
from dtree.data.files import find_files, locate, text_format
from dtree.data.parquet import ParquetSource
from dtree.data.source import Piece, Source
from dtree.engine.loading import chunk_rows
from dtree.engine.progress import Progress
from dtree.engine.runner import Runner
from dtree.predict.predictor import Predictor
from dtree.tree.file_format import replacing


def refuse_overwriting(
    output: str, inputs: Sequence[str], storage_options: dict[str, Any] | None
) -> None:
    """Raise if writing `output` would replace an input, or add a file to an input's folder."""

    def canonical(url: str) -> str:
        with hiding_secrets(url, storage_options):
            filesystem, path = locate(url, storage_options)
        local = isinstance(filesystem, LocalFileSystem)
        return os.path.realpath(path) if local else path.rstrip("/")

    target = canonical(output)
    files = [
        os.path.realpath(f.path) if f.is_local else f.path
        for f in find_files(inputs, storage_options)
    ]
    if target in files or any(target.startswith(canonical(root) + "/") for root in inputs):
        raise ValueError(
            f"{without_secrets(output)} is an input, or inside an input's folder. "
            "Choose another output."
        )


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
    source.require(keep, "kept")
    read = predictor.used or predictor.features[:1]
    source.expect(read)
    names = tuple(dict.fromkeys([*keep, *(feature.name for feature in read)]))
    n_outputs = sum(predictor.empty(method).shape[-1] + 1 for method in methods)
    max_rows = chunk_rows(source, names + names[:1] * n_outputs, runner.budget)
    job = names, tuple(methods), tuple(keep), max_rows
    as_text = text_format(without_secrets(output))
    n_rows, writer, kept_types = 0, None, _kept_types(source, keep)
    with _open_whole(output, storage_options) as stream, ExitStack() as writers:
        for table in _all_tables(predictor, source, job, runner, progress):
            table = _with_types(table, kept_types)
            table = _safe_for_spreadsheets(table) if as_text else table
            if writer is None:
                writer = _open_writer(writers, stream, table.schema, as_text)
            writer.write_table(table)
            n_rows += len(table)
        if writer is None:
            raise ValueError(f"There are no rows in {source.origin}.")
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
        with replacing(path) as draft, draft.open("wb") as stream:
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


def _all_tables(
    predictor: Predictor, source: Source, job: tuple[Any, ...], runner: Runner, progress: Progress
) -> Iterator[pa.Table]:
    """A task for each lane at a time, so that results cannot pile up."""
    shared, max_rows, wave = runner.share(predictor), job[-1], []
    pieces = source.pieces(max_rows, n_lanes := len(runner.lanes()))
    progress.stage("Predicting", len(pieces))
    for i, piece in enumerate(pieces):
        bounded = piece.n_rows is not None and piece.n_rows <= 4 * max_rows
        if bounded:
            wave.append(runner.submit(_list_tables, shared, piece, *job))
        if not bounded or len(wave) == n_lanes or i == len(pieces) - 1:
            for tables in runner.gather(wave):
                yield from tables
                progress.advance()
            wave = []
        if not bounded:
            yield from _tables(predictor, piece, *job)
            progress.advance()


def _list_tables(*args: Any) -> list[pa.Table]:
    return list(_tables(*args))


def _tables(
    predictor: Predictor,
    piece: Piece,
    names: Sequence[str],
    methods: Sequence[str],
    keep: Sequence[str],
    max_rows: int,
) -> Iterator[pa.Table]:
    for origin, batch in piece.batches(names, max_rows):
        chunk = {
            f.name: to_column(f.name, batch[f.name], origin, f.is_category) for f in predictor.used
        }
        columns = {name: _plain(batch[name]) for name in keep}
        for method in methods:
            values = getattr(predictor, method)(chunk, len(batch[names[0]]))
            labels = _labels(predictor, method)
            for label, column in zip(labels, values.reshape(len(values), -1).T, strict=True):
                if label in columns:
                    raise ValueError(f"Column {label!r} cannot be kept: a result has that name.")
                columns[label] = column
        yield pa.table(columns)


def _labels(predictor: Predictor, method: str) -> list[str]:
    if method == "scores" and predictor.classes is not None:
        return [f"p_{label}" for label in predictor.classes]
    if method == "apply" and predictor.is_ensemble:
        return [f"node_{i}" for i in range(len(predictor.trees))]
    return ["node" if method == "apply" else "prediction"]


def _plain(array: Any) -> Any:
    return array.cast(array.type.value_type) if pa.types.is_dictionary(array.type) else array


def _kept_types(source: Source, keep: Sequence[str]) -> dict[str, pa.DataType]:
    """For each kept column, the type that holds its values in every file."""
    if not isinstance(source, ParquetSource):
        return {}
    types = {}
    for name in keep:
        found = {
            kind.value_type if pa.types.is_dictionary(kind) else kind: file.origin
            for file, footer in source.files
            if name in footer.schema.names
            for kind in [footer.schema.field(name).type]
        }
        try:
            schemas = [pa.schema({name: kind}) for kind in found]
            if schemas:
                types[name] = pa.unify_schemas(schemas, promote_options="permissive").types[0]
        except pa.ArrowException:
            kinds = " but ".join(f"{kind} in {origin}" for kind, origin in found.items())
            raise ValueError(f"The kept column {name!r} is {kinds}. Give it one type.") from None
    return types


def _with_types(table: pa.Table, types: dict[str, pa.DataType]) -> pa.Table:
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


def _safe_for_spreadsheets(table: pa.Table) -> pa.Table:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""

    def defuse(array: Any) -> Any:
        text = array.cast(pa.large_string())
        quoted = pc.replace_substring_regex(text, r"^(\s*[=+\-@]|[\t\r])", r"'\1")
        return pc.if_else(
            pc.match_substring_regex(text, r"^-[\d.,]+([eE][-+]?\d+)?$"), text, quoted
        )

    columns = [defuse(column) if is_text(column.type) else column for column in table.columns]
    return pa.table(columns, names=defuse(pa.array(table.column_names)).to_pylist())
