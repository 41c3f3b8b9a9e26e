"""`dtree evaluate`."""

import json
from typing import Any

import click

import dtree
from dtree.cli.options import data_argument, model_argument, reads_data, takes_labels
from dtree.evaluation.comparison import compare
from dtree.evaluation.results import plain, table_text


@click.command()
@model_argument
@data_argument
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
@takes_labels
def command(
    model: str,
    data: tuple[str, ...],
    loaded: Any,
    rows: tuple[Any, ...],
    others: tuple[str, ...],
    as_json: bool,
    **options: Any,
) -> None:
    """Score MODEL on the labelled rows of DATA."""
    if others:
        models = {model: loaded} | {path: dtree.load(path) for path in others}
        table = compare(models, *rows, **options)
        result, text = table.reset_index(), lambda: table_text(table.T)
    else:
        result = loaded.evaluate(*rows, **options)
        text = result.__repr__
    click.echo(json.dumps(plain(result), indent=2) if as_json else text())
