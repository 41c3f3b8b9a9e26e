"""A tree as indented text."""

import numpy as np

from dtree.predict.predictor import Predictor
from dtree.report.conditions import node_conditions, quoted, value_conditions
from dtree.tree.tree import SPREAD, STAY, SURROGATE, Tree

_CLASSES_SHOWN = 4


def tree_text(predictor: Predictor, target: str, max_depth: int | None = None) -> str:
    tree = predictor.trees[0]
    conditions, n_leaves = node_conditions(tree), int(tree.is_leaf.sum())
    size = f"{n_leaves:,} {'leaves' if n_leaves > 1 else 'leaf'}"
    lines = [f"{quoted(target)}: {size}, depth {tree.depth.max()}"]
    indents = {0: ""}
    for node in np.flatnonzero(tree.depth <= (np.inf if max_depth is None else max_depth)).tolist():
        joint, parent = "", int(tree.parent[node])
        if node:
            last = node + tree.size[node] == parent + tree.size[parent]
            joint = indents[parent] + ("└── " if last else "├── ")
            indents[node] = indents[parent] + ("    " if last else "│   ")
        line = f"{joint}[{node}] {conditions[node]} → {_outcome(predictor, node)}"
        if tree.is_leaf[node]:
            lines.append(line)
        elif tree.depth[node] == max_depth:
            lines.append(f"{line} … {tree.size[node] - 1:,} more nodes")
        else:
            lines += [line, *(f"{indents[node]}│ {note}" for note in _missing_rule(tree, node))]
    lines += [
        f"{quoted(feature.name)}: levels too rare to learn from ({feature.pooled_rows:,} rows) "
        "are pooled, and routed as missing."
        for feature in tree.features
        if feature.pooled_rows
    ]
    return "\n".join(lines)


def _outcome(predictor: Predictor, node: int) -> str:
    rows = int(predictor.trees[0].rows[node])
    size, prediction = f"{rows:,} row{'s' * (rows != 1)}", predictor.node_predictions[node]
    if predictor.classes is None:
        return f"{prediction:.6g} ({size})"
    shares, labels = predictor.values[0][node], predictor.classes.tolist()
    shown = np.sort(np.argsort(-shares, kind="stable")[:_CLASSES_SHOWN])
    listed = ", ".join(f"{quoted(labels[k])} {shares[k]:.1%}" for k in shown if shares[k])
    return f"{quoted(np.asarray(prediction).item())} ({size}; {listed})"


def _missing_rule(tree: Tree, node: int) -> list[str]:
    """Where rows with no value go, if the branches' conditions do not say."""
    split, children = tree.splits[tree.split_start[node]], tree.children(node)
    fallback = {STAY: "stop here", SPREAD: "follow every branch, by its weight"}.get(
        split["missing"], f"go to [{children[max(split['missing'], 0)]}]"
    )
    steps = [
        "; ".join(
            f"{condition} → [{child}]"
            for condition, child in zip(value_conditions(tree, surrogate), children, strict=True)
            if condition
        )
        for surrogate in tree.splits_of(node, SURROGATE)
    ]
    if not steps and split["missing"] >= 0:
        return []
    first, *rest = [*steps, fallback]
    name = quoted(tree.features[split["feature"]].name)
    return [f"if {name} is missing: {first}", *(f"  else: {step}" for step in rest)]
