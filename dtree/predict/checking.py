"""Proves that the trees, values and classes of a model from outside agree in size."""

import numpy as np

from dtree.predict.members import MemberValues
from dtree.predict.predictor import Predictor
from dtree.tree.checking import require
from dtree.tree.tree import Tree


def check_predictor(predictor: Predictor) -> None:
    width, n_scores = len(predictor.root_values[0]), len(predictor.base_scores)
    first = np.asarray(predictor.first_outputs)
    require(len(first) == len(predictor.trees) and width > 0, "outputs")
    require((first >= 0) & (first + width <= n_scores), "outputs")
    require([len(root) == width for root in predictor.root_values], "values")
    for number, tree in enumerate(predictor.trees):
        require(isinstance(tree, Tree) and tree.features == predictor.trees[0].features, "trees")
        if not isinstance(predictor.values, MemberValues):  # Those are made from the tree.
            require(predictor.values[number].shape == (tree.n_nodes, width), "values")
    scores = np.zeros((1, n_scores))
    scores = predictor.link(scores) if predictor.link else scores
    require(scores.shape[1] == predictor.empty("scores").shape[1], "classes")
    require(predictor.classes is None or predictor.classes.ndim == 1, "classes")
    require(predictor.losses is None or predictor.losses.shape == (width, width), "losses")
