"""`dtree diff`."""

from typing import Any

import click

import dtree
from dtree.cli.options import model_argument, paths, prints_summary, reads_data


@click.command()
@model_argument
@click.argument("other", type=click.Path(exists=True, dir_okay=False))
@click.argument("data", nargs=-1)
@reads_data
@prints_summary
def command(model: str, other: str, data: tuple[str, ...], **options: Any) -> Any:
    """Show what changed from the tree MODEL to OTHER, and which rows of DATA that moves."""
    return dtree.diff(dtree.load(model), dtree.load(other), paths(data) or None, **options)
