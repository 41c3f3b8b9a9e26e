"""`dtree fit`."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from operator import attrgetter
from typing import Any

import click
import numpy as np

import dtree
from dtree.cli.options import data_argument, parse_names, parse_value, paths, reads_data
from dtree.cli.outputs import check_destination
from dtree.cli.show import summarise
from dtree.data.columns.column import is_missing
from dtree.data.objective import MEASURES
from dtree.data.schema import NotClassesError
from dtree.data.sources.inputs import open_source
from dtree.engine.runner import ThreadRunner
from dtree.estimators.arguments.parameters import Parameter

_FAMILIES = {
    "tree": "DecisionTree",
    "c45": "C45",
    "id3": "ID3",
    "bagging": "Bagging",
    "random-forest": "RandomForest",
    "extra-trees": "ExtraTrees",
    "gradient-boosting": "GradientBoosting",
}
TASKS = {"classification": "Classifier", "regression": "Regressor"}
_FOR_NUMBERS = {"squared_error", "absolute_error", *MEASURES}
_MOST_NUMBERED_CLASSES = 20
_GLANCE_ROWS = 2**14


def _parameters() -> dict[str, list[Parameter]]:
    """Every model's parameters by name, with each distinct declaration."""
    found: dict[str, list[Parameter]] = {}
    for name in dtree.__all__:
        for key, parameter in getattr(getattr(dtree, name), "_parameters", {}).items():
            found.setdefault(key, []).append(parameter)
    return found


def _with_parameters(function: Any) -> Any:
    for name, declared in sorted(_parameters().items(), reverse=True):
        accepted = " or ".join(
            dict.fromkeys(t for p in declared for t in p.rule.text.split(" or "))
        )
        text = f"{declared[0].doc} [{accepted}; default: {declared[0].default}]"
        function = click.option(f"--{name.replace('_', '-')}", metavar="VALUE", help=text)(function)
    return function


def _is_quantity(values: np.ndarray) -> bool:
    """Whether these distinct values are numbers with fractions, or many numbers."""
    is_number = values.dtype.kind in "iuf"
    return is_number and (
        len(values) > _MOST_NUMBERED_CLASSES or (values != np.floor(values)).any()
    )


def _glance(data: Any, target: str, storage_options: dict[str, Any] | None) -> str | None:
    """The task, if some rows from the start, middle and end of the data settle it."""
    source = open_source(data, ThreadRunner().map, storage_options)
    source.require([target], "target")
    return source.read(_GLANCE_ROWS, 1, partial(_task_of, target))


def _task_of(target: str, pieces: Sequence[Any]) -> str | None:
    seen = np.empty(0)
    for i in sorted({0, len(pieces) // 2, len(pieces) - 1}) if pieces else ():
        for chunk in islice(pieces[i].chunks([target], (), _GLANCE_ROWS), 1):
            values, kind = chunk[target].values, chunk[target].feature.kind
            if kind not in ("float", "integer", "empty"):
                return "classification"
            seen = np.union1d(seen, values[~is_missing(values)])
    return "regression" if _is_quantity(seen) else None


def estimator_for(model: str, task: str, given: dict[str, Any]) -> Any:
    kind = getattr(dtree, _FAMILIES[model] + TASKS[task], None)
    if kind is None:
        raise click.UsageError(f"--model {model} does not do {task}.")
    for name in given.keys() - kind._parameters.keys():
        raise click.UsageError(f"--{name.replace('_', '-')} does not apply to a {kind.__name__}.")
    return kind(**given)


def task_implied_by(given: dict[str, Any]) -> str | None:
    """A few distinct counts would otherwise pass for classes."""
    named = {str(given.get(name)) for name in ("criterion", "loss")}
    return "regression" if named & _FOR_NUMBERS or given.get("exposure") else None


def fit_as_task(
    fit: Callable[[str], Any],
    task: str | None,
    data: Any,
    target: str,
    storage_options: dict[str, Any] | None,
    classes_of: Callable[[Any], np.ndarray] = attrgetter("classes_"),
) -> Any:
    """`fit(task)`, for the task that the target calls for if none is given."""
    if task := task or _glance(data, target, storage_options):
        return fit(task)
    # A few numbers look like classes, but only the fit sees all of them.
    with suppress(NotClassesError):
        if not _is_quantity(classes_of(classifier := fit("classification"))):
            return classifier
    return fit("regression")


@click.command()
@data_argument
@click.option("--target", "-t", required=True, metavar="COLUMN", help="The column to predict.")
@click.option(
    "--output", "-o", required=True, type=click.Path(dir_okay=False), help="The model file."
)
@click.option("--model", type=click.Choice(list(_FAMILIES)), default="tree", show_default=True)
@click.option(
    "--task",
    type=click.Choice(list(TASKS)),
    help=f"By default, regression for fractions or over {_MOST_NUMBERED_CLASSES} distinct numbers.",
)
@click.option("--sample-weight", metavar="COLUMN", help="The column of row weights.")
@click.option("--groups", metavar="COLUMN", help="Rows that share a value are held out together.")
@reads_data
@_with_parameters
def command(
    data: tuple[str, ...],
    target: str,
    output: str,
    model: str,
    task: str | None,
    sample_weight: str | None,
    groups: str | None,
    storage_options: dict[str, Any] | None,
    **typed: str | None,
) -> None:
    """Fit a model to DATA: parquet, CSV, Excel or SAS files, folders, globs or URLs.

    Write lists of columns with commas, other lists and mappings as JSON, and None as none.
    """
    started = time.perf_counter()
    check_destination(output, "model", data, storage_options)
    given = {
        name: parse_names(text)
        if name in ("features", "categorical_features", "exclude", "distance_features")
        else parse_value(text)
        for name, text in typed.items()
        if text is not None
    }

    def fit(task: str) -> Any:
        estimator = estimator_for(model, task, given)
        return estimator.fit(
            paths(data), target, sample_weight, groups=groups, storage_options=storage_options
        )

    if _FAMILIES[model] + "Regressor" not in dtree.__all__:
        task = task or "classification"
    task = task or task_implied_by(given)
    fitted = fit_as_task(fit, task, paths(data), target, storage_options)
    fitted.save(output)
    click.echo(f"{summarise(fitted)}, in {time.perf_counter() - started:.1f} s. Saved to {output}.")
