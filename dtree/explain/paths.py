"""The nodes that each row passes, as a sparse matrix."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dtree.native.jit import kernel
from dtree.predict.lazy import shared
from dtree.predict.predictor import Predictor
from dtree.tree.tree import offsets


@dataclass(eq=False)
class Tracer(Predictor):
    """A predictor whose results of `apply` are to become paths."""

    @cached_property
    def roots(self) -> np.ndarray:
        """Where each tree's nodes start among the columns, and where the last one's stop."""
        return offsets(np.array([tree.n_nodes for tree in self.trees]))

    @cached_property
    def _ancestry(self) -> tuple[np.ndarray, np.ndarray]:
        """Each column's parent and depth."""
        parents = [tree.parent + root for tree, root in zip(self.trees, self.roots, strict=False)]
        return np.concatenate(parents), np.concatenate([tree.depth for tree in self.trees])

    @property
    def held_bytes(self) -> int:
        return 24 * sum(int(tree.depth.max()) + 2 for tree in self.trees)


def indicator(ends: Any, tracer: Tracer) -> Any:
    """From the results of `apply`, a CSR matrix (rows, nodes) with a 1 for each node passed."""
    from scipy.sparse import csr_matrix

    (parents, depths), roots = tracer._ancestry, tracer.roots
    ends = np.asarray(ends, np.int64).reshape(len(ends), len(tracer.trees)) + roots[:-1]
    starts = offsets((depths[ends] + 1).sum(axis=1))
    nodes = np.empty(starts[-1], np.int64)
    _trace(ends.ravel(), parents, depths, nodes)
    return csr_matrix((np.ones(len(nodes), np.int64), nodes, starts), (len(ends), roots[-1]))


def lazy_indicator(ends: Any, tracer: Tracer) -> Any:
    """The same of a Dask collection, as a Dask array of CSR blocks."""
    import dask.array as da

    array = ends if isinstance(ends, da.Array) else ends.to_dask_array()
    meta = indicator(np.empty(0), tracer)
    return da.blockwise(
        indicator, "ik", array, "ij"[: array.ndim], shared(tracer), None,
        concatenate=True, meta=meta, new_axes={"k": meta.shape[1]},
    )  # fmt: skip


@kernel
def _trace(ends: np.ndarray, parents: np.ndarray, depths: np.ndarray, out: np.ndarray) -> None:
    start = 0
    for end in ends:
        node = end
        for depth in range(depths[end], -1, -1):
            out[start + depth], node = node, parents[node]
        start += depths[end] + 1
