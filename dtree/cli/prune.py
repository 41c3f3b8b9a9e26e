"""`dtree prune`."""

from typing import Any

import click

from dtree.cli.options import model_argument, reads_data, takes_labels
from dtree.cli.outputs import check_destination
from dtree.cli.show import summarise
from dtree.pruning.measures import CLASS_MEASURES, NUMBER_MEASURES
from dtree.report.conditions import quoted


@click.command()
@model_argument
@click.argument("data", nargs=-1)
@click.option("--output", "-o", type=click.Path(dir_okay=False), help="The pruned model's file.")
@click.option("--cp", type=float, help="The price of a leaf, as a share of the root's risk.")
@click.option("--ccp-alpha", type=float, help="The price of a leaf, in impurity.")
@click.option("--n-leaves", type=int, help="Keep the best subtree with at most this many leaves.")
@click.option(
    "--rule",
    type=click.Choice(["min", "1se", "largest"]),
    help="The smallest best subtree, the smallest within a standard error of it, or the largest.",
)
@click.option("--merge-leaves", is_flag=True, help="Remove splits that change no prediction.")
@click.option(
    "--measure",
    type=click.Choice(list(dict.fromkeys(CLASS_MEASURES + NUMBER_MEASURES))),
    help="What subtrees are scored by.",
)
@click.option("--top", default=0.1, show_default=True, help="The fraction of rows for lift.")
@reads_data
@takes_labels
def command(
    model: str,
    data: tuple[str, ...],
    output: str | None,
    loaded: Any,
    rows: tuple[Any, ...],
    storage_options: dict[str, Any] | None,
    **choices: Any,
) -> None:
    """Cut the tree in MODEL back to a smaller one, judged on DATA if that is given.

    Without -o, list the subtrees to choose from: the cp table or, with DATA or --measure, the best
    subtree of each size.
    """
    if not hasattr(loaded, "prune"):
        raise ValueError(
            f"Only a single tree can be pruned, and {model} is a {type(loaded).__name__}."
        )
    scoring = {name: choices.pop(name) for name in ("measure", "pos_label", "top")}
    scoring["storage_options"] = storage_options
    if output is not None:
        check_destination(output, "model", [*data, model], storage_options)
        pruned = loaded.prune(*rows, **scoring, **choices)
        pruned.save(output)
        click.echo(f"{summarise(pruned)}, from {loaded.get_n_leaves():,}. Saved to {output}.")
        return
    if any(value is not None and value is not False for value in choices.values()):
        raise click.UsageError("Give -o, the file for the pruned model.")
    table = loaded.subtrees(*rows, **scoring) if data or scoring["measure"] else loaded.cp_table()
    click.echo(", ".join(f"{name}: {quoted(value)}" for name, value in table.attrs.items()))
    click.echo(table.dropna(axis=1, how="all").to_string(index=False, float_format="{:.6g}".format))
