"""Threads that neither an interrupted caller nor the process's exit waits for.

A kernel cannot be interrupted, so the thread that receives Ctrl-C leaves long ones to these.
"""

import atexit
import contextvars
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

import dask.threaded
from dask.local import queue_get

_Result = TypeVar("_Result")
# At exit, for calls that are about to end: Arrow can abort if Python shuts down under one.
_GRACE_SECONDS = 0.4

_idle: list[SimpleQueue[Any]] = []  # Each thread waits at an inbox of its own.
_busy: set[SimpleQueue[Any]] = set()


class DaemonPool(Executor):
    """Starts each call at once, so none waits behind work that was abandoned.

    Dask's local scheduler submits no more than `n_threads` calls at a time.
    """

    def __init__(self, n_threads: int) -> None:
        self._max_workers = n_threads

    def submit(self, function: Callable[..., Any], /, *args: Any, **named: Any) -> Future[Any]:
        _start(partial(function, *args, **named), future := Future[Any]())
        return future


def _start(call: Callable[[], Any], future: Future[Any] | None = None) -> None:
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=[inbox], name="dtree", daemon=True).start()
    inbox.put((future, partial(contextvars.copy_context().run, call)))


def _serve(inbox: SimpleQueue[Any]) -> None:
    while True:
        future, call = inbox.get()
        _busy.add(inbox)
        finish: Callable[..., None]
        try:
            finish, outcome = Future.set_result, call()
        except BaseException as error:
            finish, outcome = Future.set_exception, error
        del call
        _busy.remove(inbox)
        _idle.append(inbox)  # Before the caller wakes, so that its next call comes here too.
        if future is not None:
            finish(future, outcome)
        del future, outcome


def interruptibly(function: Callable[..., _Result], *args: Any) -> _Result:
    """Call a function so that Ctrl-C need not wait for it. Only the main thread gets signals."""
    if threading.current_thread() is not threading.main_thread():
        return function(*args)
    done: SimpleQueue[Future[_Result]] = SimpleQueue()
    DaemonPool(1).submit(function, *args).add_done_callback(done.put)
    return queue_get(done).result()


def side_by_side(
    calls: Sequence[Callable[[], _Result]], n_threads: int, joining: bool
) -> list[_Result]:
    """Make independent calls, starting them in order. None starts after an error or Ctrl-C.

    The threads wake each other and take their own calls, so the caller's work grows with neither.
    If `joining`, it is one of them, and cannot be interrupted while it is in a kernel. A caller
    that gets no signals anyway, such as a worker's task, always is.
    """
    if not calls:
        return []
    work = _Work(calls, n_threads)
    joining = joining or threading.current_thread() is not threading.main_thread()
    try:
        work.take_part(0) if joining else _start(partial(work.take_part, 0))
        if failure := queue_get(work.ended):
            raise failure
        return [work.results.pop(i) for i in range(len(calls))]
    finally:
        work.left.clear()
        failure = None  # Its traceback has this frame, and the cycle would keep the calls' data.


class _Work:
    def __init__(self, calls: Sequence[Callable[[], Any]], n_threads: int) -> None:
        self.left, self.n_calls = deque(enumerate(calls)), len(calls)
        self.n_threads = min(n_threads, len(calls))
        self.results: dict[int, Any] = {}
        self.ended: SimpleQueue[BaseException | None] = SimpleQueue()

    def take_part(self, thread: int) -> None:
        try:
            for other in range(2 * thread + 1, min(2 * thread + 3, self.n_threads)):
                if self.left:
                    _start(partial(self.take_part, other))
            while self._make_a_call():
                pass
        except BaseException as error:
            self.left.clear()
            return self.ended.put(error)
        if len(self.results) == self.n_calls:
            self.ended.put(None)

    def _make_a_call(self) -> bool:
        try:
            i, call = self.left.popleft()
        except IndexError:
            return False
        self.results[i] = call()
        return True


@atexit.register
def _let_calls_end() -> None:
    deadline = time.monotonic() + _GRACE_SECONDS
    while _busy and time.monotonic() < deadline:
        time.sleep(0.01)


def _forget_threads() -> None:
    """A forked child has none of its parent's threads, nor those that compute Dask collections."""
    _idle.clear()
    _busy.clear()
    dask.threaded.default_pool = None
    dask.threaded.pools.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
