"""What the report's charts plot."""

from typing import Any

import numpy as np
import pandas as pd

from dtree.report.cards import PALETTE
from dtree.report.charts import Chart, Series, line_chart
from dtree.report.conditions import quoted
from dtree.report.drawing import FAINT
from dtree.report.tables import words
from dtree.report.text import counted
from dtree.tree.tree import Tree

TRAINING, GIVEN = "training", "given rows"
_COLOURS, _HELD_OUT = {TRAINING: PALETTE[0], GIVEN: PALETTE[1]}, PALETTE[2]


def complexity_chart(table: pd.DataFrame, tree: Tree) -> Chart | None:
    sizes, held_out = table["nsplit"] + 1, table["xerror"].notna().any()
    series = [Series(TRAINING, sizes, table["rel_error"], _COLOURS[TRAINING])]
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
    binary = (tree.splits["n_branches"] == 2).all()
    labels = (
        "leaves" if binary else "splits + 1",
        f"{words(table.attrs['measure'])} / the root's",
    )
    return line_chart("Complexity", caption, labels, series, counts=True)


def subtree_chart(table: pd.DataFrame, on_given_rows: bool) -> Chart | None:
    rows, colour = (GIVEN, _COLOURS[GIVEN]) if on_given_rows else ("validation", _HELD_OUT)
    series = [
        Series(TRAINING, table["n_leaves"], table["train"], _COLOURS[TRAINING]),
        Series(rows, table["n_leaves"], table["validation"], colour),
    ]
    judged = "training" if table["validation"].isna().all() else rows.removesuffix(" rows")
    caption = f"The subtree of each size that is best on the {judged} rows."
    labels = "leaves", words(table.attrs["measure"])
    return line_chart("Subtree assessment", caption, labels, series, counts=True)


def ranking_charts(assessments: dict[str, Any]) -> list[Chart | None]:
    samples = [(name, _COLOURS[name], own) for name, own in assessments.items()]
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
