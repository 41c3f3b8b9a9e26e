"""Searches a level's large nodes by absolute error, in passes that count grids."""

from collections.abc import Iterator, Sequence

import numpy as np

from dtree.engine.dataset import Shard
from dtree.engine.merging import each
from dtree.grow.level_wise.batches import Answer
from dtree.grow.level_wise.moving import PassState
from dtree.grow.level_wise.search import Families, LevelSearch
from dtree.grow.plan import Plan
from dtree.histogram.layout import decode
from dtree.histogram.row_stats import RowStats
from dtree.native.jit import kernel
from dtree.native.numerics import hashes
from dtree.splits.per_feature.median_grid import (
    Counted,
    FeatureSearch,
    Grid,
    count_grid,
    merge_counted,
)
from dtree.splits.rules import TIE
from dtree.splits.search import Search, can_draw, draw_features, start_node
from dtree.tree.keys import float_keys
from dtree.tree.tree import COMPETITOR, PRIMARY, SPLIT, offsets

_SAMPLED_ROWS = 2048
_STEPS = np.linspace(-1, 1, 49)


class MedianLevelSearch(LevelSearch):
    def primaries(
        self, wanted: np.ndarray, families: Families, totals: np.ndarray, items: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Answer]]:
        plan, places = self.plan, np.flatnonzero(wanted)
        rows = decode(plan.layout, totals)[0]
        samples = self.frontier.reduce(
            each(np.concatenate), _sample_targets, places, _SAMPLED_ROWS / rows[places]
        )
        drawing = plan.primary.start(plan.schema, np.empty((1, 0, 0), np.int64))
        searches: dict[int, list[FeatureSearch]] = {}
        unsearched, first_cells, middle = {}, {}, plan.settings.criterion.quantile
        # The first grid's cells end at these quantiles, closest where most children's values are.
        ends = middle + _STEPS * np.abs(_STEPS) * np.where(_STEPS < 0, middle, 1 - middle)
        for place, sample in zip(places.tolist(), samples, strict=True):
            _draw_all(drawing, totals[place], items["seed"][place])
            unsearched[place], searches[place] = drawing.order[0].tolist(), []
            sample = np.append(sample, plan.schema.target_centre)
            first_cells[place] = np.unique(
                float_keys(np.quantile(sample, ends.clip(0, 1), method="lower"))
            )
        while True:
            asked = []
            for place, own in searches.items():
                bar = max((search.best.gain for search in own), default=-1.0)
                grids = [(search, search.next_grid(max(bar, -0.5))) for search in own]
                # As in any search, further features are drawn one at a time until one splits.
                if bar < 0 and not any(grid for _, grid in grids):
                    for feature in unsearched[place][: 1 if own else plan.settings.max_features]:
                        unsearched[place].remove(feature)
                        own.append(
                            FeatureSearch(
                                plan.schema.bins,
                                plan.layout,
                                plan.settings,
                                feature,
                                first_cells[place],
                            )
                        )
                        grids.append((own[-1], own[-1].grid))
                asked += [(place, search, grid) for search, grid in grids if grid]
            if not asked:
                break
            self._count(asked)
        for place, own in searches.items():
            yield np.array([place]), self._answer(own, rows[place], totals[place])

    def _count(self, asked: list[tuple[int, FeatureSearch, Grid]]) -> None:
        """Count the grids, in as many passes as memory needs, and have their searches read them."""
        sizes = [(len(grid.groups) + 1) * (len(grid.cells) + 1) for _, _, grid in asked]
        room = self._wave_bytes // 8 // (8 * self.plan.layout.n_stats)
        waves = offsets(np.array(sizes))[:-1] // max(room, 1)
        for wave in np.unique(waves):
            some = [asked[i] for i in np.flatnonzero(waves == wave)]
            grids = tuple((place, grid) for place, _, grid in some)
            for (_, search, _), counted in zip(
                some, self.frontier.reduce(each(merge_counted), _count_grids, grids), strict=True
            ):
                search.read(counted)

    def _answer(self, searches: list[FeatureSearch], n_rows: int, totals: np.ndarray) -> Answer:
        settings, scale = self.plan.settings, self.plan.layout.target_scale
        least = settings.search_options["min_relative_gain"]
        left = [
            own for own in searches if own.best.gain >= least * own.error and own.best.gain >= 0
        ]
        ranked: list[FeatureSearch] = []
        while left and len(ranked) < settings.n_ranked:
            top = max(own.best.gain for own in left)
            if ranked and top == 0:
                break
            ranked.append(next(own for own in left if own.best.gain >= top * (1 - TIE)))
            left.remove(ranked[-1])
        splits = np.zeros(len(ranked), SPLIT)
        for rank, (split, own) in enumerate(zip(splits, ranked, strict=True)):
            learnt = settings.learn_missing and own.n_missing
            split["feature"], split["n_branches"], split["size"] = (
                own.feature,
                2,
                len(own.best.parts),
            )
            split["missing"] = 1 - own.best.missing_left if learnt else settings.fallback
            split["role"], split["rows"] = COMPETITOR if rank else PRIMARY, n_rows - own.n_missing
            gain = own.best.gain * settings.search_options["unit"]
            split["gain"], split["worth"] = gain * scale, gain / scale
        splits["first"] = offsets(splits["size"])[:-1]
        parts = np.concatenate([np.empty((0, 2), np.int64), *(own.best.parts for own in ranked)])
        return Answer(np.array([len(splits)]), splits, parts, totals[None])


@kernel
def _draw_all(search: Search, totals: np.ndarray, seed: int) -> None:
    slot = np.int64(0)
    start_node(search, slot, totals, seed)
    while can_draw(search, slot):
        draw_features(search, slot)


def _sample_targets(
    shards: list[Shard],
    planted: PassState,
    plan: Plan,
    places: np.ndarray,
    rates: np.ndarray,
) -> list[np.ndarray]:
    """For each node, the targets of a share of its rows, chosen by position."""
    parts = []
    for shard, state in zip(shards, planted[0], strict=True):
        members, targets, own = state.open(), shard.block.encoded.targets, []
        for place, rate in zip(places, rates, strict=True):
            indices = members.indices[members.bounds[place] : members.bounds[place + 1]]
            draws = hashes(0, indices.astype(np.int64) + shard.block.start)
            own.append(targets[indices[draws < rate * 2.0**63]])
        parts.append(own)
    return each(np.concatenate)(parts)


def _count_grids(
    shards: list[Shard],
    planted: PassState,
    plan: Plan,
    grids: Sequence[tuple[int, Grid]],
) -> list[Counted]:
    bins, layout, row_stats = plan.schema.bins, plan.layout, RowStats(plan.layout)
    counted = [Counted(grid, layout) for _, grid in grids]
    for shard, state in zip(shards, planted[0], strict=True):
        rows, members = shard.block.open(), state.open()
        for (place, grid), out in zip(grids, counted, strict=True):
            own = slice(*members.bounds[place : place + 2])
            by_value = bool(plan.settings.exact and bins.lossy[grid.feature])
            chosen = rows, members.indices[own].copy(), members.shares[own].copy()
            edges = grid.groups.copy(), grid.cells.copy()
            count_grid(bins, layout, *chosen, row_stats, grid.feature, by_value, *edges, out)
        del rows, members
    return counted
