"""Lets one task use all the threads of its process, so that tasks can follow workers."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar

import dask.threaded
from dask.task_spec import Task

from dtree.engine.pool import DaemonPool

_Result = TypeVar("_Result")


class Host:
    """What a runner lends to the task that it is running."""

    n_threads = 1

    def run_part(self, part: Callable[[], _Result]) -> _Result:
        """Called in another thread than the task's own."""
        return part()

    def waiting(self) -> AbstractContextManager[Any]:
        """While the task's own thread waits for its parts."""
        return nullcontext()


_host: ContextVar[Host | None] = ContextVar("host", default=None)


@contextmanager
def hosted(host: Host | None) -> Iterator[None]:
    token = _host.set(host)
    try:
        yield
    finally:
        _host.reset(token)


def spread(parts: Iterable[Callable[[], _Result]]) -> list[_Result]:
    """Call the parts side by side, starting them in order."""
    parts, host = list(parts), _host.get()
    if host is None or min(len(parts), host.n_threads) < 2:
        return [part() for part in parts]
    keys = [("dtree", len(parts) - i) for i in range(len(parts))]
    graph = {key: Task(key, host.run_part, part) for key, part in zip(keys, parts, strict=True)}
    with host.waiting(), hosted(None):
        return list(dask.threaded.get(graph, keys, pool=DaemonPool(host.n_threads)))
