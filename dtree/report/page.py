"""A model's report, as one HTML file that needs no network and reads without JavaScript."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

import dtree
from dtree.evaluation.measures import assess_training
from dtree.predict.predictor import Predictor
from dtree.report.cards import Deck
from dtree.report.conditions import pooling_notes, quoted
from dtree.report.effects import effect_figures
from dtree.report.outline import outline
from dtree.report.plots import HELD_OUT, TRAINING, complexity_chart, ranking_charts, subtree_chart
from dtree.report.rates import weighting_notes
from dtree.report.rendering import render
from dtree.report.tables import (
    class_table,
    confusion_table,
    figure_text,
    frame_table,
    importance_bars,
    leaf_table,
    metric_table,
    words,
)
from dtree.report.text import counted
from dtree.tree.leaf_labels import LeafLabels


@dataclass
class Findings:
    """All that a report shows. The tables are those of the methods of the same names."""

    predictor: Predictor
    model: str
    target: str
    parameters: dict[str, Any]
    importance: pd.DataFrame
    assessment: Any = None  # On the rows given.
    positive: int | None = None  # The class whose rates a single tree shows.
    cp_table: pd.DataFrame | None = None
    subtrees: pd.DataFrame | None = None
    labels: LeafLabels = field(default_factory=dict)


def report_html(findings: Findings, title: str | None, max_leaves: int | None) -> str:
    predictor, given, training = findings.predictor, findings.assessment, None
    deck = None if predictor.is_ensemble else Deck(predictor, findings.target, findings.positive)
    if predictor.classes is not None and predictor.ends_in_one_node:
        assert findings.positive is not None
        training = assess_training(predictor, findings.target, findings.positive)
    samples = {name: own for name, own in ((TRAINING, training), (HELD_OUT, given)) if own}
    size_charts = []
    if findings.cp_table is not None and findings.subtrees is not None:
        size_charts = [
            complexity_chart(findings.cp_table, predictor.trees[0]),
            subtree_chart(findings.subtrees, given and HELD_OUT),
        ]
    main: Any = given or training
    classified = main is not None and predictor.classes is not None
    return render(
        "report.html",
        title=title
        or f"{'Model' if deck is None else 'Decision tree'} for {quoted(findings.target)}",
        version=dtree.__version__,
        model=findings.model,
        parameters=", ".join(
            f"{name}={value!r:.200}" for name, value in findings.parameters.items()
        ),
        facts=_facts(predictor, given),
        notes=(weighting_notes(predictor) if deck else []) + pooling_notes(predictor.trees[0]),
        deck=deck,
        outline=deck and outline(deck, max_leaves, findings.labels, [given] if given else []),
        size_charts=list(filter(None, size_charts)),
        importance=importance_bars(findings.importance),
        effects=effect_figures(predictor, findings.importance, findings.target, findings.positive),
        given=given,
        holdouts=[HELD_OUT] if given else [],
        by_class=classified and len(main.by_class) > 2 and class_table(main.by_class),
        main=main,
        metrics=main and metric_table(samples),
        confusion=classified and confusion_table(main.confusion),
        ranking_charts=list(filter(None, ranking_charts(samples))) if classified else [],
        deciles=hasattr(given, "deciles") and frame_table(given.deciles),
        leaves=given and given.leaves is not None and leaf_table(given, HELD_OUT),
    )


def _facts(predictor: Predictor, given: Any) -> list[tuple[str, str]]:
    trees, n_leaves = predictor.trees, predictor.n_leaves
    n_split = np.count_nonzero(sum(tree.sum_by_feature() for tree in trees))
    size = (len(trees), "trees") if predictor.is_ensemble else (trees[0].rows[0], "training rows")
    facts = [
        (f"{size[0]:,}", size[1]),
        (f"{n_leaves:,}", "leaf" if n_leaves == 1 else "leaves"),
        (str(max(tree.depth.max() for tree in trees)), "levels deep"),
        (f"{n_split:,} of {len(predictor.features):,}", "features split on"),
    ]
    if given is not None:
        own = given.MEASURES[:2] if hasattr(given, "deciles") else ("rmse", "r2")
        names = {name: words(name) for name in own}
        if predictor.classes is not None:
            of_class = f" of {quoted(given.pos_label)}" * (len(predictor.classes) > 2)
            names = {"accuracy": "accuracy", "auc": f"AUC{of_class}"}
        on = f"on {counted(given.rows, 'held-out row')}"
        on += f", weighted by {quoted(given.weight_name)}" if given.weight_name else ""
        on += f", per unit of {quoted(name)}" if (name := predictor.objective.exposure) else ""
        on += ", reweighted to the priors" if getattr(given, "priors", None) else ""
        facts += [(figure_text(getattr(given, key)), f"{name} {on}") for key, name in names.items()]
    return facts
