"""A tree as indented text."""

import numpy as np

from dtree.predict.classes import has_rare_class, rarest_class
from dtree.predict.predictor import Predictor
from dtree.report.conditions import missing_rule, node_conditions, pooling_notes, quoted
from dtree.report.rates import own_rates, reweighting, weighting_notes
from dtree.tree.leaf_labels import label_text

_CLASSES_SHOWN = 4


def counted(n: int, one: str, many: str = "") -> str:
    return f"{n:,} {one if n == 1 else many or one + 's'}"


def number_text(value: float) -> str:
    """Six significant digits, and no exponent for amounts that people write without one."""
    return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.6g}"


def share_text(share: float) -> str:
    """A percentage that is 0% or 100% only if it is exactly that."""
    if 0 < share < 0.001:
        return f"{100 * share:.2g}%" if share >= 1e-6 else "<0.0001%"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def tree_text(predictor: Predictor, target: str, max_depth: int | None = None) -> str:
    if (max_depth or 0) < 0:
        raise ValueError("max_depth cannot be negative.")
    tree = predictor.trees[0]
    conditions, size = node_conditions(tree), counted(tree.n_leaves, "leaf", "leaves")
    lines = [f"{quoted(target)}: {size}, depth {tree.depth.max()}"]
    indents = {0: ""}
    for node in np.flatnonzero(tree.depth <= (np.inf if max_depth is None else max_depth)).tolist():
        joint, parent = "", int(tree.parent[node])
        if node:
            last = node + tree.size[node] == parent + tree.size[parent]
            joint = indents[parent] + ("└── " if last else "├── ")
            indents[node] = indents[parent] + ("    " if last else "│   ")
        line = f"{joint}[{node}] {conditions[node]} → {outcome_text(predictor, node)}"
        if tree.is_leaf[node]:
            lines.append(line)
        elif tree.depth[node] == max_depth:
            lines.append(f"{line} … {tree.size[node] - 1:,} more nodes")
        else:
            lines += [line, *(f"{indents[node]}│ {note}" for note in missing_rule(tree, node))]
    if predictor.threshold is not None and predictor.classes is not None:
        positive, least = predictor.threshold
        label = quoted(predictor.classes[positive])
        lines.append(f"{label} is predicted where its probability is at least {least}.")
    return "\n".join(lines + weighting_notes(predictor) + pooling_notes(tree))


def prediction_text(predictor: Predictor, node: int) -> str:
    prediction = np.asarray(predictor.node_predictions[node]).item()
    return number_text(prediction) if predictor.classes is None else quoted(prediction)


def class_share_texts(
    predictor: Predictor, shares: np.ndarray, most: int = _CLASSES_SHOWN, also: int | None = None
) -> list[str]:
    """The shares of the commonest classes and of one more, in the classes' order."""
    assert predictor.classes is not None
    labels = predictor.classes.tolist()
    shown = np.sort(np.argsort(-shares, kind="stable")[:most])
    shown = shown if also is None else np.union1d(shown, [also])
    return [f"{quoted(labels[k])} {share_text(shares[k])}" for k in shown if shares[k]]


def outcome_text(predictor: Predictor, node: int, rows: int | None = None) -> str:
    details = counted(int(predictor.trees[0].rows[node]) if rows is None else rows, "row")
    if predictor.classes is not None:
        overall = own_rates(predictor, 0)
        rare = rarest_class(overall) if has_rare_class(overall) else None

        def listed(shares: np.ndarray) -> str:
            return ", ".join(class_share_texts(predictor, shares, also=rare))

        details += f"; {listed(own_rates(predictor, node))}"
        if word := reweighting(predictor):
            details += f"; {word}: {listed(predictor.values[0][node])}"
    if label := label_text(predictor.leaf_labels, node):
        details += f"; {label}"
    return f"{prediction_text(predictor, node)} ({details})"
