"""Predictions as a stream of Arrow tables, in the order of the rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from dtree.data.columns.column import to_arrow, to_column
from dtree.data.files.parquet import ParquetSource
from dtree.data.sources.source import Piece, Source, add_receipts
from dtree.engine.pool import interruptibly
from dtree.engine.progress import Progress
from dtree.engine.runner import Runner
from dtree.predict.kept import kept_types, with_types
from dtree.predict.predictor import Predictor
from dtree.predict.sizing import cut_pieces, rows_to_read, rows_to_share


@dataclass(frozen=True)
class _Job:
    names: Sequence[str]  # The columns to read.
    keep: Sequence[str]
    methods: Sequence[str]
    max_rows: int


def stream_predictions(
    predictor: Predictor,
    source: Source,
    methods: Sequence[str],
    keep: Sequence[str],
    runner: Runner,
    progress: Progress,
    consume: Callable[[Iterator[pa.Table]], int],
) -> int:
    """Give `consume` tables of one schema, with the `keep` columns and then each method's results.

    If they end in an error it must discard them, and it may then be called again.
    """
    source.require(keep, "kept")
    source.expect(predictor.read)
    names = tuple(dict.fromkeys([*keep, *(feature.name for feature in predictor.read)]))
    max_rows = rows_to_read(predictor, methods, source, names, runner.budget)
    job, types = _Job(names, keep, methods, max_rows), kept_types(source, keep)

    def attempt(pieces: Sequence[Piece]) -> int:
        if isinstance(source, ParquetSource):  # Part of another's piece would lose its receipt.
            pieces = list(cut_pieces(pieces, rows_to_share(predictor)))
        tables = _in_waves(predictor, source, pieces, job, runner, progress)
        return consume(with_types(table, types) for table in tables)

    return source.read(max_rows, len(runner.threads()), attempt)


def _in_waves(
    predictor: Predictor,
    source: Source,
    pieces: Sequence[Piece],
    job: _Job,
    runner: Runner,
    progress: Progress,
) -> Iterator[pa.Table]:
    """A task for each thread at a time, so that results cannot pile up."""
    shared, n_threads, wave, found = runner.share(predictor), len(runner.threads()), [], None
    progress.stage("Predicting", len(pieces))
    for i, piece in enumerate(pieces):
        bounded = piece.likely_rows is not None and piece.likely_rows <= 4 * job.max_rows
        if bounded:
            wave.append(runner.submit(_list_tables, shared, piece, job))
        if not bounded or len(wave) == n_threads or i == len(pieces) - 1:
            for tables, receipt in runner.gather(wave):
                yield from tables
                found = add_receipts([found, receipt])
                progress.advance()
            wave = []
        if not bounded:
            yield from _tables(predictor, piece, job)
            found = add_receipts([found, piece.receipt])
            progress.advance()
    source.accept(found)


def _list_tables(predictor: Predictor, piece: Piece, job: _Job) -> tuple[list[pa.Table], Any]:
    return list(_tables(predictor, piece, job)), piece.receipt


def _tables(predictor: Predictor, piece: Piece, job: _Job) -> Iterator[pa.Table]:
    for origin, batch in piece.batches(job.names, job.max_rows):
        chunk = {
            f.name: to_column(f.name, batch[f.name], origin, f.is_category) for f in predictor.used
        }
        columns = {name: _plain(batch[name]) for name in job.keep}
        for method in job.methods:
            values = interruptibly(getattr(predictor, method), chunk, len(batch[job.names[0]]))
            for label, column in _results(predictor, method, values):
                if label in columns:
                    raise ValueError(f"Column {label!r} cannot be kept: a result has that name.")
                columns[label] = column
        yield pa.table(columns)


def _results(predictor: Predictor, method: str, values: np.ndarray) -> list[tuple[str, Any]]:
    """A method's columns. Results with named fields are a table, whose objects are text."""
    if names := values.dtype.names:
        prefix = "shap_" * (method == "shap_values")
        return [
            (prefix + name, pa.array(values[name], pa.string() if kind.hasobject else None))
            for name in names
            for kind in [values.dtype[name]]
        ]
    if method == "predict" and values.dtype == object:
        return [("prediction", _writable(values, predictor.typed_classes))]
    return list(zip(_labels(predictor, method), values.reshape(len(values), -1).T, strict=True))


def _labels(predictor: Predictor, method: str) -> list[str]:
    if method == "scores" and predictor.classes is not None:
        return [f"p_{label}" for label in predictor.classes]
    if method == "apply" and predictor.is_ensemble:
        return [f"node_{i}" for i in range(len(predictor.trees))]
    return ["node" if method == "apply" else "prediction"]


def _writable(labels: np.ndarray, classes: np.ndarray) -> pa.Array:
    """In the type of all the classes, or as text if parquet and CSV have none for them."""
    if type(classes[0]).__name__ in ("Period", "Interval", "UUID"):
        return pa.array(map(str, labels), pa.string())
    return pa.array(labels, to_arrow("prediction", classes).type)


def _plain(array: Any) -> Any:
    return array.cast(array.type.value_type) if pa.types.is_dictionary(array.type) else array
