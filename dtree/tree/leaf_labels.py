"""What people call a tree's leaves: an id that pruning keeps, and a name and an action."""

from typing import Any

import numpy as np

from dtree.tree.checking import require
from dtree.tree.tree import Tree

LeafLabels = dict[int, dict[str, str]]  # By node, each of FIELDS; "" where there is none.
FIELDS = ("name", "action")


def ending_nodes(tree: Tree) -> np.ndarray:
    """The leaves, and the inner nodes that keep the rows which their splits cannot route."""
    return np.flatnonzero(tree.is_leaf | tree.can_stop)


def path_ids(tree: Tree) -> list[str]:
    """Each node's branches from the root, counted from 1: "S2.1". No change elsewhere moves it."""
    ids = ["S"]
    for parent, branch in zip(tree.parent[1:].tolist(), tree.branch[1:].tolist(), strict=True):
        ids.append(f"{ids[parent]}{'.' * bool(parent)}{branch + 1}")
    return ids


def places_in(tree: Tree, subtree: Tree) -> list[int]:
    """For each node of a pruned tree, the number that it had."""
    places = {own: node for node, own in enumerate(path_ids(tree))}
    return [places[own] for own in path_ids(subtree)]


def with_label(tree: Tree, labels: LeafLabels, node: Any, **texts: str | None) -> LeafLabels:
    """The labels with some of a leaf's texts replaced. None keeps a text, and "" removes it."""
    given = node
    if isinstance(node, str) and node in (ids := path_ids(tree)):
        node = ids.index(node)
    whole = isinstance(node, int | np.integer) and not isinstance(node, bool)
    if not whole or node not in ending_nodes(tree):
        raise ValueError(
            f"{given!r} is not a leaf of this tree. Give a node or a segment from `segments`."
        )
    label = dict.fromkeys(FIELDS, "") | labels.get(int(node), {})
    for field, text in texts.items():
        if not isinstance(text, str | None):
            raise TypeError(f"A leaf's {field} must be text, not {text!r}.")
        label[field] = label[field] if text is None else str(text)
    changed = labels | {int(node): label}
    return {node: changed[node] for node in sorted(changed) if any(changed[node].values())}


def labels_after_pruning(tree: Tree, labels: LeafLabels, subtree: Tree) -> LeafLabels:
    """The labels of the nodes where the same rows still end, by their new numbers."""
    if not labels:
        return {}
    return {
        node: labels[old]
        for node, old in enumerate(places_in(tree, subtree))
        if old in labels and subtree.is_leaf[node] == tree.is_leaf[old]
    }


def label_column(tree: Tree, labels: LeafLabels, field: str) -> np.ndarray:
    """Each node's name or action; None where it has none."""
    texts = np.full(tree.n_nodes, None, object)
    for node, label in labels.items():
        texts[node] = label.get(field) or None
    return texts


def segment_records(tree: Tree, labels: LeafLabels) -> np.ndarray:
    """For each node, the columns that predictions are written with."""
    records = np.empty(
        tree.n_nodes, [(f"segment{end}", object) for end in ("", "_name", "_action")]
    )
    records["segment"] = path_ids(tree)
    for field in FIELDS:
        records[f"segment_{field}"] = label_column(tree, labels, field)
    return records


def label_text(labels: LeafLabels, node: int) -> str:
    """A leaf's name and action, for a line of text."""
    return ", ".join(f"{k} {text!r}" for k, text in labels.get(node, {}).items() if text)


def check_labels(tree: Tree, labels: LeafLabels) -> None:
    for node, label in labels.items():
        require(type(node) is int and 0 <= node < tree.n_nodes, "leaf labels")
        require([k in FIELDS and isinstance(text, str) for k, text in label.items()], "leaf labels")
