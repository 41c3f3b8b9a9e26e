"""How many rows to predict at a time, when their scores may outweigh their features."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dtree.data.cutting import even_runs
from dtree.data.sources.source import Batch, Piece, Source
from dtree.engine.memory import Budget
from dtree.engine.scanning import chunk_rows
from dtree.predict.predictor import Predictor

_MOST_WORK = 2**29  # For one task, in `Predictor.row_work`: a few seconds.


def result_bytes(predictor: Predictor, method: str) -> int:
    """The size of a method's result for one row."""
    empty = predictor.empty(method)
    return empty.itemsize * math.prod(empty.shape[1:]) + predictor.held_bytes


def rows_to_score(predictor: Predictor, methods: Sequence[str], budget: Budget) -> int:
    """The most rows for which a task can work out these methods, with a few copies on the way."""
    if not predictor.ends_in_one_node:  # Even a label is then found by way of scores.
        methods = list({*methods, "scores"})
    row_bytes = sum(result_bytes(predictor, method) for method in methods)
    row_bytes += 8 * (len(predictor.trees[0].features) - len(predictor.features))  # Derived ones.
    return max(budget.working // 4 // max(row_bytes, 1), 1)


def rows_to_share(predictor: Predictor) -> int:
    """The most rows to leave to one thread. Only explanations are slow enough to reach it."""
    return max(_MOST_WORK // predictor.row_work, 256)


def rows_to_read(
    predictor: Predictor,
    methods: Sequence[str],
    source: Source,
    names: Sequence[str],
    budget: Budget,
) -> int:
    fitting = min(chunk_rows(source, names, budget), rows_to_score(predictor, methods, budget))
    return min(fitting, rows_to_share(predictor))


@dataclass
class _Stretch(Piece):
    """Some rows of a piece. A row group has no index, so those before them are read and dropped."""

    whole: Piece
    start: int
    stop: int

    def __post_init__(self) -> None:
        self.origin, self.n_rows = self.whole.origin, self.stop - self.start

    def batches(self, names: Sequence[str], max_rows: int) -> Iterator[Batch]:
        end = 0
        for origin, batch in self.whole.batches(names, max_rows):
            first, end = end, end + len(batch[names[0]])
            if end > self.start:
                own = slice(max(self.start - first, 0), min(self.stop, end) - first)
                yield origin, {name: values[own] for name, values in batch.items()}
            if end >= self.stop:
                return


def cut_pieces(pieces: Sequence[Piece], max_rows: int) -> Iterator[Piece]:
    """The same rows, in pieces of at most `max_rows`."""
    for piece in pieces:
        n_rows = piece.n_rows or 0
        if (n := -(-n_rows // max_rows)) < 2:
            yield piece
        else:
            yield from (_Stretch(piece, *run) for run in even_runs(n_rows, n))
