"""Threads that neither an interrupted caller nor the process's exit waits for.

A kernel cannot be interrupted, so the thread that receives Ctrl-C leaves long ones to these.
"""

import atexit
import contextvars
import os
import threading
import time
from collections.abc import Callable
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
        try:
            inbox = _idle.pop()
        except IndexError:
            inbox = SimpleQueue()
            threading.Thread(target=_serve, args=[inbox], name="dtree", daemon=True).start()
        future: Future[Any] = Future()
        inbox.put((future, partial(contextvars.copy_context().run, function, *args, **named)))
        return future


def _serve(inbox: SimpleQueue[Any]) -> None:
    while True:
        future, call = inbox.get()
        _busy.add(inbox)
        try:
            finish = partial(future.set_result, call())
        except BaseException as error:
            finish = partial(future.set_exception, error)
        del future, call
        _busy.remove(inbox)
        _idle.append(inbox)  # Before the caller wakes, so that its next call comes here too.
        finish()
        del finish


def interruptibly(function: Callable[..., _Result], *args: Any) -> _Result:
    """Call a function so that Ctrl-C need not wait for it. Only the main thread gets signals."""
    if threading.current_thread() is not threading.main_thread():
        return function(*args)
    done: SimpleQueue[Future[_Result]] = SimpleQueue()
    DaemonPool(1).submit(function, *args).add_done_callback(done.put)
    return queue_get(done).result()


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
