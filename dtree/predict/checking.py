"""Proves that the trees, values and classes of a model from outside agree in size."""

import numpy as np

from dtree.predict.predictor import Predictor
from dtree.tree.checking import require
from dtree.tree.tree import Tree


def check_predictor(predictor: Predictor) -> None:
    width, n_scores = predictor.values[0].shape[1], len(predictor.base_scores)
    first = np.asarray(predictor.first_outputs)
    require(len(first) == len(predictor.trees) and width > 0, "outputs")
    require((first >= 0) & (first + width <= n_scores), "outputs")
    for tree, values in zip(predictor.trees, predictor.values, strict=True):
        require(isinstance(tree, Tree) and tree.features == predictor.trees[0].features, "trees")
        require(values.shape == (tree.n_nodes, width), "values")
    scores = np.zeros((1, n_scores))
    scores = predictor.link(scores) if predictor.link else scores
    require(scores.shape[1] == predictor.empty("scores").shape[1], "classes")
    require(predictor.classes is None or predictor.classes.ndim == 1, "classes")
    require(predictor.losses is None or predictor.losses.shape == (width, width), "losses")
