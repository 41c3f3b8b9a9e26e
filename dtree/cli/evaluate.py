"""`dtree evaluate`."""

from typing import Any

import click

import dtree
from dtree.cli.options import (
    data_argument,
    model_argument,
    prints_summary,
    reads_data,
    takes_labels,
)
from dtree.evaluation.comparison import compare
from dtree.evaluation.summaries import Listing, Summary, plain


class _Comparison(Listing):
    """A column for each model, and in JSON a plain list of them."""

    def _shown(self) -> dict[str, Any]:
        return {self.title: self.table.T}

    def to_dict(self) -> Any:
        return plain(self.table)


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
@reads_data
@prints_summary
@takes_labels
def command(
    model: str,
    data: tuple[str, ...],
    loaded: Any,
    rows: tuple[Any, ...],
    others: tuple[str, ...],
    **options: Any,
) -> Summary:
    """Score MODEL on the labelled rows of DATA."""
    if not others:
        return loaded.evaluate(*rows, **options)
    models = {model: loaded} | {path: dtree.load(path) for path in others}
    return _Comparison(title=f"Models of {rows[1]!r}", table=compare(models, *rows, **options))
