"""How a process's memory limit is shared out."""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any

import dask.config
import psutil
import pyarrow as pa
from dask.utils import format_bytes, parse_bytes

from dtree.data.store import LEDGER, current_worker
from dtree.engine.pool import DaemonPool

MEGABYTE = 2**20
# Python, with NumPy, pandas, Arrow, numba and Dask imported and the kernels loaded.
_INTERPRETER = 350 * MEGABYTE
# A limit that leaves less than this is met as nearly as can be, by storing nothing in memory.
_LEAST_WORKING = 16 * MEGABYTE
# A thread's buffers do not shrink with its share, so with less than this there are fewer threads.
_LEAST_FOR_A_THREAD = 48 * MEGABYTE
# Dask starts to spill a worker's results when the process passes this share of its limit.
_BEFORE_SPILLING = 0.7
_WATCH_SECONDS = 0.004  # Pages of a cached file are mapped at up to 10 MB a millisecond.
_watchers: set[threading.Event] = set()  # The more there are, the less often each needs to look.


@dataclass(frozen=True)
class Budget:
    """Bytes for one process."""

    limit: int
    n_threads: int

    @property
    def resident(self) -> int:
        """For what outlasts a task: raw values, codes and row state. The rest of it is spilled."""
        return max(self.limit - _INTERPRETER, 0) * 2 // 5

    @property
    def working(self) -> int:
        """For what one task reads, maps and builds."""
        return max(self.resident // self.n_threads, _LEAST_WORKING)

    def for_tasks_of(self, n_bytes: int) -> "Budget":
        """With no more threads than can each work in this many bytes."""
        return Budget(self.limit, min(self.n_threads, max(self.resident // max(n_bytes, 1), 1)))

    def __str__(self) -> str:
        return format_bytes(self.limit)


def plan_budget(limit: int, n_threads: int) -> Budget:
    """With as many of the threads as the limit has room for. Any limit allows two."""
    room = Budget(limit, n_threads).for_tasks_of(_LEAST_FOR_A_THREAD).n_threads
    return Budget(limit, min(n_threads, max(room, 2)))


def return_freed_memory(limit: int) -> None:
    """Allocators keep what is freed. Past half the limit, make them hand it back."""
    if _this_process(os.getpid()).memory_info().rss > limit // 2:
        pa.default_memory_pool().release_unused()
        if _libc_version()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def bounding_mapped_pages(limit: int) -> Iterator[None]:
    """Meanwhile, drop the spill file's pages whenever they take the process near the limit.

    A kernel may read more than fits, and cannot stop to unmap it.
    """
    if LEDGER.file() is None:
        yield
        return
    ended, process = threading.Event(), _this_process(os.getpid())

    def watch() -> None:
        left = 0  # After the last time, so dropping again would not get below it.
        while not ended.wait(_WATCH_SECONDS * len(_watchers)):
            if process.memory_info().rss > max(0.8 * limit, left + _LEAST_FOR_A_THREAD):
                LEDGER.drop_mapped_pages()
                left = process.memory_info().rss

    _watchers.add(ended)
    watching = DaemonPool(1).submit(watch)
    try:
        yield
    finally:
        ended.set()
        _watchers.remove(ended)
        watching.result()


_this_process, _libc_version = cache(psutil.Process), cache(platform.libc_ver)


def configured_limit() -> int | None:
    """The Dask setting `dtree.memory-limit`."""
    limit = dask.config.get("dtree.memory-limit", None)
    if limit is None:
        return None
    try:
        if (n_bytes := parse_bytes(limit)) > 0:
            return n_bytes
    except (ValueError, AttributeError):
        pass
    raise ValueError(f"The memory limit must be a size such as '2GB', not {limit!r}.")


def worker_limit(own: int) -> int:
    """What to plan for on a worker that has this limit of its own."""
    return int(_BEFORE_SPILLING * min(own, configured_limit() or own))


def process_limit() -> int:
    """What to plan for in this process, which may be a worker."""
    if (worker := current_worker()) is not None and worker.memory_manager.memory_limit:
        return worker_limit(worker.memory_manager.memory_limit)
    return configured_limit() or machine_limit()


@cache
def machine_limit() -> int:
    """Most of the machine's or container's memory."""
    # Only this module of `distributed` is run: importing the package takes a tenth of a second.
    package: Any = find_spec("distributed")
    spec: Any = PathFinder.find_spec("system", package.submodule_search_locations)
    spec.loader.exec_module(system := module_from_spec(spec))
    return int(0.8 * system.memory_limit())
