"""Chooses where the editor's automatic steps act, around the locked splits."""

from collections.abc import Hashable

import numpy as np

from dtree.criteria.base import GAIN, LOGWORTH
from dtree.editor.history import Version
from dtree.editor.rows.selection import route_key
from dtree.editor.session import Session
from dtree.engine.progress import Progress
from dtree.tree.tree import Tree


def free_below(version: Version, node: int) -> list[int]:
    """The highest nodes, at or below this one, with no lock at or below them."""
    if not version.protected[node]:
        return [node]
    below = np.arange(node + 1, node + version.tree.size[node])
    kept = version.protected
    return below[kept[version.tree.parent[below]] & ~kept[below]].tolist()


def weakest_split(version: Version) -> int:
    """Of the unlocked splits whose branches are all leaves, the one that gains least."""
    tree = version.tree
    lowest = np.flatnonzero(~tree.is_leaf & (tree.size == tree.n_children + 1) & ~version.protected)
    if not len(lowest):
        raise ValueError("There is no unlocked split to prune.")
    return int(lowest[tree.gains[lowest].argmin()])


class LeafSearch:
    """Finds the best split of any leaf. What it learns of a leaf holds while its rows stay."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.stumps: dict[Hashable, Tree] = {}

    def best(self, tree: Tree, progress: Progress) -> tuple[int, Tree]:
        """The leaf, and its split."""
        settings, leaves = self.session.defaults, np.flatnonzero(tree.is_leaf & (tree.rows > 1))
        field = "worth" if settings.criterion.ranking == LOGWORTH else "gain"
        # No split gains more than its node's whole impurity, where the two are in one unit.
        plain = settings.search is None and settings.split_weights is None
        bounded = plain and settings.criterion.ranking == GAIN
        bounds = tree.weight * tree.impurity * (1 + 1e-9) if bounded else np.inf + tree.weight
        best: tuple[float, int, Tree] | None = None
        progress.stage("Searching the leaves", len(leaves))
        for leaf in leaves[np.argsort(-bounds[leaves], kind="stable")].tolist():
            if best and best[0] > bounds[leaf]:
                break
            if (key := route_key(tree, leaf)) not in self.stumps:
                self.stumps[key] = self.session.best_split(tree, leaf, None, settings)
            stump = self.stumps[key]
            if stump.n_nodes > 1 and (not best or (stump.splits[field][0], -leaf) > best[:2]):
                best = stump.splits[field][0], -leaf, stump
            progress.advance()
        if best is None:
            raise ValueError("No leaf can be split: their rows are too few, or too alike.")
        return -best[1], best[2]
