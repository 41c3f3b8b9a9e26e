"""What the report's charts plot."""

from collections.abc import Iterable
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd

from dtree.report.conditions import quoted
from dtree.report.document.charts import Chart, Series, line_chart
from dtree.report.document.findings import TRAINING
from dtree.report.document.tables import words
from dtree.report.pictures.cards import PALETTE
from dtree.report.pictures.drawing import FAINT
from dtree.report.text import counted
from dtree.tree.tree import Tree

_VALIDATION = PALETTE[2]
_ERRORS = {
    "misclassification": "share of rows misclassified",
    "squared_error": "mean squared error",
    "absolute_error": "mean absolute error",
    "loss": "mean loss",
}


def sample_colours(names: Iterable[str]) -> dict[str, str]:
    """Training rows and each holdout keep one colour through the report."""
    others = cycle(PALETTE[1:2] + PALETTE[3:])
    return {name: PALETTE[0] if name == TRAINING else next(others) for name in names}


def complexity_chart(table: pd.DataFrame, tree: Tree) -> Chart | None:
    binary = (tree.splits["n_branches"] == 2).all()

    def size_text(row: pd.Series) -> str:
        n_splits = int(row["nsplit"])
        return counted(n_splits + 1, "leaf", "leaves") if binary else counted(n_splits, "split")

    sizes, held_out = table["nsplit"] + 1, table["xerror"].notna().any()
    series = [Series(TRAINING, sizes, 100 * table["rel_error"], PALETTE[0])]
    caption = "Fit with cv or validation to see the error on rows that the tree did not learn from."
    if held_out:
        best = table.loc[table["xerror"].idxmin()]
        bar = best["xerror"] + np.nan_to_num(best["xstd"])
        chosen = table[table["xerror"] <= bar].iloc[0]
        errors = 100 * table["xerror"]
        series += [
            Series("validation, ± 1 SE", sizes, errors, _VALIDATION, 100 * table["xstd"]),
            Series("least + 1 SE", [sizes.min(), sizes.max()], [100 * bar] * 2, FAINT, dashed=True),
        ]
        caption = (
            f"The validation error is least with {size_text(best)}. The smallest tree within one "
            f"standard error (SE) of that has {size_text(chosen)}, at cp = {chosen['cp']:.3g}."
        )
    measure = table.attrs["measure"]
    units = (
        f"The error is the {_ERRORS.get(measure, words(measure))}. 100% is that of a tree with no "
        "split, and lower is better. "
    )
    labels = "leaves" if binary else "splits + 1", "error, % of a tree with no split"
    return line_chart("Complexity", units + caption, labels, series, counts=True)


def subtree_chart(table: pd.DataFrame, holdout: str | None) -> Chart | None:
    rows, colour = (holdout, PALETTE[1]) if holdout else ("validation", _VALIDATION)
    series = [
        Series(TRAINING, table["n_leaves"], table["train"], PALETTE[0]),
        Series(rows, table["n_leaves"], table["validation"], colour),
    ]
    judged = "training" if table["validation"].isna().all() else rows
    caption = f"The subtree of each size that is best on the {judged} rows."
    labels = "leaves", _ERRORS.get(measure := table.attrs["measure"], words(measure))
    return line_chart("Subtree assessment", caption, labels, series, counts=True)


def calibration_chart(assessments: dict[str, Any]) -> Chart | None:
    colours, series = sample_colours(assessments), []
    for name, own in assessments.items():
        bands = 100 * own.calibration
        series.append(Series(name, bands["predicted"], bands["rate"], colours[name]))
    top = max(own.x.max() for own in series)
    return line_chart(
        "Calibration",
        "Each point is a band of rows, up to ten of about equal weight. Above the dashed line, the "
        "model's probability is too low.",
        (f"mean probability of {quoted(own.pos_label)}, %", "observed rate, %"),
        [*series, Series("perfect", [0, top], [0, top], FAINT, dashed=True)],
    )


def ranking_charts(assessments: dict[str, Any]) -> list[Chart | None]:
    colours = sample_colours(assessments)
    samples = [(name, colours[name], own) for name, own in assessments.items()]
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
