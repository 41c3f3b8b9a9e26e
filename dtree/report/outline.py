"""The report's account of a single tree: a row for each node, and a map of where the rows go."""

from typing import NamedTuple

import numpy as np

from dtree.report.cards import Card, Deck, tint, visible_nodes
from dtree.report.conditions import branch_texts, missing_rule
from dtree.report.drawing import Box, Drawing, Group, Words, draw_tree, text_width
from dtree.report.rules import tree_rules
from dtree.tree.tree import COMPETITOR, PRIMARY, SURROGATE, Tree

_PICTURED_LEAVES, _OPEN_LEAVES = 10, 24
_LEVELS_LISTED = 12
_MAP_WIDTH, _MAP_HEIGHT = 1100, 260


class SplitRow(NamedTuple):
    branches: list[str]
    gain: float
    worth: float
    rows: int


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


class Outline(NamedTuple):
    picture: Drawing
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


def outline(deck: Deck, max_leaves: int | None) -> Outline:
    tree = deck.tree
    nodes = visible_nodes(tree, 0, None, max_leaves)
    cards, opened = deck.cards(nodes), set(visible_nodes(tree, 0, None, _OPEN_LEAVES))
    rules = {rule.node: rule.conditions for rule in tree_rules(deck.predictor, nodes)}
    rows = []
    for card, full in zip(cards, deck.cards(nodes, most_levels=None), strict=True):
        node, inner = card.node, not tree.is_leaf[card.node]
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
            )
        )
    picture = draw_tree(
        deck, visible_nodes(tree, 0, None, min(max_leaves or tree.n_nodes, _PICTURED_LEAVES))
    )
    return Outline(picture, rows, tree.n_nodes, _leaf_map(deck, rows))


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
