"""Cuts rows, bytes or other work into consecutive runs."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise


def even_runs(n_items: int, n_runs: int) -> list[tuple[int, int]]:
    """The start and stop of each. Their lengths differ by at most one."""
    return list(pairwise(n_items * i // max(n_runs, 1) for i in range(n_runs + 1)))


def full_runs(sizes: Iterable[int], most: int) -> Iterator[slice]:
    """Runs of at least one item whose sizes add up to at most `most`."""
    ends, start = [0, *accumulate(sizes)], 0
    while start < len(ends) - 1:
        stop = max(bisect_right(ends, ends[start] + most) - 1, start + 1)
        yield slice(start, stop)
        start = stop
