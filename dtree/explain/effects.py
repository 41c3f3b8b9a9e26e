"""Partial dependence, from the trees alone: the score of a row of which one feature is known."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dtree.explain.game import expected_scores, node_covers, shapley_game
from dtree.explain.quadrature import integrate
from dtree.explain.shapley import output_of
from dtree.predict.predictor import Predictor
from dtree.tree.branches import has_levels, levels_of
from dtree.tree.features import Feature
from dtree.tree.keys import MISSING
from dtree.tree.recipes import Lookup
from dtree.tree.routing import build_router, used_features
from dtree.tree.tree import SURROGATE, Tree, runs

_MOST_CUTS = 60
# At t = 0 the integrand of a Shapley value is what the player adds to the empty coalition. Just
# above it, a branch that had no rows still counts.
_NEAR_ZERO = 1e-30


class Effect(NamedTuple):
    """`scores[i]` is that of the level `keys[i]`, or of the values from that key to the next.

    The first key of a number stands for all that lie below the second.
    """

    feature: Feature
    keys: np.ndarray
    scores: np.ndarray
    missing: float | None  # The score of a missing value, if training met any.


def main_effects(
    predictor: Predictor, names: Sequence[str], label: int | None
) -> tuple[list[Effect], float]:
    """The effects of these columns and of what is derived from them, and the base value.

    Scores are on the scale of Shapley values.
    """
    # A surrogate would make one feature's effect depend on another's value.
    has_surrogates = any((tree.splits["role"] == SURROGATE).any() for tree in predictor.trees)
    trees = [
        tree.select(np.arange(tree.n_nodes), tree.split_start[:-1], 1 - tree.is_leaf)
        for tree in predictor.trees
    ]
    features, used = trees[0].features, used_features(trees).tolist()
    # Ranks of levels stand for their category. Other derived features are shown as themselves.
    shown = [
        f.recipe.sources[0] if isinstance(f.recipe, Lookup) else i for i, f in enumerate(features)
    ]
    subjects, players = np.unique(np.take(shown, used)).tolist(), np.full(len(features), -1)
    players[used] = np.searchsorted(subjects, np.take(shown, used))
    grids = {
        player: _grid(trees, i)
        for name in names
        for player, i in enumerate(subjects)
        if name in [features[own].name for own in getattr(features[i].recipe, "sources", [i])]
    }
    # All the grids are walked side by side, and a row of missing values last.
    keys = np.full((len(used), max(map(len, grids.values()), default=0) + 1), MISSING)
    for column, i in zip(keys, used, strict=True):
        if (grid := grids.get(players[i])) is not None:
            recipe = features[i].recipe
            column[: len(grid)] = recipe.values([grid]) if isinstance(recipe, Lookup) else grid
    game, endings = shapley_game(trees, node_covers(predictor), players)
    game = game.replace(
        n_points=np.ones(len(trees)), points=[[0], [_NEAR_ZERO]], weights=[[0], [1]]
    )
    router = build_router(trees, predictor.values, predictor.first_outputs)
    output, sign = output_of(predictor, label)
    base = sign * expected_scores(predictor, endings)[output]
    scores = base + sign * integrate(game, router, list(keys), output, keys.shape[1])
    met = np.zeros(len(subjects), bool)
    for tree in () if has_surrogates else trees:
        met[players[tree.splits["feature"][tree.splits["rows"] < tree.rows[~tree.is_leaf]]]] = True
    effects = [
        Effect(
            features[subjects[i]], grid, scores[: len(grid), i], scores[-1, i] if met[i] else None
        )
        for i, grid in grids.items()
    ]
    return effects, float(base)


def _grid(trees: Sequence[Tree], i: int) -> np.ndarray:
    """A category's levels; or a number's cuts, those of the most rows if they are many."""
    feature = trees[0].features[i]
    if has_levels(feature):
        places = {level: place for place, level in enumerate(levels_of(feature))}
        return np.array(sorted(places[level] for level in feature.commonest or places))
    found, rows = [], []
    for tree in trees:
        splits = tree.splits[tree.splits["feature"] == i]
        found.append(tree.keys[runs(splits["first"], splits["size"])])
        rows.append(np.repeat(splits["rows"], splits["size"]))
    cuts, owners = np.unique(np.concatenate(found), return_inverse=True)
    if len(cuts) > _MOST_CUTS:
        below = np.bincount(owners, np.concatenate(rows)).cumsum()
        even = (np.arange(_MOST_CUTS) + 0.5) * below[-1] / _MOST_CUTS
        cuts = np.unique(cuts[np.searchsorted(below, even)])
    return np.append(cuts[:1] - 1 if len(cuts) else 0, cuts)
