"""A tree laid out from the top down, as boxes, lines and words that SVG or matplotlib can draw."""

import re
import textwrap
import unicodedata
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dtree.report.conditions import quoted
from dtree.report.pictures.cards import Card, Deck
from dtree.report.text import counted

INK, FAINT, LINE = "#1c2430", "#566070", "#9aa3b0"
_SMALL, _LARGE, _LEADING = 11, 13, 14
_GAP, _MARGIN, _STEM, _BAR, _STACK = 12, 16, 11, 5, 6
_WRAP, _LONGEST = 26, 30
_LEVELS_DRAWN = 24  # More are counted, and listed in the node's tooltip.


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    fill: str
    stroke: str = "none"
    radius: float = 0


class Words(NamedTuple):
    x: float
    y: float  # The baseline.
    text: str
    size: float = _SMALL
    colour: str = INK
    bold: bool = False
    anchor: str = "middle"


@dataclass
class Group:
    node: int | None = None
    boxes: list[Box] = field(default_factory=list)
    words: list[Words] = field(default_factory=list)
    lines: list[list[tuple[float, float]]] = field(default_factory=list)
    title: str = ""


class Drawing(NamedTuple):
    width: float
    height: float
    title: str
    groups: list[Group]


def text_width(text: str, size: float = _SMALL) -> float:
    """A generous guess, since the font is the reader's."""

    def ems(character: str) -> float:
        if character in "mwMW%@…" or unicodedata.east_asian_width(character) in "WF":
            return 0.95
        return 0.33 if character in " .,:;'ijltfr{}" else 0.72 if character.isupper() else 0.59

    return size * sum(map(ems, text))


def shortened(text: str, longest: int = _LONGEST) -> str:
    """Without its middle, since a rate comes at the end."""
    return text if len(text) <= longest else f"{text[: longest - 11]}…{text[-10:]}"


def wrapped(condition: str) -> list[str]:
    """A whole condition in lines, broken before "or missing" or a comparison where that helps."""
    if len(condition) <= _WRAP - 6:
        return [condition]
    head, found, tail = condition.rpartition(" or missing")
    head, last = (head, [(found + tail).strip()]) if tail in ("", " or other") else (condition, [])
    # Keep a sign with its threshold, and each level or phrase in one piece.
    head = re.sub(r"is (not )?missing$", lambda phrase: phrase[0].replace(" ", "\0"), head)
    head = re.sub(r"(?<= )([<>]?=?|in) ", lambda sign: f"{sign[1]}\0", head)
    head = re.sub(r"\{.*", lambda levels: re.sub("(?<!,) ", "\0", levels[0]), head)
    # A number broken in two would read as two.
    lines = textwrap.wrap(head, _WRAP, break_long_words=False, break_on_hyphens=False)
    lines = [
        part for line in lines for part in textwrap.wrap(line, 2 * _WRAP, break_on_hyphens=False)
    ]
    return [line.replace("\0", " ") for line in lines + last]


def node_centres(children: dict[int, list[int]], widths: dict[int, float]) -> dict[int, float]:
    """Put siblings' subtrees as close as their outlines allow, and a parent midway above them."""
    outlines: dict[int, np.ndarray] = {}  # For each depth, the left and right edges.
    shifts = dict.fromkeys(widths, 0.0)
    for node in reversed(widths):
        joined = np.empty((0, 2))
        for child in children[node]:
            own = outlines.pop(child)
            both = min(len(own), len(joined))
            shifts[child] = (joined[:both, 1] - own[:both, 0]).max() + _GAP if both else 0
            own = own + shifts[child]
            own[:both, 0] = joined[:both, 0]
            joined = np.concatenate([own, joined[len(own) :]])
        middle = shifts[children[node][-1]] / 2 if children[node] else 0
        for child in children[node]:
            shifts[child] -= middle
        outlines[node] = np.concatenate([[[-widths[node] / 2, widths[node] / 2]], joined - middle])
    ((root, outline),) = outlines.items()
    centres = {root: _MARGIN - outline[:, 0].min()}
    for node in widths:
        centres.update({child: centres[node] + shifts[child] for child in children[node]})
    return centres


def _card_size(card: Card) -> tuple[float, float]:
    heading = 1.1 * text_width(shortened(card.prediction), _LARGE)
    number = text_width(str(card.node), 9)
    widest = max(heading + 2 * number, *(text_width(shortened(line)) for line in card.details))
    return widest + 14, 24 + _LEADING * len(card.details) + (_BAR + 2) * bool(card.bar)


def _draw_card(card: Card, centre: float, top: float) -> Group:
    width, height = _card_size(card)
    left = centre - width / 2
    group = Group(card.node, title=f"[{card.node}] {card.condition} → {card.prediction}")
    for behind in (_STACK, _STACK / 2) if card.hidden_leaves else ():
        under = Box(
            left + behind, top + behind, width - 2 * behind, height, "#ffffff", card.colour, 5
        )
        group.boxes.append(under)
    group.boxes.append(Box(left, top, width, height, card.fill, card.colour, 5))
    start = left + 6
    for colour, share in card.bar:
        group.boxes.append(Box(start, top + height - 9, (width - 12) * share, _BAR - 1, colour))
        start += (width - 12) * share
    group.words = [
        Words(left + 4, top + 11, str(card.node), 9, FAINT, anchor="start"),
        Words(centre, top + 17, shortened(card.prediction), _LARGE, bold=True),
        *(
            Words(centre, top + 17 + _LEADING * row, shortened(line))
            for row, line in enumerate(card.details, 1)
        ),
    ]
    return group


def _heading(deck: Deck, cards: list[Card]) -> tuple[Group, float]:
    """The title and the legend, and their right edge."""
    tree, root = deck.tree, cards[0].node
    size = counted(tree.n_leaves_below(root), "leaf", "leaves")
    title = f"{shortened(quoted(deck.target), 60)}: {size}" + f" below node {root}" * bool(root)
    if len(cards) < tree.size[root]:
        title += f"; the top {len(cards):,} of {tree.size[root]:,} nodes"
    title += "; by weight" * deck.by_weight
    group, x = Group(title=title), float(_MARGIN)
    group.words.append(Words(x, _MARGIN + 10, title, _LARGE, bold=True, anchor="start"))
    for colour, label in deck.legend:
        group.boxes.append(Box(x, _MARGIN + 19, 10, 10, colour, radius=2))
        group.words.append(Words(x + 14, _MARGIN + 28, shortened(label), anchor="start"))
        x += 26 + text_width(shortened(label))
    return group, max(x, _MARGIN + 1.1 * text_width(title, _LARGE))


def draw_tree(deck: Deck, nodes: list[int]) -> Drawing:
    tree, cards, root = deck.tree, deck.cards(nodes, most_levels=None), nodes[0]
    brief = deck.cards(nodes, _LEVELS_DRAWN)
    labels = {card.node: wrapped(card.condition) if card.node else [] for card in brief}
    sizes = {card.node: _card_size(card) for card in cards}
    widths = {node: max([sizes[node][0], *map(text_width, labels[node])]) for node in nodes}
    children: dict[int, list[int]] = {node: [] for node in nodes}
    for node in nodes[1:]:
        children[int(tree.parent[node])].append(node)
    centres = node_centres(children, widths)

    # Each depth is a band: stems down from a rail, then conditions, then cards.
    depths = tree.depth - tree.depth[root]
    label_heights, card_heights = np.zeros((2, depths[nodes].max() + 1))
    np.maximum.at(label_heights, depths[nodes], [_LEADING * len(labels[n]) + 3 for n in nodes])
    stacked = [sizes[card.node][1] + _STACK * bool(card.hidden_leaves) for card in cards]
    np.maximum.at(card_heights, depths[nodes], stacked)
    rails = np.cumsum([_MARGIN + 26, *(label_heights + card_heights + 2 * _STEM)])
    tops = rails[:-1] + _STEM + label_heights

    heading, right = _heading(deck, cards)
    groups = [heading]
    for card in cards:
        node, x, top = card.node, centres[card.node], tops[depths[card.node]]
        group, label_top = _draw_card(card, x, top), top - 3 - _LEADING * len(labels[node])
        for row, line in enumerate(labels[node]):
            colour = FAINT if line.startswith("or missing") else INK
            group.words.append(Words(x, label_top + 11 + _LEADING * row, line, colour=colour))
        if node != root:
            parent, rail = int(tree.parent[node]), rails[depths[node]]
            source = centres[parent], tops[depths[parent]] + sizes[parent][1]
            heading.lines.append([source, (source[0], rail), (x, rail), (x, label_top - 1)])
        groups.append(group)
        right = max(right, x + widths[node] / 2)
    return Drawing(right + _MARGIN, rails[-1] + _MARGIN - _STEM, heading.title, groups)
