"""The ways to read a single tree."""

from typing import Any

import numpy as np

from dtree.estimators.single import SingleTree
from dtree.report.conditions import node_conditions
from dtree.report.text import tree_text


class Presentation(SingleTree):
    def to_text(self, max_depth: int | None = None) -> str:
        """The tree as indented text, down to `max_depth`."""
        return tree_text(self._predictor, self.target_name_, max_depth)

    def nodes(self) -> Any:
        """A DataFrame with a row for each node, in preorder.

        `condition` leads to the node from its parent, and `feature` is what the node itself splits
        on. A classifier has a column `p_<class>` for each class.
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
        return pd.DataFrame(columns)
