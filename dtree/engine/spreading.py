"""Lets one task use all the threads of its process, so that tasks can follow workers."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from dtree.engine import pool

_Result = TypeVar("_Result")


class Host:
    """What a runner lends to the task that it is running."""

    n_threads = 1

    def run_part(self, part: Callable[[], _Result]) -> _Result:
        """Called in any thread."""
        return part()

    def waiting(self) -> AbstractContextManager[Any]:
        """While the task's parts run."""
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
    with host.waiting(), hosted(None):
        calls = [partial(host.run_part, part) for part in parts]
        return pool.side_by_side(calls, host.n_threads, joining=True)
