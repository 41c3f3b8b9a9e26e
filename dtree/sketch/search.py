"""Chooses each split by the best trees under it, after Kohler, Akrour and Preux's DPDT.

A node's options are its cheapest trees of each size, a few levels deep. The leaves allowed are
shared out among the open nodes by those, the node that saves most is split, and its children look
ahead in turn.
"""

from itertools import product
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from dtree.sketch.candidates import Candidates, Node, Question

HORIZON = 4  # Levels that a node looks down. The last has no terms, which cost most to fit.
_NEGLIGIBLE = 1e-9  # Of the root's impurity. A leaf must save more.
_NUDGES = 0.5 ** np.arange(4, 9)  # As shares of a feature's bins.
_cost = attrgetter("cost")


class Option(NamedTuple):
    cost: float  # Its leaves' weight x impurity, and its terms' charges.
    question: Question | None = None


class Sketch(NamedTuple):
    question: Question
    children: list["Sketch | None"]


Options = dict[int, Option]  # By number of leaves.


def sketch(
    candidates: Candidates, max_leaves: int, is_wary: bool, horizon: int = HORIZON
) -> Sketch | None:
    """A wary search counts only what a split gains beyond chance."""
    if not candidates.weights.any():
        return None
    return _Search(candidates, max_leaves, is_wary, horizon).run()


class _Search:
    def __init__(
        self, candidates: Candidates, max_leaves: int, is_wary: bool, horizon: int
    ) -> None:
        self.candidates, self.settings = candidates, candidates.settings
        self.max_leaves, self.is_wary, self.horizon = max_leaves, is_wary, horizon
        self.price = _NEGLIGIBLE * candidates.impurity(candidates.root)
        self.least_gain = self.settings.min_impurity_decrease * candidates.weights.sum()

    def run(self) -> Sketch | None:
        top: list[Sketch | None] = [None]
        root, n_leaves = self.candidates.root, 1
        # Each open node, its options, and where its sketch goes.
        waiting = [(root, self._look_ahead(root, self.max_leaves), top, 0)]
        while n_leaves < self.max_leaves:
            sizes = _share_out([own[1] for own in waiting], self.max_leaves)
            chosen = [own[1][size] for own, size in zip(waiting, sizes, strict=True)]
            saved = [
                own[1][1].cost - option.cost for own, option in zip(waiting, chosen, strict=True)
            ]
            if (question := chosen[best := int(np.argmax(saved))].question) is None:
                break
            node, _, siblings, branch = waiting.pop(best)
            siblings[branch] = made = Sketch(question, [None, None])
            n_leaves += 1
            for branch, child in enumerate(self.candidates.children(node, question)):
                options = self._look_ahead(child, self.max_leaves - n_leaves + 1)
                waiting.append((child, options, made.children, branch))
        return top[0]

    def _look_ahead(self, node: Node, most_leaves: int) -> Options:
        """Fewer candidates suffice lower down. A node has at least those that its parent saw."""
        n = self.candidates.freedom.n_candidates
        own, below = (max(n >> max(node.depth + i - 1, 0), min(n, 2)) for i in (0, 1))
        levels = min(self.horizon, self.settings.max_depth - node.depth)
        return self._options(node, [own, -(-below // 2), 1, 1][:levels], most_leaves, 0)

    def _options(self, node: Node, widths: list[int], most_leaves: int, level: int) -> Options:
        candidates, impurity = self.candidates, self.candidates.impurity(node)
        found = {1: Option(impurity)}
        if not widths or most_leaves < 2 or not candidates.can_split(node):
            return found
        is_last = len(widths) == 1 or most_leaves == 2
        least_gain = max(self.least_gain, self.settings.min_relative_decrease * impurity)
        price = self.price + (candidates.noise(node) * impurity if self.is_wary else 0)

        def offer(n_leaves: int, cost: float, question: Question) -> None:
            if n_leaves not in found or cost < found[n_leaves].cost - self.price / 2:
                found[n_leaves] = Option(cost, question)

        def judge(question: Question) -> None:
            charge = price + question.charge
            if is_last:
                if question.cut.gain >= least_gain:
                    offer(2, impurity - question.cut.gain + charge, question)
                return
            left, right = (
                self._options(child, widths[1:], most_leaves - 1, level + 1)
                for child in candidates.children(node, question)
            )
            if not least_gain or impurity - left[1].cost - right[1].cost >= least_gain:
                for i, j in product(left, right):
                    if i + j <= most_leaves:
                        offer(i + j, left[i].cost + right[j].cost + charge, question)

        for question in candidates.at(node, 1 if is_last else widths[0], level < HORIZON - 1):
            judge(question)
        # No greedy tree cuts quite where is best for what follows, so the winner is moved about.
        for share in _NUDGES if level == 0 and widths[0] > 1 and not is_last else ():
            for question in candidates.beside(node, min(found.values(), key=_cost).question, share):
                judge(question)
        kept: Options = {}
        for n_leaves in sorted(found):
            if not kept or found[n_leaves].cost < kept[max(kept)].cost:
                kept[n_leaves] = found[n_leaves]
        return kept


def _share_out(every: list[Options], n_leaves: int) -> list[int]:
    """Each node's size, in the cheapest choice with at most so many leaves in all."""
    best: dict[int, tuple[float, list[int]]] = {0: (0.0, [])}
    for options in every:
        before, best = best, {}
        for used, (cost, sizes) in before.items():
            for size, option in options.items():
                if (
                    used + size <= n_leaves
                    and cost + option.cost < best.get(used + size, (np.inf,))[0]
                ):
                    best[used + size] = cost + option.cost, [*sizes, size]
    return min(best.values())[1]
