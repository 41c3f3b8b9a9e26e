"""The editor's data, and what it can be asked about any node of a tree."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dtree.editor import searching, surgery
from dtree.editor.recounting import add_surrogates, recount
from dtree.editor.selection import rows_of_node
from dtree.engine.dataset import Dataset
from dtree.engine.progress import Progress
from dtree.grow.frontier import Frontier
from dtree.grow.settings import Settings, make_plan
from dtree.grow.trees import grow_trees
from dtree.tree.tree import Tree


class Session:
    """`settings(**parameters)` says how the model grows, with some of its parameters replaced."""

    def __init__(self, dataset: Dataset, settings: Callable[..., Settings], seed: int) -> None:
        self.dataset, self.seed, self._settings = dataset, seed, settings
        self.defaults = settings()
        self.plan = searching.with_edge_surrogates(
            make_plan(dataset.schema, _one_split(self.defaults))
        )

    def settings(self, **parameters: Any) -> Settings:
        return self._settings(**parameters) if parameters else self.defaults

    def _frontier(self, tree: Tree, node: int) -> Frontier:
        return Frontier(self.dataset, self.plan, [rows_of_node(tree, node, self.seed)])

    def recount(self, tree: Tree, node: int, branch: Tree, surrogates: bool = False) -> Tree:
        """A subtree as it would be in a node's place, perhaps with new surrogates at its root."""
        frontier = self._frontier(tree, node)
        branch = add_surrogates(frontier, self.plan, branch) if surrogates else branch
        return recount(frontier, self.plan, branch)

    def score_edges(self, tree: Tree, node: int, feature: int) -> dict[str, np.ndarray]:
        return searching.score_edges(self._frontier(tree, node), self.plan, feature)

    def best_split(
        self, tree: Tree, node: int, features: Sequence[int] | None, settings: Settings
    ) -> Tree:
        """The node and the children of its best split, however little that gains."""
        return self.grow(tree, node, features, _one_split(settings))

    def grow(
        self,
        tree: Tree,
        node: int,
        features: Sequence[int] | None,
        settings: Settings,
        progress: Progress | None = None,
    ) -> Tree:
        """A subtree for the node. Limits that are relative to a root mean the whole tree's."""
        if not tree.weight[node]:
            return surgery.leaf(tree, node)
        scale = tree.weight[0] / tree.weight[node]
        settings = replace(
            settings,
            min_impurity_decrease=settings.min_impurity_decrease * scale,
            min_risk=settings.min_risk * scale,
        )
        plan = make_plan(self.dataset.schema, settings)
        plan = plan if features is None else searching.restricted(plan, features)
        sample = rows_of_node(tree, node, self.seed)
        return grow_trees(self.dataset, plan, [sample], progress or Progress())[0]


def _one_split(settings: Settings) -> Settings:
    """A person decides whether to split, so of the limits only those on a leaf's size remain."""
    return replace(
        settings,
        max_depth=1,
        min_samples_split=2,
        max_leaf_nodes=None,
        min_impurity_decrease=0.0,
        min_relative_decrease=0.0,
        min_risk=0.0,
        max_features=None,
    )
