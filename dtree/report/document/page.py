"""A model's report, as one HTML file that needs no network and reads without JavaScript."""

import dtree
from dtree.report.conditions import pooling_notes, quoted
from dtree.report.document.effects import effect_figures
from dtree.report.document.findings import HELD_OUT, Findings
from dtree.report.document.opening import opening
from dtree.report.document.outline import outline
from dtree.report.document.plots import complexity_chart, ranking_charts, subtree_chart
from dtree.report.document.tables import (
    class_table,
    confusion_table,
    figure_text,
    frame_table,
    importance_bars,
    leaf_table,
    metric_table,
    words,
)
from dtree.report.pictures.cards import Deck
from dtree.report.rates import weighting_notes
from dtree.report.rendering import render
from dtree.report.text import counted


def report_html(findings: Findings, title: str | None, max_leaves: int | None) -> str:
    predictor, holdouts, samples = findings.predictor, findings.holdouts, findings.samples
    deck = None if predictor.is_ensemble else Deck(predictor, findings.target, findings.positive)
    main_name, main = findings.main
    size_charts = []
    if findings.cp_table is not None and findings.subtrees is not None:
        size_charts = [
            complexity_chart(findings.cp_table, predictor.trees[0]),
            subtree_chart(findings.subtrees, main_name if holdouts else None),
        ]
    classified = main is not None and predictor.classes is not None
    return render(
        "report.html",
        title=title
        or f"{'Model' if deck is None else 'Decision tree'} for {quoted(findings.target)}",
        version=dtree.__version__,
        model=findings.model,
        facts=_facts(findings),
        opening=opening(findings),
        edits=findings.edits,
        notes=(weighting_notes(predictor) if deck else []) + pooling_notes(predictor.trees[0]),
        deck=deck,
        outline=deck and outline(deck, max_leaves, findings.labels, list(holdouts.values())),
        size_charts=list(filter(None, size_charts)),
        importance=importance_bars(findings.importance),
        effects=effect_figures(predictor, findings.importance, findings.target, findings.positive),
        holdouts=list(holdouts),
        main_name=main_name,
        by_class=classified and len(main.by_class) > 2 and class_table(main.by_class),
        main=main,
        metrics=main and metric_table(samples, main),
        confusion=classified and confusion_table(main.confusion),
        ranking_charts=list(filter(None, ranking_charts(samples))) if classified else [],
        deciles=hasattr(main, "deciles") and frame_table(main.deciles),
        leaves=holdouts and main.leaves is not None and leaf_table(main, main_name),
    )


def _facts(findings: Findings) -> list[tuple[str, str]]:
    predictor, (name, given) = findings.predictor, findings.main
    trees, n_leaves = predictor.trees, predictor.n_leaves
    size = (len(trees), "trees") if predictor.is_ensemble else (trees[0].rows[0], "training rows")
    facts = [
        (f"{size[0]:,}", size[1]),
        (f"{n_leaves:,}", "leaf" if n_leaves == 1 else "leaves"),
        (str(max(tree.depth.max() for tree in trees)), "levels deep"),
        (f"{len(predictor.used):,} of {len(predictor.features):,}", "features used"),
    ]
    if findings.holdouts:
        own = given.MEASURES[:2] if hasattr(given, "deciles") else ("rmse", "r2")
        names = {key: words(key) for key in own}
        if predictor.classes is not None:
            of_class = f" of {quoted(given.pos_label)}" * (len(predictor.classes) > 2)
            names = {"accuracy": "accuracy", "auc": f"AUC{of_class}"}
        on = f"on {counted(given.rows, 'held-out row')}"
        on += f" ({name})" * (name != HELD_OUT)
        on += f", weighted by {quoted(given.weight_name)}" if given.weight_name else ""
        on += f", per unit of {quoted(unit)}" if (unit := predictor.objective.exposure) else ""
        on += ", reweighted to the priors" if getattr(given, "priors", None) else ""
        facts += [(figure_text(getattr(given, key)), f"{word} {on}") for key, word in names.items()]
    return facts
