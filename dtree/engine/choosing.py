"""Chooses where work runs: on threads, or on the active client's cluster."""

import os
import sys
from typing import Any

import dask

from dtree.data.csv.source import CsvSource
from dtree.data.files.paths import find_files, is_path
from dtree.data.sources.inputs import open_files, open_source
from dtree.data.sources.source import Source
from dtree.data.store import current_worker
from dtree.engine.memory import MEGABYTE
from dtree.engine.runner import Runner, ThreadRunner

_LOCAL_ROWS, _LOCAL_BYTES = 200_000, 256 * MEGABYTE
_FEW_FILES = 256  # Threads open so many local ones sooner than a cluster.
_inherited: set[str] = set()  # Clients of the process that this one was forked from.


def active_client() -> Any:
    """The current `distributed.Client`, if this process has one and is not running a task."""
    if "distributed" not in sys.modules or current_worker() is not None:
        return None
    try:
        client = sys.modules["distributed"].Client.current()
    except ValueError:
        return None
    return None if client.id in _inherited else client


def open_input(
    data: Any, n_jobs: int | None, storage_options: dict[str, Any] | None, n_trees: int = 1
) -> tuple[Source, Runner]:
    """The data, and where to work on it, if that is to grow so many trees side by side.

    Paths and Dask collections run on the active client, unless they are small local files.
    """
    runner: Runner = ThreadRunner(n_jobs)
    is_lazy = is_path(data) or dask.is_dask_collection(data)
    if not is_lazy or (client := active_client()) is None:
        return open_source(data, runner.map, storage_options), runner
    from dtree.engine.cluster import ClusterRunner

    if not is_path(data):
        return open_source(data, runner.map), ClusterRunner(client)
    files, most_rows = find_files(data, storage_options), _local_rows()
    are_local = all(file.is_local for file in files)
    are_light = are_local and sum(file.listed_size or 0 for file in files) <= _LOCAL_BYTES
    if not (most_rows and (are_light or (are_local and len(files) <= _FEW_FILES))):
        runner = ClusterRunner(client)
    # A source may work on its files again later, and then does so on the runner chosen below.
    source = open_files(files, data, lambda function, items: runner.map(function, items))
    if runner.is_local:
        n_rows = _likely_rows(source)
        is_small = are_light and n_rows <= most_rows
        if is_small and n_rows * n_trees > most_rows:
            is_small = sum(client.nthreads().values()) <= len(runner.threads())
        runner = runner if is_small else ClusterRunner(client)
    return source, runner


def _likely_rows(source: Source) -> int:
    if isinstance(source, CsvSource):  # To be cut into pieces, it would be read.
        return source.likely_rows
    return sum(piece.n_rows for piece in source.pieces(sys.maxsize, 1))


def _local_rows() -> float:
    """The Dask setting `dtree.local-rows`."""
    rows = dask.config.get("dtree.local-rows", _LOCAL_ROWS)
    if not isinstance(rows, int | float) or not rows >= 0:
        raise ValueError(f"dtree.local-rows must be a number of rows, or 0, not {rows!r}.")
    return rows


def _disown_client() -> None:
    """The thread that serves a client stays in the parent, so here it would never answer."""
    if (client := active_client()) is not None:
        _inherited.add(client.id)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_client)
