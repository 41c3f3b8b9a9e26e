"""Runs a predictor's method now, over a piece of a source or a table in memory."""

from typing import Any

import numpy as np

from dtree.data.cutting import even_runs
from dtree.data.sources.source import Piece
from dtree.data.sources.tables import TablePiece, TableSource
from dtree.engine.runner import ThreadRunner
from dtree.predict.predictor import Predictor
from dtree.predict.sizing import rows_to_score

_CACHED_ROWS = 2**16
_LEAST_WORK_FOR_A_THREAD = 50_000  # In rows times trees.


def run_piece(
    predictor: Predictor, method: str, piece: Piece, max_rows: int, out: Any = None
) -> Any:
    """A method's results for a piece's rows, in `out` if it is given."""
    names = [feature.name for feature in predictor.read]
    results, start = [predictor.empty(method)], 0
    for chunk in piece.chunks(names, predictor.categories, max_rows):
        n_rows = len(chunk[names[0]].values)
        found = getattr(predictor, method)(chunk, n_rows)
        if out is None:
            results.append(found)
        else:
            out[start : start + n_rows], start = found, start + n_rows
    return np.concatenate(results) if out is None else out


def run_table(
    predictor: Predictor, method: str, table: TableSource, n_jobs: int | None
) -> np.ndarray:
    empty = predictor.empty(method)
    out = np.empty((table.n_rows, *empty.shape[1:]), empty.dtype)
    work = table.n_rows * predictor.row_work
    rows = max(_CACHED_ROWS, 2**22 // max(len(predictor.features), 16))
    if work < _LEAST_WORK_FOR_A_THREAD:
        return run_piece(predictor, method, TablePiece(table), rows, out)
    runner = ThreadRunner(n_jobs)
    n_pieces = min(runner.n_threads, table.n_rows, work // _LEAST_WORK_FOR_A_THREAD)
    rows = min(rows, rows_to_score(predictor, [method], runner.budget))
    runner.wait(
        [
            runner.submit(run_piece, predictor, method, TablePiece(table, a, b), rows, out[a:b])
            for a, b in even_runs(table.n_rows, n_pieces)
        ]
    )
    return out
