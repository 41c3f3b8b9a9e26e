"""A model's report, as one HTML file that needs no network and reads without JavaScript."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import dtree
from dtree.evaluation.measures import assess_classes, class_index
from dtree.evaluation.tally import ClassTally
from dtree.predict.predictor import Predictor
from dtree.report.cards import PALETTE, Deck, tint
from dtree.report.charts import Chart, Series, line_chart
from dtree.report.conditions import pooling_notes, quoted
from dtree.report.drawing import FAINT
from dtree.report.outline import outline
from dtree.report.rendering import render
from dtree.report.text import counted
from dtree.tree.branches import spreads
from dtree.tree.tree import STAY

_TRAINING, _GIVEN, _HELD_OUT = PALETTE[:3]
_FEATURES_SHOWN, _CLASSES_SHOWN, _LEAVES_SHOWN = 30, 25, 200
_WORDS = {
    "auc": "AUC",
    "ks": "Kolmogorov-Smirnov",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "f1": "F1",
}


@dataclass
class Findings:
    """All that a report shows. The tables are those of the methods of the same names."""

    predictor: Predictor
    model: str
    target: str
    parameters: dict[str, Any]
    importance: pd.DataFrame
    assessment: Any = None  # On the rows given.
    cp_table: pd.DataFrame | None = None
    subtrees: pd.DataFrame | None = None


class Table(NamedTuple):
    head: list[str]
    rows: list[list[str]]
    fills: list[list[str]] | None = None


def report_html(
    findings: Findings, title: str | None, pos_label: Any, max_leaves: int | None
) -> str:
    predictor, given = findings.predictor, findings.assessment
    positive, deck, training = None, None, None
    if (pos_label := getattr(given, "pos_label", pos_label)) is not None:
        if predictor.classes is None:
            raise ValueError("pos_label needs a classifier.")
        positive = class_index(predictor.classes, pos_label)
    if not predictor.is_ensemble:
        deck = Deck(predictor, findings.target, positive)
        training = _training_assessment(predictor, findings.target, positive)
    samples = [("training", _TRAINING, training), ("given rows", _GIVEN, given)]
    samples = [sample for sample in samples if sample[2] is not None]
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
        notes=pooling_notes(predictor.trees[0]),
        deck=deck,
        outline=deck and outline(deck, max_leaves),
        size_charts=list(filter(None, [_complexity(findings), _subtrees(findings)])),
        importance=_importance(findings.importance),
        given=given,
        main=main,
        metrics=main and _metrics(samples),
        confusion=classified and _confusion(main.confusion),
        ranking_charts=list(filter(None, _rankings(samples))) if classified else [],
        leaves=given and given.leaves is not None and _leaves(given.leaves),
    )


def _training_assessment(predictor: Predictor, target: str, positive: int | None) -> Any:
    """From the tree's own counts, which tell all if each row ends in one node."""
    tree = predictor.trees[0]
    if predictor.classes is None or spreads(tree):
        return None
    ends = tree.is_leaf.copy()
    ends[~ends] = tree.splits["missing"][tree.split_start[:-1][~ends]] == STAY
    own = np.stack(
        [sums - tree.sum_of_children(sums) for sums in (tree.rows, *tree.value.T)], axis=1
    )
    own = np.maximum(own, 0) * ends[:, None]
    tally = ClassTally(own[:, :1].astype(np.int64), own[:, 1:])
    return assess_classes(predictor, tally, target, positive)


def _facts(predictor: Predictor, given: Any) -> list[tuple[str, str]]:
    trees = predictor.trees
    n_leaves = sum(int(tree.is_leaf.sum()) for tree in trees)
    n_split = len(np.unique(np.concatenate([t.split_feature[~t.is_leaf] for t in trees])))
    size = (len(trees), "trees") if predictor.is_ensemble else (trees[0].rows[0], "training rows")
    facts = [
        (f"{size[0]:,}", size[1]),
        (f"{n_leaves:,}", "leaf" if n_leaves == 1 else "leaves"),
        (str(max(tree.depth.max() for tree in trees)), "levels deep"),
        (f"{n_split:,} of {len(predictor.features):,}", "features split on"),
    ]
    if given is not None:
        names = {"rmse": "RMSE", "r2": "R²"}
        if predictor.classes is not None:
            of_class = f" of {quoted(given.pos_label)}" * (len(predictor.classes) > 2)
            names = {"accuracy": "accuracy", "auc": f"AUC{of_class}"}
        on = f"on {counted(given.rows, 'given row')}"
        facts += [(_figure(getattr(given, key)), f"{name} {on}") for key, name in names.items()]
    return facts


def _words(name: str) -> str:
    return _WORDS.get(name, name.replace("_", " "))


def _figure(value: Any) -> str:
    if not isinstance(value, float):
        return f"{value:,}" if type(value) is int else quoted(value)
    if np.isnan(value):
        return "-"
    if 1000 <= abs(value) < 1e15 or (value.is_integer() and 1 < abs(value) < 1000):
        return f"{value:,.0f}"
    return f"{value:.4f}" if 1e-3 <= abs(value) < 10 or not value else f"{value:.4g}"


def _complexity(findings: Findings) -> Chart | None:
    if (table := findings.cp_table) is None:
        return None
    sizes, held_out = table["nsplit"] + 1, table["xerror"].notna().any()
    series = [Series("training", sizes, table["rel_error"], _TRAINING)]
    caption = "Fit with cv or validation to see the error on rows that the tree did not learn from."
    if held_out:
        best = table.loc[table["xerror"].idxmin()]
        bar = best["xerror"] + np.nan_to_num(best["xstd"])
        chosen = table[table["xerror"] <= bar].iloc[0]
        series += [
            Series("held out, ± 1 SE", sizes, table["xerror"], _HELD_OUT, table["xstd"]),
            Series("least + 1 SE", [sizes.min(), sizes.max()], [bar, bar], FAINT, dashed=True),
        ]
        caption = (
            f"The held-out error is least with {counted(int(best['nsplit']), 'split')}. "
            f"The 1-SE rule keeps {int(chosen['nsplit']):,}, at cp = {chosen['cp']:.3g}."
        )
    binary = (findings.predictor.trees[0].splits["n_branches"] == 2).all()
    labels = (
        "leaves" if binary else "splits + 1",
        f"{_words(table.attrs.get('measure', 'error'))} / the root's",
    )
    return line_chart("Complexity", caption, labels, series, counts=True)


def _subtrees(findings: Findings) -> Chart | None:
    if (table := findings.subtrees) is None:
        return None
    rows, colour = ("given rows", _GIVEN) if findings.assessment else ("validation", _HELD_OUT)
    series = [
        Series("training", table["n_leaves"], table["train"], _TRAINING),
        Series(rows, table["n_leaves"], table["validation"], colour),
    ]
    judged = "training" if table["validation"].isna().all() else rows.removesuffix(" rows")
    caption = f"The subtree of each size that is best on the {judged} rows."
    labels = "leaves", _words(table.attrs["measure"])
    return line_chart("Subtree assessment", caption, labels, series, counts=True)


def _importance(table: pd.DataFrame) -> list[tuple[str, float, float, int]]:
    """Each feature's name, share of the total, share of the largest, and splits."""
    table = table[table["importance"] > 0]
    total, most = table["importance"].sum(), table["importance"].max()
    return [
        (quoted(name), row["importance"] / total, row["importance"] / most, int(row["splits"]))
        for name, row in table.head(_FEATURES_SHOWN).iterrows()
    ]


def _metrics(samples: list[tuple[str, str, Any]]) -> Table:
    columns = {name: assessment for name, _, assessment in samples}
    columns["null model"] = (main := samples[-1][2]).null
    rows = [
        [_words(measure), *(_figure(getattr(own, measure)) for own in columns.values())]
        for measure in main.MEASURES
    ]
    return Table(["", *columns], rows)


def _confusion(confusion: pd.DataFrame) -> Table:
    weights = confusion.to_numpy()
    shown = np.sort(np.argsort(-weights.sum(axis=1), kind="stable")[:_CLASSES_SHOWN])
    labels = [quoted(label) for label in confusion.index[shown].tolist()]
    totals = weights.sum(axis=1)
    shares = weights / np.where(totals > 0, totals, 1)[:, None]
    whole = (weights == np.rint(weights)).all()
    rows = [
        [label, *(f"{w:,.0f}" if whole else _figure(w) for w in weights[i, shown].tolist())]
        for i, label in zip(shown, labels, strict=True)
    ]
    fills = [["", *(tint(PALETTE[int(i != j)], 0.45 * shares[i, j]) for j in shown)] for i in shown]
    some = f" ({len(shown)} of {len(weights):,} classes)" * (len(shown) < len(weights))
    return Table([f"true ↓  predicted →{some}", *labels], rows, fills)


def _rankings(samples: list[tuple[str, str, Any]]) -> list[Chart | None]:
    label = quoted(samples[-1][2].pos_label)
    roc = [
        Series(
            f"{name}, AUC {own.auc:.3f}",
            own.roc["false_positive_rate"],
            own.roc["true_positive_rate"],
            colour,
        )
        for name, colour, own in samples
    ]

    def by_decile(column: str, chance: list[float]) -> list[Series]:
        return [
            *(
                Series(name, 10 * own.lift["decile"], own.lift[column], c)
                for name, c, own in samples
            ),
            Series("null model", [10, 100], chance, FAINT, dashed=True),
        ]

    depth = "% of rows, the likeliest first"
    return [
        line_chart(
            "ROC",
            f"How well the scores tell {label} from the rest.",
            ("false positive rate", "true positive rate"),
            [*roc, Series("null model", [0, 1], [0, 1], FAINT, dashed=True)],
        ),
        line_chart(
            "Cumulative lift",
            f"The rate of {label} in the top rows, over its rate in all.",
            (depth, "cumulative lift"),
            by_decile("cumulative_lift", [1, 1]),
        ),
        line_chart(
            "Gains",
            f"The share of all {label} rows that the top rows hold.",
            (depth, "share captured"),
            by_decile("gain", [0.1, 1]),
        ),
    ]


def _leaves(leaves: pd.DataFrame) -> Table:
    shown = leaves.nlargest(_LEAVES_SHOWN, "weight").sort_index()
    if (shown["weight"] == shown["rows"]).all():
        shown = shown.drop(columns=["weight", "train_weight"])
    rows = [
        [str(node), *map(_figure, figures)]
        for node, *figures in zip(*(shown[name].tolist() for name in shown), strict=True)
    ]
    return Table([_words(name) for name in shown], rows)
