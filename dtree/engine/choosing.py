"""Chooses where work runs: on threads, or on the active client's cluster."""

import sys
from typing import Any

from dtree.engine.runner import Runner, ThreadRunner


def active_client() -> Any:
    """The current `distributed.Client`, if there is one and this is not one of its tasks."""
    distributed = sys.modules.get("distributed")
    if distributed is None:
        return None
    try:
        distributed.get_worker()
        return None
    except ValueError:
        pass
    try:
        return distributed.Client.current()
    except ValueError:
        return None


def choose_runner(lazy_input: bool, n_jobs: int | None) -> Runner:
    """Paths and Dask collections run on the active client; everything else on threads."""
    if lazy_input and (client := active_client()) is not None:
        from dtree.engine.cluster import ClusterRunner

        return ClusterRunner(client)
    return ThreadRunner(n_jobs)
