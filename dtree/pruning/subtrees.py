"""The best subtree of each size on some rows, as SAS Enterprise Miner assesses a tree."""

import numpy as np

from dtree.evaluation.ranking import Ranking
from dtree.pruning.cp_table import deviation, first_within
from dtree.pruning.knapsack import BestSubtrees
from dtree.pruning.measures import HIGHER_IS_BETTER, RANKINGS, Assessor, Costs
from dtree.pruning.statistics import Statistics
from dtree.pruning.weakest_link import complexities, count_leaves
from dtree.tree.tree import Tree


class SubtreeSequence:
    """A ranking measure is no sum over leaves, so it scores the subtrees best by squared error."""

    def __init__(
        self, assessor: Assessor, rows: Statistics, measure: str, positive: int, top: float
    ) -> None:
        self.assessor, self.rows, self.measure = assessor, rows, measure
        self.positive, self.top = positive, top
        summed = "squared_error" if measure in RANKINGS else measure
        self._costs = assessor.costs(rows, summed)
        self._trained = assessor.costs(assessor.training, summed)
        self._n_leaves = assessor.tree.n_leaves
        if np.isnan(self._costs.leaf[0]):
            raise ValueError(f"The tree does not record its {measure}. Give X and y.")

    def table(self, max_leaves: int | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each size, and its best subtree's score on the training rows and on these."""
        best = self._search(min(max_leaves or self._n_leaves, self._n_leaves))
        trained = np.where(np.isnan(self._trained.leaf[0]), np.nan, best.second)
        scores = self._score(best, self.rows, best.first)
        return best.sizes, self._score(best, self.assessor.training, trained), scores

    def choose(self, rule: str, max_leaves: int | None) -> np.ndarray:
        """A mask of the nodes that the chosen subtree does not split."""
        tree, most = self.assessor.tree, min(max_leaves or self._n_leaves, self._n_leaves)
        if rule == "largest" and most == self._n_leaves:
            return tree.is_leaf
        if rule != "largest" and self.measure not in RANKINGS:
            # The smallest best of all is what free leaves give, and none larger need be found.
            collapsed = complexities(tree, self._costs.gains(tree)) <= self._costs.margin
            if (size := count_leaves(tree, collapsed)) <= most and rule == "min":
                return collapsed
            most = min(most, size)
        best = self._search(most)
        row = len(best.sizes) - 1
        if rule != "largest":
            errors = self._score(best, self.rows, best.first)
            errors = -errors if self.measure in HIGHER_IS_BETTER else errors
            row = first_within(errors)
            if rule == "1se":
                row = first_within(errors, self._standard_error(best, row))
        return best.leaves_given(best.sizes[row]) < 2

    def _search(self, max_leaves: int) -> BestSubtrees:
        second = Costs(*map(np.nan_to_num, self._trained))
        return BestSubtrees(self.assessor.tree, self._costs, second, max_leaves)

    def _standard_error(self, best: BestSubtrees, row: int) -> float:
        if self.measure in RANKINGS:
            raise ValueError(f"rule='1se' needs a measure that is a mean, not {self.measure!r}.")
        assessor, given = self.assessor, best.leaves_given(best.sizes[row])
        moments = [
            costs.leaf[given == 1].sum() + costs.inner[given > 1].sum()
            for costs in assessor.moments(self.rows, self.measure)
        ]
        spread = deviation(moments, assessor.weights(self.rows))
        return spread / assessor.weight(self.rows, priors=True)

    def _score(self, best: BestSubtrees, rows: Statistics, totals: np.ndarray) -> np.ndarray:
        if self.measure not in RANKINGS:
            sign = -1 if self.measure == "profit" else 1
            return sign * totals / self.assessor.weight(rows, priors=True)
        # Nodes that give the same probability are one group, the likeliest first.
        shares = self.assessor.predictor.values[0][:, self.positive]
        negated, groups = np.unique(-shares, return_inverse=True)
        reached, stayed = (self._positives_and_others(weights) for weights in rows[:2])
        if not reached[:, 0].all():
            raise ValueError(
                f"The {self.measure} needs rows both of pos_label and of other classes."
            )
        scores = np.empty(len(best.sizes))
        for i, size in enumerate(best.sizes.tolist()):
            given = best.leaves_given(size)
            ended = reached * (given == 1) + stayed * (given > 1)
            hits, others = (np.bincount(groups, weights) for weights in ended)
            ranking = Ranking(-negated, hits, others, -negated)
            if self.measure == "lift":
                scores[i] = ranking.positives_within(np.array(self.top)) / hits.sum() / self.top
            else:
                scores[i] = ranking.auc()
        return scores

    def _positives_and_others(self, weights: np.ndarray) -> np.ndarray:
        weights = self.assessor.with_priors(weights)
        others = np.delete(weights, self.positive, axis=1).sum(axis=1)
        return np.stack([weights[:, self.positive], others])


def same_decision_below(tree: Tree, decisions: np.ndarray) -> np.ndarray:
    """A mask of the nodes whose descendants all decide as they do."""
    changes = np.cumsum(decisions != decisions[tree.parent])
    return changes[np.arange(tree.n_nodes) + tree.size - 1] == changes
