"""Draws each node's value toward its ancestors'."""

import numpy as np

from dtree.native.jit import kernel
from dtree.tree.tree import Tree


def shrunk(tree: Tree, values: np.ndarray, strength: float) -> np.ndarray:
    """Values (nodes, outputs), each its parent's plus part of the difference between the two.

    The part is 1 / (1 + strength / the parent's rows), as in Agarwal and others' hierarchical
    shrinkage, with a further term for the node's own rows. It falls along every path, so a value
    is a weighted mean of its ancestors'.
    """
    if not strength:
        return values
    out = np.array(values, float)
    _shrink(np.array(tree.parent), np.array(tree.rows), float(strength), out.copy(), out)
    return out


@kernel
def _shrink(
    parent: np.ndarray, rows: np.ndarray, strength: float, values: np.ndarray, out: np.ndarray
) -> None:
    for node in range(1, len(parent)):
        above = parent[node]
        part = 1 / (1 + strength / rows[above] + strength / (8 * rows[node]))
        for k in range(values.shape[1]):
            out[node, k] = out[above, k] + part * (values[node, k] - values[above, k])
