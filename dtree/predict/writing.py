"""Streams predictions to one parquet or CSV file, which appears only when it is whole."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import fsspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem

from dtree.data.columns import is_text, to_column
from dtree.data.files import find_files, without_secrets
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
        filesystem, path = fsspec.core.url_to_fs(
            url, **(storage_options or {}) if "://" in url else {}
        )
        return (
            os.path.realpath(path) if isinstance(filesystem, LocalFileSystem) else path.rstrip("/")
        )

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
    names = tuple(
        dict.fromkeys([*keep, *(f.name for f in predictor.used or predictor.features[:1])])
    )
    n_outputs = sum(predictor.empty(method).shape[-1] + 1 for method in methods)
    max_rows = chunk_rows(source, names + names[:1] * n_outputs, runner.budget)
    job = names, tuple(methods), tuple(keep), max_rows
    n_rows, as_csv, writer = 0, output.lower().endswith(".csv"), None
    with _open_whole(output, storage_options) as stream:
        try:
            for table in _all_tables(predictor, source, job, runner, progress):
                table = _safe_for_spreadsheets(table) if as_csv else table
                if writer is None:
                    schema = table.schema
                    writer = (pyarrow.csv.CSVWriter if as_csv else pq.ParquetWriter)(stream, schema)
                writer.write_table(_as_schema(table, schema))
                n_rows += len(table)
        finally:
            if writer is not None:
                writer.close()
        if writer is None:
            raise ValueError(f"There are no rows in {source.origin}.")
    return n_rows


@contextmanager
def _open_whole(output: str, storage_options: dict[str, Any] | None) -> Iterator[Any]:
    filesystem, path = fsspec.core.url_to_fs(
        output, **(storage_options or {}) if "://" in output else {}
    )
    if isinstance(filesystem, LocalFileSystem):
        with replacing(path) as draft, draft.open("wb") as stream:
            yield stream
    else:
        with filesystem.transaction, filesystem.open(path, "wb") as stream:
            yield stream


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


def _as_schema(table: pa.Table, schema: pa.Schema) -> pa.Table:
    for field in schema:
        if table.schema.field(field.name).type != field.type:
            try:
                table = table.set_column(
                    schema.get_field_index(field.name), field, table[field.name].cast(field.type)
                )
            except pa.ArrowException:
                raise ValueError(
                    f"The kept column {field.name!r} is {field.type} in the first rows but "
                    f"{table[field.name].type} later. Give it one type."
                ) from None
    return table


def _safe_for_spreadsheets(table: pa.Table) -> pa.Table:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""

    def defuse(array: Any) -> Any:
        return pc.replace_substring_regex(array.cast(pa.large_string()), r"^([=+\-@\t\r])", r"'\1")

    columns = [defuse(column) if is_text(column.type) else column for column in table.columns]
    return pa.table(columns, names=defuse(pa.array(table.column_names)).to_pylist())
