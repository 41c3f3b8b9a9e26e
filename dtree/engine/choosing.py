"""Chooses where work runs: on threads, or on the active client's cluster."""

import os
import sys
from typing import Any

from dtree.data.store import current_worker
from dtree.engine.runner import Runner, ThreadRunner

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


def choose_runner(lazy_input: bool, n_jobs: int | None) -> Runner:
    """Paths and Dask collections run on the active client; everything else on threads."""
    if lazy_input and (client := active_client()) is not None:
        from dtree.engine.cluster import ClusterRunner

        return ClusterRunner(client)
    return ThreadRunner(n_jobs)


def _disown_client() -> None:
    """The thread that serves a client stays in the parent, so here it would never answer."""
    if (client := active_client()) is not None:
        _inherited.add(client.id)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_client)
