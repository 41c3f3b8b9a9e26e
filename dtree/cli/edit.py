"""`dtree edit`."""

import os
import re
import zipfile
from functools import partial
from pathlib import PurePath
from typing import Any

import click

import dtree
from dtree.cli.fit import TASKS, estimator_for, fit_as_task, task_implied_by
from dtree.cli.options import parse_names, parse_value, paths, reads_data, single_tree
from dtree.cli.outputs import check_destination
from dtree.data.files.credentials import without_secrets
from dtree.editor.web.keeping import draft_path
from dtree.editor.web.server import Server
from dtree.editor.web.workbench import Workbench

_HELD_OUT = 0.3  # Of the rows, for a tree from a bare root.


def _is_model(name: str) -> bool:
    if not zipfile.is_zipfile(name):
        return name.endswith(".dtree")
    with zipfile.ZipFile(name) as archive:
        return "model.json" in archive.namelist()


def _script(model: str, data: tuple[str, ...], labels: list[Any], steps: str, **given: Any) -> str:
    """The steps, with what opens the editor. Secrets in URLs stay out."""
    places = tuple(without_secrets(own) if "://" in own else os.path.abspath(own) for own in data)
    arguments = [repr(paths(places)), *map(repr, labels)]
    arguments += [f"{name}={value!r}" for name, value in given.items() if value is not None]
    return (
        f'import dtree\n\n\n{steps}\n\nif __name__ == "__main__":\n    start = {model}\n'
        f"    model = replay(start.edit({', '.join(arguments)})).model\n"
        "    print(model.to_text())\n"
    )


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="[MODEL] DATA...")
@click.option("--target", "-t", metavar="COLUMN", help="By default, the model's own target.")
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False),
    help="Where Save writes. By default, the first file's name with -edited.dtree, in this folder.",
)
@click.option(
    "--validation",
    metavar="VALUE",
    help="Rows to hold out: a fraction, or a column that marks them. By default, as the model's "
    f"fit did; from a bare root, {_HELD_OUT}, or none for no rows.",
)
@click.option("--sample-weight", metavar="COLUMN", help="The column of row weights, or none.")
@click.option("--groups", metavar="COLUMN", help="Rows that share a value are held out together.")
@click.option("--task", type=click.Choice(list(TASKS)), help="From a bare root, as for fit.")
@click.option("--exclude", metavar="COLUMNS", help="From a bare root: columns to leave out.")
@click.option("--missing", metavar="RULE", help="From a bare root, as for fit.")
@click.option("--criterion", metavar="NAME", help="From a bare root, as for fit.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="By default, a free one.")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@reads_data
def command(
    files: tuple[str, ...],
    target: str | None,
    output: str | None,
    validation: str | None,
    sample_weight: str | None,
    groups: str | None,
    task: str | None,
    port: int,
    no_browser: bool,
    storage_options: dict[str, Any] | None,
    **typed: str | None,
) -> None:
    """Edit the tree in MODEL on DATA or, with DATA and --target alone, build one from a bare root.

    Every step is kept in a draft beside the output, and the same command carries on from it.
    """
    given: dict[str, Any] = {name: text for name, text in typed.items() if text is not None}
    has_model = _is_model(files[0]) or (len(files) > 1 and not target)
    if not (data := files[has_model:]) or not (has_model or target):
        raise click.UsageError("Give MODEL and DATA, or DATA and --target.")
    if has_model and (given or task):
        raise click.UsageError(f"--{next(iter(given), 'task')} is for a tree from a bare root.")
    name = PurePath(without_secrets(files[0])).name.split(".")[0]
    output = output or re.sub(r"[^\w-]+", "", name or "tree") + "-edited.dtree"
    for path in (output, str(draft_path(output))):
        check_destination(path, "model", files, storage_options)
    held: Any = validation and parse_value(validation)
    weights: Any = (False if has_model else None) if sample_weight == "none" else sample_weight
    options = {"groups": groups, "validation": held if validation or has_model else _HELD_OUT}
    rows = {"sample_weight": weights, **options}

    def opened(model: Any) -> Any:
        return model.edit(paths(data), target, **rows, storage_options=storage_options)

    if has_model:
        model = single_tree(dtree.load(files[0]))
        if validation and held is None and getattr(model, "validation", None) is not None:
            raise click.UsageError("The model's own validation rows are always held out.")
        target, start = target or model.target_name_, f"dtree.load({os.path.abspath(files[0])!r})"
        editor = opened(model)
    else:
        given |= {"exclude": parse_names(given["exclude"])} if "exclude" in given else {}
        editor = fit_as_task(
            lambda task: opened(estimator_for("tree", task, given)),
            task or task_implied_by(given),
            paths(data),
            str(target),
            storage_options,
            lambda editor: editor.model.classes_,
        )
        listed = ", ".join(f"{name}={value!r}" for name, value in given.items())
        start = f"dtree.{type(editor.model).__name__}({listed})"
    workbench = Workbench(editor, output, partial(_script, start, data, [target], **rows))
    with Server(workbench, port) as server:
        if workbench.keeper and workbench.keeper.notice:
            click.echo(workbench.keeper.notice, err=True)
        click.echo(f"{server!r}\nSave writes {output}. Ctrl-C stops; your steps are kept.")
        if not no_browser:
            server.open_browser()
        server.wait()
