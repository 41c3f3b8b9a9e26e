"""A tree in Graphviz's DOT language."""

import textwrap

from dtree.report.conditions import missing_rule, quoted
from dtree.report.pictures.cards import Deck
from dtree.report.pictures.drawing import LINE

_FONT = 'fontname="Helvetica", fontsize=11'


def _label(lines: list[str]) -> str:
    """Graphviz gives a meaning to backslashes and to HTML entities, even within quotes."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    pieces = [piece for line in lines for piece in textwrap.wrap(line, 60, break_on_hyphens=False)]
    # It also limits the length of one string, but joins strings with a plus between them.
    return '"' + '\\n" + "'.join(piece.translate(escapes) for piece in pieces) + '"'


def tree_dot(deck: Deck, nodes: list[int]) -> str:
    """Unlike a picture, it lists every level and surrogate."""
    tree, title = deck.tree, quoted(deck.target) + ", by weight" * deck.by_weight
    lines = [
        "digraph tree {",
        f"  graph [label={_label([title])}, labelloc=t, ordering=out, {_FONT}];",
        f'  node [shape=box, style="filled,rounded", {_FONT}];',
        f'  edge [color="{LINE}", {_FONT}];',
    ]
    for card in deck.cards(nodes, most_levels=None):
        node, words = card.node, card.details
        if card.note and not card.hidden_leaves:
            words = [*words[:-1], *missing_rule(tree, node)]
        label = _label([f"[{node}] {card.prediction}", *words])
        lines.append(f'  {node} [label={label}, color="{card.colour}", fillcolor="{card.fill}"];')
        if node != nodes[0]:
            lines.append(f"  {tree.parent[node]} -> {node} [label={_label([card.condition])}];")
    return "\n".join([*lines, "}"])
