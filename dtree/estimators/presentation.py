"""The ways to read a single tree."""

from typing import Any

import numpy as np

from dtree.estimators.single import SingleTree
from dtree.extras import require_extra
from dtree.report.cards import Deck, visible_nodes
from dtree.report.conditions import node_conditions
from dtree.report.dot import tree_dot
from dtree.report.drawing import draw_tree
from dtree.report.rates import rate_columns
from dtree.report.rules import Rules, tree_rules
from dtree.report.text import tree_text

_PICTURED_LEAVES = 16


class Presentation(SingleTree):
    def to_text(self, max_depth: int | None = None) -> str:
        """The tree as indented text, down to `max_depth`."""
        return tree_text(self._predictor, self.target_name_, max_depth)

    def rules(self) -> Rules:
        """A rule for each node where rows end, with one merged condition on each feature.

        The list prints as text, and has `to_frame()`.

        Examples
        --------
        >>> from dtree import DecisionTreeClassifier
        >>> table = {"age": [4, 9, 30, 41, 70], "works": ["no", "no", "yes", "yes", "no"]}
        >>> print(DecisionTreeClassifier().fit(table, "works").rules()[1].condition)
        19.5 <= age < 55.5 or missing
        """
        return tree_rules(self._predictor)

    def plot(
        self,
        ax: Any = None,
        *,
        node: int = 0,
        max_depth: int | None = None,
        max_leaves: int | None = _PICTURED_LEAVES,
    ) -> Any:
        """Draw the tree with matplotlib, on a new figure of the right size or on `ax`.

        The picture starts at `node`, and goes `max_depth` below it. Past `max_leaves`, the
        subtrees with the weakest splits are drawn as stacked boxes. Returns the axes.
        """
        require_extra("matplotlib", "plot")
        from dtree.report.figure import plot

        return plot(draw_tree(*self._pictured(node, max_depth, max_leaves)), ax)

    def to_svg(
        self,
        *,
        node: int = 0,
        max_depth: int | None = None,
        max_leaves: int | None = _PICTURED_LEAVES,
    ) -> str:
        """The picture of `plot` as an SVG document. It needs no extra."""
        from dtree.report.rendering import tree_svg

        return tree_svg(draw_tree(*self._pictured(node, max_depth, max_leaves)))

    def to_dot(
        self, *, node: int = 0, max_depth: int | None = None, max_leaves: int | None = None
    ) -> str:
        """The tree in Graphviz's DOT language, with every level and surrogate."""
        return tree_dot(*self._pictured(node, max_depth, max_leaves))

    def _pictured(
        self, node: int, max_depth: int | None, max_leaves: int | None
    ) -> tuple[Deck, list[int]]:
        deck = Deck(self._predictor, self.target_name_, self._positive_class())
        return deck, visible_nodes(deck.tree, node, max_depth, max_leaves)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """In a notebook, a fitted tree is its picture."""
        if not hasattr(self, "tree_"):
            return super()._repr_mimebundle_(**options)
        svg = self.to_svg()
        # Without HTML here, IPython would add scikit-learn's diagram and prefer it.
        html = f'<div style="overflow-x: auto">{svg}</div>'
        return {"text/plain": repr(self), "image/svg+xml": svg, "text/html": html}

    def nodes(self) -> Any:
        """A DataFrame with a row for each node, in preorder.

        `condition` leads to the node from its parent, and `feature` is what the node itself splits
        on. A classifier has a column `p_<class>` for each class's probability. Where
        `class_weight` or `priors` shape those, `rate_<class>` is the training rows' own rate.
        """
        import pandas as pd

        predictor, tree = self._predictor, self.tree_
        names = np.array([*(feature.name for feature in tree.features), None], object)
        columns = {
            "id": np.arange(tree.n_nodes),
            "parent": tree.parent,
            "depth": tree.depth,
            "is_leaf": tree.is_leaf,
            "condition": node_conditions(tree),
            "feature": names[tree.split_feature],
            "rows": tree.rows,
            "weight": tree.weight,
            "impurity": tree.impurity,
            "prediction": predictor.node_predictions,
        }
        if predictor.classes is not None:
            labels = [f"p_{label}" for label in predictor.classes]
            columns.update(zip(labels, predictor.values[0].T, strict=True))
        return pd.DataFrame(columns | rate_columns(predictor))
