"""The report's account of a single tree: a row for each node, and a map of where the rows go."""

from typing import Any, NamedTuple

import numpy as np

from dtree.report.conditions import branch_levels, branch_texts, missing_rule, name_text
from dtree.report.pictures.cards import Card, Deck, class_name, tint, visible_nodes
from dtree.report.pictures.drawing import Box, Drawing, Group, Words, draw_tree, text_width
from dtree.report.rates import own_rates
from dtree.report.rules import tree_rules
from dtree.report.text import counted, number_text, prediction_text, share_text
from dtree.tree.branches import has_levels, routing_splits
from dtree.tree.leaf_labels import LeafLabels
from dtree.tree.tree import COMPETITOR, PRIMARY, SURROGATE, Tree

_PICTURED_LEAVES, _OPEN_LEAVES = 10, 24
_MOST_SEQUELS = 24
_LEVELS_LISTED, _CLASSES_LISTED = 12, 25
_MAP_WIDTH, _MAP_HEIGHT = 1100, 260


class SplitRow(NamedTuple):
    branches: list[str]
    gain: float
    worth: float
    rows: int


class HeldOut(NamedTuple):
    """A holdout's rows in one node."""

    subject: str  # What the figure is the rate of, or "mean".
    figure: str
    size: str


class NodeRow(NamedTuple):
    card: Card
    parent: int
    depth: int
    has_children: bool
    is_open: bool
    full_condition: str  # If the card's leaves some levels out.
    rule: tuple[str, ...]
    splits: list[SplitRow]  # The primary, then its competitors.
    surrogates: list[SplitRow]
    missing: list[str]
    label: dict[str, str]  # A leaf's name and action.
    terms: list[str]  # What a search finds it by.
    all_rates: list[str]  # If the card's leave some classes out.
    held_out: list[HeldOut]


class Outline(NamedTuple):
    picture: Drawing
    sequels: list[Drawing]  # For paper: the subtrees that the picture leaves folded.
    rows: list[NodeRow]
    n_nodes: int
    leaf_map: Drawing


def _split_rows(tree: Tree, node: int, role: int) -> list[SplitRow]:
    return [
        SplitRow(
            branch_texts(tree, split, _LEVELS_LISTED, node),
            float(split["gain"]),
            float(split["worth"]),
            int(split["rows"]),
        )
        for split in tree.splits_of(node, role)
    ]


def _terms(tree: Tree, node: int, condition: str) -> list[str]:
    """The feature of a node's condition, and its levels or thresholds, as the data spells them."""
    if not node:
        return []
    parent = int(tree.parent[node])
    split = routing_splits(tree, parent)[0]
    feature = tree.features[split["feature"]]
    if has_levels(feature):
        values = list(map(str, branch_levels(tree, split, parent)[tree.branch[node]]))
    else:
        bounds = branch_texts(tree, split)[tree.branch[node]].split(name_text(feature), 1)
        values = [bound.strip("<>= ") for bound in bounds if "missing" not in bound]
    is_missing = split["missing"] == tree.branch[node] and "missing" in condition
    return [feature.name, *filter(None, values), *["missing"] * bool(is_missing)]


def _held_out(deck: Deck, assessment: Any, nodes: list[int]) -> list[HeldOut]:
    """An inner node has the rows that end at it or below it."""
    tree, leaves = deck.tree, assessment.leaves
    # Of many classes, none of them rare, the one that matters in a leaf is its own.
    by_own_class = len(deck.labels) > 2 and deck.sought is None
    level = 1 - leaves["error"] if by_own_class else leaves["rate" if deck.labels else "mean"]
    level = level.fillna(0)

    def subject(node: int) -> str:
        if not by_own_class:
            return class_name(deck.labels[deck.positive or 0]) if deck.labels else "mean"
        own = prediction_text(deck.predictor, node)
        return class_name(own) if tree.is_leaf[node] else "predicted rightly"

    sums = np.zeros((3, tree.n_nodes))
    sums[:, leaves["node"]] = leaves["rows"], leaves["weight"], leaves["weight"] * level
    rows, weights, totals = (tree.over_subtrees(np.add, own)[nodes] for own in sums)
    text = share_text if deck.labels else number_text
    return [
        HeldOut(subject(node), text(total / weight) if weight else "-", counted(int(n), "row"))
        for node, n, weight, total in zip(nodes, rows, weights, totals, strict=True)
    ]


def _pictures(deck: Deck, listed: list[int], max_leaves: int | None) -> list[Drawing]:
    """The top of the tree and then, unless they are too many, the subtrees that complete it."""
    tree, roots = deck.tree, [0]
    parts: list[list[int]] = []
    most = min(max_leaves or tree.n_nodes, _PICTURED_LEAVES)
    while roots and len(parts) <= _MOST_SEQUELS:
        parts.append(nodes := visible_nodes(tree, roots.pop(), None, most))
        roots += [n for n in nodes[::-1] if not tree.is_leaf[n] and n + 1 not in nodes]
    is_whole = not roots and len(listed) == tree.n_nodes
    return [draw_tree(deck, nodes) for nodes in (parts if is_whole else parts[:1])]


def outline(deck: Deck, max_leaves: int | None, labels: LeafLabels, holdouts: list[Any]) -> Outline:
    tree = deck.tree
    nodes = visible_nodes(tree, 0, None, max_leaves)
    cards, opened = deck.cards(nodes), set(visible_nodes(tree, 0, None, _OPEN_LEAVES))
    rules = {rule.node: rule.conditions for rule in tree_rules(deck.predictor, nodes)}
    rows, held_out = [], [_held_out(deck, assessment, nodes) for assessment in holdouts]
    for card, full, *held in zip(cards, deck.cards(nodes, None), *held_out, strict=True):
        node, inner = card.node, not tree.is_leaf[card.node]
        label, rates = labels.get(node, {}), []
        if len(deck.labels) > 3:
            rates = deck.class_rates(own_rates(deck.predictor, node), _CLASSES_LISTED)
        rows.append(
            NodeRow(
                card,
                int(tree.parent[node]),
                int(tree.depth[node]),
                inner and not card.hidden_leaves,
                node + 1 in opened,
                full.condition * (full.condition != card.condition),
                () if inner else rules.get(node, ()),
                _split_rows(tree, node, PRIMARY) + _split_rows(tree, node, COMPETITOR),
                _split_rows(tree, node, SURROGATE),
                missing_rule(tree, node) if inner else [],
                label,
                [*_terms(tree, node, full.condition), *filter(None, label.values())],
                rates * (not set(rates) <= set(card.rates)),
                held,
            )
        )
    picture, *sequels = _pictures(deck, nodes, max_leaves)
    return Outline(picture, sequels, rows, tree.n_nodes, _leaf_map(deck, rows))


def _leaf_map(deck: Deck, rows: list[NodeRow]) -> Drawing:
    """A node is as wide as its share of the weight, and its children cover all but its top."""
    tree, groups, free = deck.tree, [], {-1: 0.0}
    widths = tree.weight * _MAP_WIDTH / tree.weight[0]
    n_levels = max(row.depth for row in rows if widths[row.card.node] >= 1) + 1
    step = min(34, _MAP_HEIGHT / n_levels)
    height = step * n_levels + 34
    # Against the highest that can be seen, or a rare class would leave the whole map pale.
    rates = deck.predictor.values[0][:, deck.rated or 0]
    rates = np.minimum(rates / (rates[widths >= 1].max() or 1), 1)
    for row in rows:
        card, width = row.card, widths[row.card.node]
        left = free[card.node] = free[row.parent]
        free[row.parent] += width
        if width < 1:
            continue
        top, fill = row.depth * step, card.fill
        if deck.rated is not None:
            fill = tint(deck.colours[deck.rated], 0.07 + 0.78 * rates[card.node] ** 0.7)
        title = f"[{card.node}] {card.condition} → {', '.join([card.prediction, *card.details])}"
        group = Group(
            card.node, [Box(left, top, width, height - top, fill, "#ffffff")], title=title
        )
        rate = card.rates[0].rpartition(" ")[2] if deck.rated is not None else card.prediction
        fitting = [
            text for text in (card.condition, f"[{card.node}]") if text_width(text) < width - 6
        ]
        if fitting and step >= 14:
            group.words.append(Words(left + width / 2, top + step / 2 + 4, fitting[0]))
        if not row.has_children and text_width(rate) * 1.1 < width - 4:
            group.words.append(Words(left + width / 2, height - 10, rate, bold=True))
        groups.append(group)
    return Drawing(_MAP_WIDTH, height, "Leaf map", groups)
