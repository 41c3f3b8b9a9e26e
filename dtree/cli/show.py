"""`dtree show`."""

from typing import Any

import click

import dtree
from dtree.cli.options import model_argument
from dtree.predict.inputs import feature_positions
from dtree.report.conditions import quoted


def summarise(model: Any) -> str:
    trees, leaves = model._predictor.trees, model._predictor.n_leaves
    size = (
        f"{len(trees):,} trees with " * (len(trees) > 1)
        + f"{leaves:,} {'leaves' if leaves > 1 else 'leaf'}"
    )
    kind = f"{type(model).__name__} for {quoted(model.target_name_)}"
    return f"{kind}: {size} on {len(model._predictor.features):,} features"


@click.command()
@model_argument
@click.option("--max-depth", type=click.IntRange(0), help="Print only this many levels.")
def command(model: str, max_depth: int | None) -> None:
    """Print the tree in MODEL or, for an ensemble, its size and most important features."""
    loaded = dtree.load(model)
    if hasattr(loaded, "to_text"):
        click.echo(loaded.to_text(max_depth))
        return
    click.echo(summarise(loaded))
    importances = loaded.feature_importances_[feature_positions(loaded)]
    features = loaded._predictor.features
    for i in importances.argsort()[::-1][:20]:
        click.echo(f"{importances[i]:7.1%}  {quoted(features[i].name)}")
