"""`dtree cutoffs`."""

from typing import Any

import click

from dtree.cli.options import model_argument, prints_summary, reads_data, takes_labels
from dtree.evaluation.summaries import Listing


@click.command()
@model_argument
@click.argument("data", nargs=-1)
@click.option("--threshold", type=float, multiple=True, help="List only this. May be repeated.")
@click.option("--gain", type=float, help="What accepting a negative row earns.")
@click.option("--loss", type=float, help="What accepting a positive row costs.")
@reads_data
@prints_summary
@takes_labels
def command(
    model: str,
    data: tuple[str, ...],
    loaded: Any,
    rows: tuple[Any, ...],
    threshold: tuple[float, ...],
    **options: Any,
) -> Listing:
    """Show what each threshold would do to DATA, or else to a single tree's training rows."""
    if not hasattr(loaded, "cutoffs"):
        raise click.UsageError("Only a classifier has cut-offs.")
    table = loaded.cutoffs(*rows, thresholds=threshold or None, **options)
    title = (
        f"Cut-offs for {table.attrs['pos_label']!r}, in the {'given' if rows else 'training'} rows"
    )
    return Listing(title=title, table=table)
