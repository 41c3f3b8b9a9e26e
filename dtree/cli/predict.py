"""`dtree predict`."""

from typing import Any

import click

import dtree
from dtree.cli.options import (
    data_argument,
    model_argument,
    parse_names,
    paths,
    reads_data,
    single_tree,
)
from dtree.cli.outputs import check_destination
from dtree.data.files.credentials import without_secrets
from dtree.engine.choosing import open_input
from dtree.engine.progress import reporting
from dtree.predict.exposure import with_exposure
from dtree.predict.inputs import match_columns
from dtree.predict.writing import write_predictions


@click.command()
@model_argument
@data_argument
@click.option("--output", "-o", required=True, help="A parquet file or URL, or a .csv one.")
@click.option("--keep", multiple=True, metavar="COLUMNS", help="Copy these columns, such as ids.")
@click.option("--proba", is_flag=True, help="Add each class's probability.")
@click.option("--node", is_flag=True, help="Add the node where each row ends.")
@click.option(
    "--segment",
    is_flag=True,
    help="Add its id, name and action, as is done if any leaf has a label.",
)
@click.option(
    "--reasons", type=click.IntRange(1), metavar="N", help="Add each row's N main reasons in words."
)
@click.option("--shap", is_flag=True, help="Add each feature's Shapley value, and the base value.")
@click.option(
    "--label",
    help="The class that reasons and Shapley values are about; by default the rarer of two, or "
    "of more the predicted one.",
)
@reads_data
def command(
    model: str,
    data: tuple[str, ...],
    output: str,
    keep: tuple[str, ...],
    proba: bool,
    node: bool,
    segment: bool,
    reasons: int | None,
    shap: bool,
    label: str | None,
    storage_options: dict[str, Any] | None,
) -> None:
    """Predict each row of DATA with MODEL, in order."""
    check_destination(output, "predictions", [*data, model], storage_options)
    loaded = dtree.load(model)
    if proba and loaded._predictor.classes is None:
        raise click.UsageError("--proba needs a classifier.")
    if label is not None and not (reasons or shap):
        raise click.UsageError("--label needs --reasons or --shap.")
    source, runner = open_input(paths(data), None, storage_options)
    predictor = match_columns(source, loaded)
    # Where the prediction is one constant, only the probabilities tell the rows apart.
    proba = proba or (not (reasons or shap) and loaded._never_predicted() is not None)
    methods = ["predict", *["scores"] * proba, *["apply"] * node]
    if segment or predictor.leaf_labels:
        single_tree(loaded)
        methods.append("segment")
    if reasons or shap:
        from dtree.estimators.methods.explaining import reasoner

        predictor = reasoner(loaded, predictor, label, reasons or 1)
        methods += [*["reasons"] * bool(reasons), *["shap_values"] * shap]
    predictor = with_exposure(predictor, source)
    with reporting(None) as progress:
        n_rows = write_predictions(
            predictor,
            source,
            output,
            methods=methods,
            keep=[name for names in keep for name in parse_names(names)],
            runner=runner,
            progress=progress,
            storage_options=storage_options,
        )
    click.echo(f"Wrote {n_rows:,} predictions to {without_secrets(output)}.")
