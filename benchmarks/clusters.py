"""Shared by the benchmarks that use worker processes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask
from distributed import Client, LocalCluster

from benchmarks.harness import N_CORES, peak_bytes


@contextmanager
def workers(
    n_workers: int = N_CORES, memory_limit: Any = "auto", n_threads: int = 1, **options: Any
) -> Iterator[Client]:
    """Workers on loopback."""
    with (
        LocalCluster(
            n_workers=n_workers,
            threads_per_worker=n_threads,
            memory_limit=memory_limit,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            **options,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def _usage() -> tuple[int, int]:
    from dtree.data.store import LEDGER

    return peak_bytes(), LEDGER.mapped


@contextmanager
def limited(limit: str | None, on_workers: bool) -> Iterator[Any]:
    """Run under a limit for each process. Yields a function that gives the highest peak of
    resident memory among the processes that do the work, and the bytes they mapped from disk."""
    if not on_workers:
        with dask.config.set({"dtree.memory-limit": limit}):
            yield _usage
        return
    with workers(memory_limit=limit or "auto") as client:

        def usage() -> tuple[int, int]:
            peaks, mapped = zip(*client.run(_usage).values(), strict=True)
            return max(peaks), sum(mapped)

        yield usage
