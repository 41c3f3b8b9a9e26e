"""One pass over labelled rows that a model did not necessarily see, reduced on the workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import dask
import numpy as np

from dtree.data.columns.column import is_missing
from dtree.data.columns.conforming import conform
from dtree.data.sources.collections import CollectionSource
from dtree.data.sources.source import Chunk, Piece, Source, add_receipts
from dtree.data.survey import numbers_of, weights_of
from dtree.engine.runner import Handle, Runner, task_key
from dtree.predict.classes import as_feature
from dtree.predict.predictor import Predictor
from dtree.predict.sizing import rows_to_read


class Labelled(NamedTuple):
    """Some rows that have a target and weight."""

    chunk: Chunk  # The features that the predictor uses.
    target: np.ndarray  # Indices into the classes, or numbers.
    weights: np.ndarray | None


Summarise = Callable[[Predictor, Labelled], Any]


@dataclass
class _Job:
    names: list[str]
    target: str
    weight: str | None
    max_rows: int
    summarise: Summarise
    merge: Callable[[list[Any]], Any]
    unseen_classes: bool

    def __call__(self, piece: Piece, predictor: Predictor) -> Any:
        categories = predictor.categories
        if predictor.classes is not None:
            categories |= {self.target}
        total = None
        for chunk in piece.chunks(self.names, categories, self.max_rows):
            if len((rows := self._label(chunk, predictor)).target):
                total = self.merge_found([total, self.summarise(predictor, rows)])
        return total

    def merge_found(self, parts: list[Any]) -> Any:
        found = [part for part in parts if part is not None]
        return self.merge(found) if len(found) > 1 else next(iter(found), None)

    def _label(self, chunk: Chunk, predictor: Predictor) -> Labelled:
        column, weights = chunk[self.target], weights_of(chunk, self.weight)
        used = ~is_missing(column.values)
        if weights is not None:
            used &= weights > 0
        if not used.all():
            chunk = {name: own.take(used) for name, own in chunk.items()}
            column, weights = chunk[self.target], None if weights is None else weights[used]
        if predictor.classes is None:
            return Labelled(chunk, numbers_of(column, "target"), weights)
        target = conform(column, as_feature(predictor.classes, self.target))
        if not self.unseen_classes and len(target) and target.min() < 0:
            assert column.dictionary is not None
            label = column.dictionary[column.values[target.argmin()]].as_py()
            raise ValueError(
                f"The target in {column.origin} has the class {label!r}, which the model never saw."
            )
        return Labelled(chunk, target, weights)


def summarise_rows(
    predictor: Predictor,
    source: Source,
    target: str,
    weight: str | None,
    runner: Runner,
    summarise: Summarise,
    merge: Callable[[list[Any]], Any],
    unseen_classes: bool = False,
) -> Any:
    """Merge, in order, the summaries of runs of the rows that have a target and weight.

    With `unseen_classes`, a class that the model never saw has a negative index, and is no error.
    """
    names = list(
        dict.fromkeys([*(f.name for f in predictor.used), *filter(None, [target, weight])])
    )
    max_rows = rows_to_read(predictor, ["apply"], source, names, runner.budget)
    job = _Job(names, target, weight, max_rows, summarise, merge, unseen_classes)

    def finish(tasks: list[Handle]) -> Any:
        total, receipt = _merge(runner.gather(runner.reduce(_merge, tasks, job)), job)
        source.accept(receipt)
        if total is None:
            raise ValueError(f"No row of {source.origin} has a target and a weight above 0.")
        return total

    def over(pieces: Sequence[Piece]) -> Any:
        model = runner.share(predictor) if len(pieces) > 1 else predictor
        return finish([runner.submit(_run, piece, job, model) for piece in pieces])

    if not isinstance(source, CollectionSource):
        return source.read(job.max_rows, len(runner.threads()), over)
    source.select(names)
    shared = [dask.delayed(value, traverse=False) for value in (job, predictor)]
    calls = [
        dask.delayed(_run)(piece, *shared, dask_key_name=task_key("summarise"))
        for piece in source.pieces(0, 0)
    ]
    return finish(runner.submit_delayed(calls))


def count_hits(predictor: Predictor, rows: Labelled) -> np.ndarray:
    """The weight of the rows whose class is predicted rightly, and of all."""
    n_rows = len(rows.target)
    if predictor.ends_in_one_node:
        decided = predictor.decide(predictor.values[0])[predictor.apply(rows.chunk, n_rows)]
    else:
        decided = predictor.decide(predictor.scores(rows.chunk, n_rows))
    weights = np.ones(n_rows) if rows.weights is None else rows.weights
    return np.array([weights[decided == rows.target].sum(), weights.sum()])


def _run(piece: Piece, job: _Job, predictor: Predictor) -> tuple[Any, Any]:
    return job(piece, predictor), piece.receipt


def _merge(parts: list[tuple[Any, Any]], job: _Job) -> tuple[Any, Any]:
    return job.merge_found([part[0] for part in parts]), add_receipts(part[1] for part in parts)
