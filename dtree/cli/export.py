"""`dtree export`."""

import sys
import warnings
from typing import Any

import click

import dtree
from dtree.cli.options import model_argument
from dtree.cli.outputs import check_destination
from dtree.export.dialects import DIALECTS
from dtree.export.sql import OUTPUTS
from dtree.tree.atomic import replacing
from dtree.tree.kinds import kind_named

_FORMATS = ("sql", "rules", "dot", "svg", "onnx", "python", "pmml")
_OF_ONE_TREE = ("rules", "dot", "svg")


def _renames(ctx: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> Any:
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("must be FEATURE=COLUMN.")
    return dict(pair.rsplit("=", 1) for pair in pairs) or None


def _label_to_rank_by(model: Any) -> Any:
    """A rare class whose probability is of use where the prediction is one constant."""
    if (positive := model._never_predicted()) is None:
        return None
    label = model._predictor.classes.tolist()[positive]
    warnings.warn(
        "The model predicts the same class for every row, so this SQL gives the probability of "
        f"{label!r}. Give --label, or --value prediction, to be sure of its type.",
        stacklevel=1,
    )
    return label


@click.command()
@model_argument
@click.option("--output", "-o", type=click.Path(dir_okay=False), help="By default, print it.")
@click.option(
    "--format",
    "-f",
    "form",
    type=click.Choice(_FORMATS),
    help="By default, as the output's suffix says, or else sql.",
)
@click.option(
    "--dialect", metavar="NAME", help=f"For SQL: {', '.join(DIALECTS)}; the first by default."
)
@click.option(
    "--value",
    type=click.Choice(OUTPUTS),
    help="What the SQL gives. By default, the prediction or, if a rare class is "
    "never predicted, its probability.",
)
@click.option("--label", help="The class whose probability the SQL gives.")
@click.option("--table", help="A table or alias to qualify the SQL's columns with.")
@click.option(
    "--column",
    "columns",
    multiple=True,
    metavar="FEATURE=COLUMN",
    callback=_renames,
    help="The database's name for a feature. May be repeated.",
)
def command(model: str, output: str | None, form: str | None, **sql: Any) -> None:
    """Write MODEL as SQL, Python, PMML, ONNX, rules, or a Graphviz or SVG picture."""
    named = kind_named(output or "")
    form = form or (named if named in _FORMATS else "sql")
    if form != "sql" and any(value is not None for value in sql.values()):
        raise click.UsageError("--dialect, --value, --label, --table and --column are for SQL.")
    if form == "onnx" and not output:
        raise click.UsageError("ONNX is binary: give --output.")
    if output:
        check_destination(output, form, [model])
    loaded = dtree.load(model)
    if form in _OF_ONE_TREE and loaded._predictor.is_ensemble:
        raise click.UsageError(
            f"Only a single tree has {form}. Export an ensemble as sql, onnx, python or pmml."
        )
    text = ""
    if form == "onnx":
        loaded.to_onnx(output)
    elif form == "sql":
        if sql["value"] is None and sql["label"] is None:
            sql["label"] = _label_to_rank_by(loaded)
        value = sql.pop("value") or ("prediction" if sql["label"] is None else "probability")
        text = loaded.to_sql(sql.pop("dialect") or DIALECTS[0], value, **sql)
    elif form in ("python", "pmml"):
        text = loaded.to_python() if form == "python" else loaded.to_pmml()
    elif form == "rules":
        text = str(loaded.rules())
    else:
        text = loaded.to_dot() if form == "dot" else loaded.to_svg(max_leaves=None)
    if not output:
        # Exact SQL holds levels as they are, and a terminal would obey control characters in them.
        if sys.stdout.isatty() and not text.replace("\n", "").isprintable():
            raise click.UsageError("A name or level holds control characters: give --output.")
        click.echo(text, color=True)
        return
    if text:
        with replacing(output, form) as draft:
            draft.write_bytes(f"{text}\n".encode())
    click.echo(f"Wrote {output}.")
