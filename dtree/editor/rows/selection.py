"""The rows that reach one node, as a sample that the engine can grow from."""

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from dtree.data.blocks import Block, Encoded
from dtree.editor.surgery import path_to, routable, without_splits
from dtree.engine.dataset import Shard
from dtree.grow.plan import Plan, Sample
from dtree.pruning.folds import Fold
from dtree.tree.routing import Router, add_predictions, build_router, used_features
from dtree.tree.tree import COMPETITOR, Tree

_CACHED_ROWS = 2**16


@dataclass(frozen=True, eq=False)
class _Reached(Sample):
    shares: np.ndarray = field(kw_only=True)

    def factors(self, encoded: Encoded, start: int) -> np.ndarray:
        return self.shares


@dataclass(frozen=True, eq=False, kw_only=True)
class _NodeSample(Sample):
    """A row's share of the node is what a tree predicts that has 1 there and 0 elsewhere."""

    router: Router
    used: list[int]
    whole: Sample  # The rows of the root.

    def select(
        self, plan: Plan, block: Block, start: int, stop: int
    ) -> tuple[np.ndarray, np.ndarray]:
        shares = np.empty(stop - start, float if plan.spreads else bool)
        tile, done = np.empty((_CACHED_ROWS, 1)), 0
        for _, _, columns in Shard(block, start, stop).runs():
            for first in range(0, len(columns[0]), _CACHED_ROWS):
                own = [columns[i][first : first + _CACHED_ROWS] for i in self.used]
                out = tile[: len(own[0])]
                out[:] = 0
                add_predictions(self.router, own, out)
                shares[done : done + len(out)], done = out[:, 0], done + len(out)
        encoded = block.encoded.part(start, stop)
        if (trained := self.whole.factors(encoded, block.start + start)) is not None:
            shares *= trained
        return _Reached(shares=shares).select(plan, block, start, stop)


@dataclass(frozen=True)
class HeldOut(Sample):
    """The rows that a fold tests."""

    fold: Fold = field(default_factory=Fold)

    def factors(self, encoded: Encoded, start: int) -> np.ndarray:
        return self.fold.tested(encoded, start)


def route_key(tree: Tree, node: int) -> Hashable:
    """Equal for two nodes, of any trees, only if the same rows reach them."""
    path, place = path_to(tree, node)
    path = without_splits(path, path.splits["role"] == COMPETITOR)
    arrays = [path.splits[name] for name in ("feature", "missing", "size", "reverse")]
    arrays += [path.parent, path.split_start, path.keys, path.tags, path.weight * path.spreads]
    return place, *(array.tobytes() for array in arrays)


def rows_of_node(tree: Tree, node: int, whole: Sample) -> Sample:
    if node == 0:
        return whole
    path, place = path_to(tree, node)
    indicator = (np.arange(path.n_nodes) == place)[:, None].astype(float)
    router = build_router([routable(path)], [indicator])
    return _NodeSample(whole.seed, router=router, used=used_features([path]).tolist(), whole=whole)
