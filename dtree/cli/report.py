"""`dtree report`."""

from pathlib import Path
from typing import Any

import click

from dtree.cli.options import model_argument, reads_data, takes_labels
from dtree.cli.outputs import check_destination
from dtree.estimators.base import REPORTED_LEAVES


def _by_name(ctx: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> Any:
    found: dict[str, list[str]] = {}
    for name, _, path in (pair.partition("=") for pair in pairs):
        if not (name and path):
            raise click.BadParameter("must be NAME=PATH.")
        found.setdefault(name, []).append(path)
    return found


@click.command()
@model_argument
@click.argument("data", nargs=-1)
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False),
    help="The HTML file; by default, the model's name with .html.",
)
@click.option(
    "--holdout",
    "holdouts",
    multiple=True,
    metavar="NAME=PATH",
    callback=_by_name,
    help="Labelled rows to show side by side with others. May be repeated.",
)
@click.option("--title", help="The page's heading.")
@click.option(
    "--max-leaves",
    type=click.IntRange(1),
    default=REPORTED_LEAVES,
    show_default=True,
    help="List only the top of a larger tree.",
)
@reads_data
@takes_labels
def command(
    model: str,
    data: tuple[str, ...],
    output: str | None,
    loaded: Any,
    rows: tuple[Any, ...],
    **options: Any,
) -> None:
    """Write MODEL's report as one offline HTML file, judged on labelled DATA if given."""
    output = output or str(Path(model).with_suffix(".html"))
    held_out = [path for paths in options["holdouts"].values() for path in paths]
    check_destination(output, "html", [*data, *held_out, model], options["storage_options"])
    loaded.to_html(*rows, path=output, **options)
    click.echo(f"Wrote {output}.")
