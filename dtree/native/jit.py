"""The one place that sets numba's options.

Kernels never allocate: they run without numba's reference counting, which would cost more than
the work itself in a node of a few rows. Python makes every buffer and keeps it alive.
"""

import os
from collections.abc import Callable
from typing import Any

import numba
from numba.misc.appdirs import user_cache_dir

from dtree import __version__
from dtree.native.cache import KernelCache
from dtree.native.linking import INLINE, KERNEL, SUBROUTINE

_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
}
_CALLED: dict[str, Any] = {**_OPTIONS, "no_cpython_wrapper": True, "no_rewrites": True}
_CACHE = os.path.join(numba.config.CACHE_DIR or user_cache_dir("dtree"), __version__)  # type: ignore[attr-defined]


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, and keep the machine code on disk."""
    dispatcher: Any = numba.njit(pipeline_class=KERNEL, **_OPTIONS)(function)
    dispatcher._cache = KernelCache(function, _CACHE)
    return dispatcher


def subroutine(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call. Calling it from Python crashes."""
    return numba.njit(pipeline_class=SUBROUTINE, **_CALLED)(function)


def inline(function: Callable[..., Any]) -> Any:
    """As `subroutine`, for a small function in a hot loop."""
    return numba.njit(forceinline=True, pipeline_class=INLINE, **_CALLED)(function)
