"""`dtree evaluate`."""

import json
from typing import Any

import click

import dtree
from dtree.cli.options import data_argument, model_argument, paths, reads_data
from dtree.evaluation.comparison import compare
from dtree.evaluation.results import plain, table_text


@click.command()
@model_argument
@data_argument
@click.option("--target", "-t", help="The column of true values; by default, the model's target.")
@click.option("--sample-weight", metavar="COLUMN", help="The column of weights.")
@click.option("--pos-label", help="The class that ROC and lift are about; by default, the rarest.")
@click.option(
    "--compare",
    "others",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False),
    metavar="MODEL",
    help="Another model to set beside the first. May be repeated.",
)
@click.option("--json", "as_json", is_flag=True, help="Print every figure and table as JSON.")
@reads_data
def command(
    model: str,
    data: tuple[str, ...],
    target: str | None,
    sample_weight: str | None,
    others: tuple[str, ...],
    as_json: bool,
    **options: Any,
) -> None:
    """Score MODEL on the labelled rows of DATA."""
    models = {path: dtree.load(path) for path in (model, *others)}
    rows = paths(data), target or models[model].target_name_, sample_weight
    if others:
        table = compare(models, *rows, **options)
        result, text = table.reset_index(), lambda: table_text(table.T)
    else:
        result = models[model].evaluate(*rows, **options)
        text = result.__repr__
    click.echo(json.dumps(plain(result), indent=2) if as_json else text())
