"""`dtree report`."""

from pathlib import Path
from typing import Any

import click

import dtree
from dtree.cli.options import model_argument, paths, reads_data
from dtree.estimators.exporting import REPORTED_LEAVES
from dtree.predict.writing import refuse_overwriting


@click.command()
@model_argument
@click.argument("data", nargs=-1)
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False),
    help="The HTML file; by default, the model's name with .html.",
)
@click.option("--target", "-t", help="The column of true values; by default, the model's target.")
@click.option("--sample-weight", metavar="COLUMN", help="The column of weights.")
@click.option("--pos-label", help="The class that ROC and lift are about; by default, the rarest.")
@click.option("--title", help="The page's heading.")
@click.option(
    "--max-leaves",
    type=click.IntRange(1),
    default=REPORTED_LEAVES,
    show_default=True,
    help="List only the top of a larger tree.",
)
@reads_data
def command(
    model: str,
    data: tuple[str, ...],
    output: str | None,
    target: str | None,
    sample_weight: str | None,
    **options: Any,
) -> None:
    """Write MODEL's report as one offline HTML file, judged on labelled DATA if given."""
    if not data and (target or sample_weight):
        raise click.UsageError("--target and --sample-weight need DATA.")
    output = output or str(Path(model).with_suffix(".html"))
    refuse_overwriting(output, [*data, model], options["storage_options"])
    loaded = dtree.load(model)
    rows = (paths(data), target or loaded.target_name_, sample_weight) if data else ()
    loaded.to_html(*rows, path=output, **options)
    click.echo(f"Wrote {output}.")
