"""One pass over labelled rows that a model did not necessarily see, reduced on the workers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, repeat
from typing import Any, NamedTuple

import dask
import numpy as np

from dtree.data.amounts import as_rates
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
    positions: np.ndarray | None = None  # Among all the source's rows, if they were asked for.


Summarise = Callable[[Predictor, Labelled], Any]


@dataclass
class _Job:
    names: list[str]
    categories: frozenset[str]
    target: str | None
    weight: str | None
    max_rows: int
    summarise: Summarise
    merge: Callable[[list[Any]], Any]
    unseen_classes: bool

    def __call__(self, piece: Piece, predictor: Predictor, start: int | None) -> Any:
        total = None
        for chunk in piece.chunks(self.names, self.categories, self.max_rows):
            rows = label_rows(
                chunk, predictor, self.target, self.weight, self.unseen_classes, start
            )
            if start is not None:
                start += len(chunk[self.names[0]].values)
            if len(rows.target):
                total = self.merge_found([total, self.summarise(predictor, rows)])
        return total

    def merge_found(self, parts: list[Any]) -> Any:
        found = [part for part in parts if part is not None]
        return self.merge(found) if len(found) > 1 else next(iter(found), None)


def label_rows(
    chunk: Chunk,
    predictor: Predictor,
    name: str | None,
    weight: str | None,
    unseen_classes: bool = False,
    start: int | None = None,
) -> Labelled:
    """Those of a chunk's rows that have some weight, and a value for the target of this name.

    With an exposure they are as a fit has them: the targets are rates, weighted by it.
    """
    if name is not None:
        chunk = as_rates(chunk, predictor.objective, name, weight)
        weight = weight or predictor.objective.exposure
    weights, n_rows = weights_of(chunk, weight), len(next(iter(chunk.values())).values)
    used = np.ones(n_rows, bool) if name is None else ~is_missing(chunk[name].values)
    if weights is not None:
        used &= weights > 0
    if not used.all():
        chunk = {key: own.take(used) for key, own in chunk.items()}
        weights = None if weights is None else weights[used]
    positions = None if start is None else start + np.flatnonzero(used)
    if name is None:
        return Labelled(chunk, np.zeros(np.count_nonzero(used), np.int8), weights, positions)
    column = chunk[name]
    if predictor.classes is None:
        return Labelled(chunk, numbers_of(column, "target"), weights, positions)
    target = conform(column, as_feature(predictor.classes, name))
    if not unseen_classes and len(target) and target.min() < 0:
        assert column.dictionary is not None
        label = column.dictionary[column.values[target.argmin()]].as_py()
        raise ValueError(
            f"The target in {column.origin} has the class {label!r}, which the model never saw."
        )
    return Labelled(chunk, target, weights, positions)


def summarise_rows(
    predictor: Predictor,
    source: Source,
    target: str | None,
    weight: str | None,
    runner: Runner,
    summarise: Summarise,
    merge: Callable[[list[Any]], Any],
    unseen_classes: bool = False,
    others: Mapping[str, bool] | None = None,
    with_positions: bool = False,
) -> Any:
    """Merge, in order, the summaries of runs of the rows that have a target and weight.

    With `unseen_classes`, a class that the model never saw has a negative index, and is no error.
    With no `target`, every row's is 0. `others` are further columns to read, by whether each is
    a category. Positions cost a further pass, unless the pieces know their sizes.
    """
    kinds = {feature.name: feature.is_category for feature in predictor.used}
    kinds = {**(others or {}), **kinds, **({weight: kinds.get(weight, False)} if weight else {})}
    if target:
        kinds[target] = kinds.get(target, False) or predictor.classes is not None
    if target and (exposure := predictor.objective.exposure):
        source.require([exposure], "exposure")
        kinds[exposure] = False
    names = list(kinds) or source.names[:1]  # Any column will do to count the rows.
    categories = frozenset(name for name in kinds if kinds[name])
    max_rows = rows_to_read(predictor, ["apply"], source, names, runner.budget)
    job = _Job(names, categories, target, weight, max_rows, summarise, merge, unseen_classes)

    def finish(tasks: list[Handle]) -> Any:
        total, receipt = runner.merged(_merge, tasks, job)
        source.accept(receipt)
        if total is None and not (target or weight):
            raise ValueError(f"There are no rows in {source.origin}.")
        if total is None:
            needed = "a target and " * bool(target)
            raise ValueError(f"No row of {source.origin} has {needed}a weight above 0.")
        return total

    def starts_of(pieces: Sequence[Any], count: Callable[[Any], list[Handle]]) -> Iterable[Any]:
        if not with_positions:
            return repeat(None)
        sizes: Any = [own.n_rows if isinstance(own, Piece) else None for own in pieces[:-1]]
        return accumulate(runner.gather(count(pieces[:-1])) if None in sizes else sizes, initial=0)

    def over(pieces: Sequence[Piece]) -> Any:
        model = runner.share(predictor) if len(pieces) > 1 else predictor
        starts = starts_of(pieces, lambda some: [runner.submit(_count, own, job) for own in some])
        pairs = zip(pieces, starts, strict=False)
        tasks = [runner.submit(_run, piece, job, model, start) for piece, start in pairs]
        n_rows = sum(piece.n_rows or np.inf for piece in pieces)
        runner.run_if_brief(tasks, n_rows * max(len(names), predictor.row_work))
        return finish(tasks)

    if not isinstance(source, CollectionSource):
        return source.read(job.max_rows, len(runner.threads()), over)
    source.select(names)
    shared = [dask.delayed(value, traverse=False) for value in (job, predictor)]
    pieces = source.pieces(0, 0)
    starts = starts_of(
        pieces,
        lambda some: runner.submit_delayed([dask.delayed(_count)(own, shared[0]) for own in some]),
    )
    calls = [
        dask.delayed(_run)(piece, *shared, start, dask_key_name=task_key("summarise"))
        for piece, start in zip(pieces, starts, strict=False)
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


def _count(piece: Piece, job: _Job) -> int:
    name = job.names[0]
    return sum(len(batch[name]) for _, batch in piece.batches([name], job.max_rows))


def _run(piece: Piece, job: _Job, predictor: Predictor, start: int | None) -> tuple[Any, Any]:
    return job(piece, predictor, start), piece.receipt


def _merge(parts: list[tuple[Any, Any]], job: _Job) -> tuple[Any, Any]:
    return job.merge_found([part[0] for part in parts]), add_receipts(part[1] for part in parts)
