"""`dtree stability`."""

from typing import Any

import click

from dtree.cli.options import (
    data_argument,
    model_argument,
    prints_summary,
    reads_data,
    single_tree,
    takes_labels,
)


@click.command()
@model_argument
@data_argument
@click.option("--n-resamples", type=int, default=20, show_default=True, help="The trees to grow.")
@click.option("--random-state", type=int, default=0, show_default=True, help="Their seed.")
@reads_data
@prints_summary
@takes_labels
def command(
    model: str,
    data: tuple[str, ...],
    loaded: Any,
    rows: tuple[Any, ...],
    pos_label: str | None,
    **options: Any,
) -> Any:
    """Grow MODEL again on resamples of DATA, and show how often each of its splits recurs."""
    if pos_label is not None:
        raise click.UsageError("Splits do not depend on --pos-label.")
    return single_tree(loaded).stability(*rows, **options)
