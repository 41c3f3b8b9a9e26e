"""Times each contender in a process of its own, one at a time."""

import multiprocessing
import re
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from dask.system import CPU_COUNT

N_CORES = CPU_COUNT


class Measured(NamedTuple):
    seconds: float  # The best of the repeats.
    peak_bytes: int  # The process's resident memory, libraries included.
    score: Any
    first_seconds: float  # The first of the repeats, whose memory is all new to the process.


def peak_bytes() -> int:
    """This process's highest resident memory. Linux only."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])


def best_of(repeats: int, function: Callable[..., Any], *args: Any) -> tuple[float, Any]:
    """The shortest time of some calls, and the last result."""
    times, result = [], None
    for _ in range(repeats):
        del result
        started = time.perf_counter()
        result = function(*args)
        times.append(time.perf_counter() - started)
    return min(times), result


def _measure(run: Any, args: Any, warm_up: Any, repeats: int, score: Any) -> Measured:
    if warm_up is not None:
        run(*warm_up)
    first, result = best_of(1, run, *args)
    peak = peak_bytes()
    seconds = min(first, best_of(repeats - 1, run, *args)[0]) if repeats > 1 else first
    return Measured(seconds, peak, score(result, *args) if score else None, first)


def in_new_process(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def measure(
    run: Callable[..., Any],
    *args: Any,
    warm_up: Sequence[Any] | None = None,
    repeats: int = 1,
    score: Callable[..., Any] | None = None,
) -> Measured:
    """Time `run(*args)` in a new process; the functions must be importable.

    An untimed `run(*warm_up)` on a small input first loads libraries and kernels. Afterwards,
    `score(result, *args)` may judge the result.
    """
    return in_new_process(_measure, run, args, warm_up, repeats, score)


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print Markdown, each row as soon as it is ready."""
    print(f"| {' | '.join(header)} |\n|{' --- |' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()
