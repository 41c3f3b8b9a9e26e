"""`dtree decide`."""

from typing import Any

import click

import dtree
from dtree.cli.options import model_argument, parse_value, single_tree
from dtree.cli.outputs import check_destination


def _by_leaf(ctx: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> Any:
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("must be LEAF=TEXT.")
    split = (pair.split("=", 1) for pair in pairs)
    return [(int(leaf) if leaf.isdecimal() else leaf, text) for leaf, text in split]


def _label_option(field: str) -> Any:
    text = f"A leaf's {field}, by its node or segment. May be repeated."
    return click.option(
        f"--{field}", multiple=True, metavar="LEAF=TEXT", callback=_by_leaf, help=text
    )


@click.command()
@model_argument
@click.option(
    "--output", "-o", required=True, type=click.Path(dir_okay=False), help="The new model."
)
@click.option("--threshold", metavar="P", help="Predict a class from this probability up, or none.")
@click.option(
    "--pos-label", metavar="CLASS", help="That class; by default, the rarest in training."
)
@_label_option("name")
@_label_option("action")
def command(
    model: str, output: str, threshold: str | None, pos_label: str | None, **labels: Any
) -> None:
    """Write MODEL with a threshold, or with names and actions for its leaves."""
    if threshold is None and (pos_label is not None or not any(labels.values())):
        raise click.UsageError("Give --threshold, or else only --name and --action.")
    check_destination(output, "model")
    loaded = dtree.load(model)
    if threshold is not None:
        if not hasattr(loaded, "with_threshold"):
            raise click.UsageError("Only a classifier takes a threshold.")
        loaded = loaded.with_threshold(parse_value(threshold), pos_label=pos_label)
    for field, pairs in labels.items():
        for leaf, text in pairs:
            loaded = single_tree(loaded).label_leaf(leaf, **{field: text})
    loaded.save(output)
    click.echo(f"Wrote {output}.")
