"""The three kinds of compiled function.

Kernels never allocate: they run without numba's reference counting, which would cost more than
the work itself in a node of a few rows. Python makes every buffer and keeps it alive.
"""

from collections.abc import Callable
from typing import Any

from dtree.native.compat import compile_as


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, and keep the machine code on disk."""
    return compile_as("kernel", function)


def subroutine(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call. Calling it from Python crashes."""
    return compile_as("subroutine", function)


def inline(function: Callable[..., Any]) -> Any:
    """As `subroutine`, for a small function in a hot loop."""
    return compile_as("inline", function)
