"""What a picture says about each node, and in which colours, whatever draws it."""

import heapq
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dtree.predict.classes import has_rare_class
from dtree.predict.predictor import Predictor
from dtree.report.conditions import branch_conditions, quoted
from dtree.report.rates import has_row_weights, own_rates, reweighting
from dtree.report.text import class_share_texts, counted, number_text, prediction_text, share_text
from dtree.tree.branches import routing_splits
from dtree.tree.tree import SPREAD, STAY, Tree

# Okabe and Ito's palette, which colour-blind readers can tell apart, and two more.
PALETTE = (
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8c6bb1", "#8c564b",
)  # fmt: skip
_OTHER_CLASSES = "#8a919c"
_LEVELS_SHOWN = 6
_MUTED = 0.15  # The strongest paint of a node where a rare class does not gather.


def tint(colour: str, strength: float) -> str:
    """A mixture of white and a colour."""
    channels = bytes.fromhex(colour[1:])
    return "#" + bytes(round(255 + (c - 255) * strength) for c in channels).hex()


def class_name(label: str) -> str:
    """To go before a rate, into which a bare number would run."""
    return f"class {label}:" if re.fullmatch(r"[-\d.]+", label) else label


def visible_nodes(
    tree: Tree, root: int, max_depth: int | None, max_leaves: int | None
) -> list[int]:
    """The part of a subtree to show, in preorder. The way to the best splits opens first."""
    if not 0 <= root < tree.n_nodes:
        raise ValueError(f"node must be from 0 to {tree.n_nodes - 1}, not {root}.")
    if (max_depth or 0) < 0 or (max_leaves is not None and max_leaves < 1):
        raise ValueError("max_depth cannot be negative, and max_leaves must be at least 1.")
    best_below = tree.over_subtrees(np.maximum, tree.gains)
    deepest = np.inf if max_depth is None else tree.depth[root] + max_depth
    room = np.inf if max_leaves is None else max_leaves - 1
    shown, waiting = [root], [(0.0, root)]
    while waiting and room > 0:
        _, node = heapq.heappop(waiting)
        children = tree.children(node)
        if children and tree.depth[node] < deepest and (len(children) - 1 <= room or node == root):
            shown += children
            room -= len(children) - 1
            for child in children:
                heapq.heappush(waiting, (-best_below[child], child))
    return sorted(shown)


@dataclass(frozen=True)
class Card:
    node: int
    condition: str
    prediction: str
    rates: list[str]
    size: str
    note: str
    hidden_leaves: int  # If its children are not shown.
    colour: str
    fill: str
    bar: list[tuple[str, float]]  # Colours and shares.

    @property
    def details(self) -> list[str]:
        more = f"+ {self.hidden_leaves:,} leaves below" if self.hidden_leaves else self.note
        return [*self.rates, self.size, *filter(None, [more])]


@dataclass(frozen=True, eq=False)
class Deck:
    """Makes a tree's cards. Of two classes, they give the rate of `positive`."""

    predictor: Predictor
    target: str
    positive: int | None

    @property
    def tree(self) -> Tree:
        return self.predictor.trees[0]

    @cached_property
    def labels(self) -> list[str]:
        classes = self.predictor.classes
        return [] if classes is None else [quoted(label) for label in classes.tolist()]

    @cached_property
    def rated(self) -> int | None:
        """The one class whose rate is given, if there are two."""
        return self.positive if len(self.labels) == 2 else None

    @cached_property
    def sought(self) -> int | None:
        """The positive class, if it is too rare for the predictions to show where it gathers."""
        shares = self.predictor.values[0][0]
        if self.positive is None or not 0 < shares[self.positive] < shares.mean():
            return None
        return self.positive if has_rare_class(shares) else None

    @cached_property
    def by_weight(self) -> bool:
        return has_row_weights(self.predictor)

    @cached_property
    def colours(self) -> list[str]:
        """By class. The commonest classes get the palette, and so does the one that is sought."""
        if self.rated is not None:
            return [PALETTE[k == self.rated] for k in range(2)]
        claims = self.predictor.values[0][0] + (np.arange(len(self.labels)) == self.sought)
        commonest = np.argsort(-claims, kind="stable")[: len(PALETTE)]
        given = dict(zip(sorted(commonest.tolist()), PALETTE, strict=False))
        return [given.get(k, _OTHER_CLASSES) for k in range(len(self.labels))]

    @cached_property
    def legend(self) -> list[tuple[str, str]]:
        if not self.labels:
            overall = number_text(self.predictor.values[0][0, 0])
            return [(PALETTE[0], f"below {overall}"), (PALETTE[1], f"above {overall}")]
        pairs = list(zip(self.colours, self.labels, strict=True))
        if (sought := self.sought) is not None:
            colour, label = pairs[sought]
            pairs[sought] = colour, f"{label} above {share_text(self._usual_rate)}"
        named = [pair for pair in pairs if pair[0] != _OTHER_CLASSES]
        return named + [(_OTHER_CLASSES, "other classes")] * (len(named) < len(pairs))

    @cached_property
    def _usual_rate(self) -> float:
        """Above this, a node has the sought class's colour. Other classes need theirs too."""
        return float(self.predictor.values[0][0, self.sought]) * (1 if len(self.labels) == 2 else 2)

    @cached_property
    def _paints(self) -> tuple[list[str], np.ndarray]:
        """Each node's colour, and its strength: how sure it is, or how far from the root."""
        values = self.predictor.values[0]
        if not self.labels:
            gaps = values[:, 0] - values[0, 0]
            scale = np.quantile(np.abs(gaps[self.tree.is_leaf]), 0.95) or 1
            return [PALETTE[int(gap > 0)] for gap in gaps], np.minimum(np.abs(gaps) / scale, 1)
        chosen, even = self.predictor.decide(values), 1 / max(len(self.labels), 2)
        sureness = (values[np.arange(len(values)), chosen] - even) / (1 - even)
        strength = np.maximum(sureness, 0) ** 2
        if self.sought is not None:
            lifts = np.log(np.maximum(values[:, self.sought] / self._usual_rate, 1))
            chosen = np.where(lifts > 0, self.sought, chosen)
            gathered = 2 * _MUTED + (1 - 2 * _MUTED) * lifts / (lifts.max() or 1)
            strength = np.where(lifts > 0, gathered, _MUTED * strength)
        return [self.colours[k] for k in chosen], strength

    def cards(self, nodes: list[int], most_levels: int | None = _LEVELS_SHOWN) -> list[Card]:
        """For the nodes of `visible_nodes`."""
        tree, conditions, shown = self.tree, {0: "all rows"}, set(nodes)
        for parent in set(tree.parent[nodes].tolist()) - {-1}:
            texts = branch_conditions(tree, parent, most_levels)
            conditions.update(zip(tree.children(parent), texts, strict=True))
        return [self._card(node, conditions[node], node + 1 in shown) for node in nodes]

    def class_rates(self, shares: np.ndarray, most: int, also: int | None = None) -> list[str]:
        texts = class_share_texts(self.predictor, shares, most, also)
        return [f"{class_name(label)} {rate}" for label, rate in (t.rsplit(" ", 1) for t in texts)]

    def _card(self, node: int, condition: str, opened: bool) -> Card:
        tree, shares = self.tree, own_rates(self.predictor, node)
        rates = []
        if self.rated is not None:
            rates = [f"{self.labels[self.rated]} {share_text(shares[self.rated])}"]
        elif self.labels:
            rates = self.class_rates(shares, 3, self.sought)
        if word := reweighting(self.predictor):
            probabilities = self.predictor.values[0][node]
            k = int(probabilities.argmax()) if self.rated is None else self.rated
            rates.append(f"{word}: {self.labels[k]} {share_text(probabilities[k])}")
        bar: dict[str, float] = {}
        for colour, share in zip(self.colours, shares.tolist(), strict=False):
            bar[colour] = bar.get(colour, 0) + share
        folded = not opened and not tree.is_leaf[node]
        colour, strength = self._paints[0][node], self._paints[1][node]
        return Card(
            node,
            condition,
            prediction_text(self.predictor, node),
            rates,
            f"{counted(tree.rows[node], 'row')} · {share_text(tree.rows[node] / tree.rows[0])}",
            "" if tree.is_leaf[node] else _missing_note(tree, node),
            tree.n_leaves_below(node) if folded else 0,
            colour,
            tint(colour, 0.06 + 0.36 * strength),
            [(colour, share) for colour, share in bar.items() if share],
        )


def _missing_note(tree: Tree, node: int) -> str:
    split, *surrogates = routing_splits(tree, node)
    if surrogates:
        return "missing: by surrogates"
    return {STAY: "missing: stop here", SPREAD: "missing: shared out"}.get(split["missing"], "")
