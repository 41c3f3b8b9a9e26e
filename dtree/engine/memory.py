"""How a process's memory limit is shared out."""

import ctypes
import os
import platform
from dataclasses import dataclass
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any

import dask.config
import psutil
import pyarrow as pa
from dask.utils import format_bytes, parse_bytes

MEGABYTE = 2**20
# Python, with NumPy, pandas, Arrow, numba and Dask imported and the kernels loaded.
_INTERPRETER = 350 * MEGABYTE
# A limit that leaves less than this is met as nearly as can be, by storing nothing in memory.
_LEAST_WORKING = 16 * MEGABYTE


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

    def __str__(self) -> str:
        return format_bytes(self.limit)


def return_freed_memory(limit: int) -> None:
    """Allocators keep what is freed. Past half the limit, make them hand it back."""
    if _this_process(os.getpid()).memory_info().rss > limit // 2:
        pa.default_memory_pool().release_unused()
        if _libc_version()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)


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


@cache
def machine_limit() -> int:
    """Most of the machine's or container's memory."""
    # Only this module of `distributed` is run: importing the package takes a tenth of a second.
    package: Any = find_spec("distributed")
    spec: Any = PathFinder.find_spec("system", package.submodule_search_locations)
    spec.loader.exec_module(system := module_from_spec(spec))
    return int(0.8 * system.memory_limit())
