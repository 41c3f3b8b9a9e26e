"""Takes columns away from the grower."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from dtree.data.bins import Bins
from dtree.data.blocks import Block
from dtree.data.store import Stored
from dtree.derive.stage import Derived
from dtree.engine.dataset import Dataset, Shard
from dtree.native.vectors import aligned
from dtree.tree.tree import offsets, runs


def blanked(dataset: Dataset, features: Collection[int]) -> Dataset:
    """The table in which these features keep their places, but have no bins."""
    return _select(dataset, np.arange(len(dataset.schema.features)), features)


def without_blanks(table: Derived) -> Derived:
    """Without the features that have no bins, a node's draw is as if they had never been given."""
    schema = table.dataset.schema
    kept = np.flatnonzero(np.diff(schema.bins.start) > 1)
    # On a large table, the luck of the draws is not worth a copy of the codes.
    if len(kept) in (0, len(schema.features)) or not schema.is_small:
        return table
    dataset = _select(table.dataset, kept, ())
    dataset.schema = replace(dataset.schema, ranked=(), dated=())
    return replace(table, dataset=dataset, places=table.places[kept])


def _select(dataset: Dataset, kept: np.ndarray, blank: Collection[int]) -> Dataset:
    schema, old, runner = dataset.schema, dataset.schema.bins, dataset.runner
    has_bins = ~np.isin(kept, list(blank))
    widths = np.where(has_bins, np.diff(old.byte)[kept], 1)
    sizes = np.where(has_bins, np.diff(old.start)[kept], 1)
    at = runs(old.start[kept], sizes)
    bins = Bins(
        start=offsets(sizes),
        byte=offsets(widths),
        mask=256**widths - 1,
        nominal=old.nominal[kept],
        is_float=old.is_float[kept],
        lossy=old.lossy[kept] * has_bins,
        low=old.low[at],
        high=old.high[at],
        row_bytes=(int(widths.sum()) // 4 + 1) * 4,
    )
    places = kept.tolist()
    schema = replace(
        schema,
        features=tuple(schema.features[i] for i in places),
        bins=bins,
        fills={new: schema.fills[i] for new, i in enumerate(places) if i in schema.fills},
    )
    sources = np.full(bins.row_bytes, -1)
    sources[: widths.sum()] = np.where(has_bins.repeat(widths), runs(old.byte[kept], widths), -1)
    if dataset.whole is not None:
        whole = _select_block(dataset.whole, places, sources, np.inf)
        shards = [own._replace(block=whole) for own in dataset.shards]
        return replace(dataset, schema=schema, whole=whole, shards=shards)
    shards = [
        runner.submit(_select_shard, shard, places, sources, runner.budget.resident, worker=worker)
        for shard, worker in zip(dataset.shards, runner.holders(dataset.shards), strict=True)
    ]
    runner.wait(shards)
    return replace(dataset, schema=schema, shards=shards)


def _select_shard(shard: Shard, places: Sequence[int], sources: np.ndarray, budget: float) -> Shard:
    return shard._replace(block=_select_block(shard.block, places, sources, budget))


def _select_block(old: Block, places: Sequence[int], sources: np.ndarray, budget: float) -> Block:
    """Each byte of a row comes from its source or, if that is negative, is 0."""
    encoded, codes = old.encoded, aligned((old.n_rows, len(sources)), np.uint8)
    encoded.codes.take(sources, axis=1, out=codes, mode="clip")
    codes[:, sources < 0] = 0
    raw = [[run[i] for i in places] for run in old.raw]
    return Block(old.start, old.n_rows, Stored(encoded._replace(codes=codes), budget), raw)
