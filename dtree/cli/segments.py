"""`dtree segments`."""

from typing import Any

import click

from dtree.cli.options import model_argument, prints_summary, reads_data, single_tree, takes_labels
from dtree.evaluation.summaries import Listing
from dtree.report.segments import SegmentListing


@click.command()
@model_argument
@click.argument("data", nargs=-1)
@click.option("--no-labels", is_flag=True, help="DATA has no target: only count its rows.")
@reads_data
@prints_summary
@takes_labels
def command(
    model: str,
    data: tuple[str, ...],
    loaded: Any,
    rows: tuple[Any, ...],
    no_labels: bool,
    **options: Any,
) -> Listing:
    """List MODEL's leaves, riskiest first, with the figures of DATA or of the training rows."""
    rows = (rows[0], None, rows[2]) if rows and no_labels else rows
    table = single_tree(loaded).segments(*rows, **options)
    subject = table.attrs.get("pos_label", loaded.target_name_)
    title = f"Segments by {subject!r}, in the {'given' if rows else 'training'} rows"
    return SegmentListing(title=title, table=table)
