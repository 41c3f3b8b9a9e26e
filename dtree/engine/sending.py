"""Sends tasks to a scheduler a graph at a time.

A graph costs the scheduler about as much whether it has one task or twenty. And after any message,
a client holds back the next for 10 ms, so word of freed results travels behind the next graph.
"""

import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import dask
import distributed
from dask.task_spec import DataNode, List, Task, TaskRef
from dask.tokenize import normalize_token

_MOST_UNSENT = 128  # Tasks. The workers can begin on these while more are made.
_FREED_WITHIN = 0.05  # Seconds, if no graph is sent meanwhile.


class _Graph(dict[str, Task]):
    """Dask names a graph by hashing all that is in it. These tasks' keys are unique already."""


normalize_token.register(_Graph, "".join)


class Remote:
    """A handle on a cluster. It has a future once it is sent, if anyone here still wants it."""

    def __init__(self, key: Any, outbox: "Outbox", future: Any = None) -> None:
        self.key, self.future, self._outbox = key, future, outbox
        self.needs: list[Any] = []  # Until then, this keeps the earlier results that it rests on.

    def release(self) -> None:
        self._outbox.wanted.pop(self.key, None)
        self.needs = []
        if self.future is not None:
            self.future.release()

    def __del__(self) -> None:
        if self.future is not None:
            self._outbox.free_soon(self.future)


class Outbox:
    def __init__(self, client: distributed.Client) -> None:
        self.client = client
        self.wanted: weakref.WeakValueDictionary[str, Remote] = weakref.WeakValueDictionary()
        self._graph = _Graph()
        self._workers: dict[str, list[str]] = {}
        self._freed: deque[distributed.Future] = deque()

    def add(
        self, key: str, function: Callable[..., Any], inputs: list[Any], worker: str | None
    ) -> Remote:
        """Each input is a handle, or a list that has some."""
        if len(self._graph) >= _MOST_UNSENT:
            self.send()
        handle = self.wanted[key] = Remote(key, self)
        self._graph[key] = Task(key, function, *(_refer(own, handle.needs) for own in inputs))
        self._workers[key] = [worker] if worker else []
        return handle

    def send(self) -> None:
        graph, workers, wanted = self._graph, self._workers, dict(self.wanted)
        self._graph, self._workers = _Graph(), {}
        self.wanted.clear()
        if wanted:
            with dask.annotate(workers=workers.__getitem__, allow_other_workers=True):
                futures = self.client.get(graph, list(wanted), sync=False, fifo_timeout="100ms")
            for handle, future in zip(wanted.values(), futures, strict=True):
                handle.future, handle.needs = future, []
        self._free()

    def free_soon(self, future: distributed.Future) -> None:
        self._freed.append(future)
        if len(self._freed) == 1 and self.client.status == "running" and (loop := self.client.loop):
            loop.add_callback(loop.call_later, _FREED_WITHIN, self._free)

    def _free(self) -> None:
        with suppress(IndexError):
            while True:
                self._freed.popleft().release()


def _refer(given: Any, needs: list[Any]) -> Any:
    if type(given) is list:
        return List(*(_refer(item, needs) for item in given))
    if not isinstance(given, Remote):
        return DataNode(None, given)
    needs.append(given.needs if given.future is None else given)
    return TaskRef(given.key)
