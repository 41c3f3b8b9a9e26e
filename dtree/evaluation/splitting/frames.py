"""The parts of a split of a Dask DataFrame, each of which computes the frame again.

A shuffle fills each partition with the same rows every time, but in the order that they arrive.
Such rows are dealt in the order of their hashes. Either way a part checks that it is dealing the
rows that were counted, since otherwise the parts could overlap.
"""

import zlib
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask
import numpy as np
import pandas as pd

from dtree.data.sources.collections import CollectionSource
from dtree.evaluation.splitting.stratified import Dealer, Planner, Strata, strata_of

_ROWS_CHECKED = 1000  # Of a partition, evenly spaced.


def split_frame(frame: Any, stratify: str | None, plan: Planner, wanted: list[int]) -> list[Any]:
    import dask.dataframe as dd

    if stratify is not None:
        CollectionSource(frame).require([stratify], "stratify")
    reader = _Reader(stratify, _is_shuffled(frame))
    # Dask may cut the same rows differently for another query, so the partitions are fixed here.
    frame = frame.optimize()
    partitions = frame.to_delayed(optimize_graph=False)
    counts, marks = zip(*dask.compute(*map(dask.delayed(reader.count), partitions)), strict=True)
    dealers, parts = plan(counts), []
    for part in wanted:
        taken = [
            dask.delayed(partial(reader.take, dealer, mark, part))(partition)
            for dealer, mark, partition in zip(dealers, marks, partitions, strict=True)
        ]
        # `from_delayed` makes text of objects, and either refuses a frame whose declared types are
        # loose, as after a join, or gives one that cannot become an array.
        graph, keys = dask.delayed(taken).dask, [own.key for own in taken]
        parts.append(dd.from_graph(graph, frame._meta, frame.divisions, keys, "split"))
    return parts


def _is_shuffled(frame: Any) -> bool:
    """Joins, sorts and new indexes all come down to these steps."""
    steps = {type(step).__name__ for step in frame.optimize(fuse=False).expr.walk()}
    return any("Shuffle" in name or "P2P" in name for name in steps)


@dataclass
class _Reader:
    stratify: str | None
    is_shuffled: bool

    def read(self, frame: Any) -> tuple[np.ndarray, Strata, int]:
        """The order in which rows are dealt, their strata in that order, and a mark of it."""
        order = np.arange(len(frame))
        if self.is_shuffled:
            # A join numbers its rows as they come, so the index only parts rows that are alike.
            order = np.lexsort([_hashes(frame.index.to_frame()), _hashes(frame)])
        strata = strata_of(None if self.stratify is None else frame[self.stratify], len(frame))
        checked = _hashes(frame.take(order[:: len(frame) // _ROWS_CHECKED + 1]))
        return (
            order,
            strata._replace(codes=strata.codes[order]),
            zlib.crc32(checked.data, len(frame)),
        )

    def count(self, frame: Any) -> tuple[Counter[Any], int]:
        _, strata, mark = self.read(frame)
        return strata.counts, mark

    def take(self, dealer: Dealer, counted_mark: int, part: int, frame: Any) -> Any:
        order, strata, mark = self.read(frame)
        if mark != counted_mark:
            raise ValueError(
                "The Dask DataFrame's rows, or their order, have changed since they were split, "
                "so the parts could overlap. Write it to parquet, or persist it, and split that."
            )
        return frame.take(np.sort(order[dealer.deal(strata) == part]))


def _hashes(frame: Any) -> np.ndarray:
    """Of each row's values, leaving out lists and others that have no hash."""
    hashes = np.zeros(len(frame), np.uint64)
    for _, column in pd.DataFrame(frame).items():
        with suppress(TypeError, ValueError, NotImplementedError):
            own = pd.util.hash_pandas_object(column, index=False).to_numpy()
            hashes = pd.util.hash_array(hashes) ^ own
    return hashes
