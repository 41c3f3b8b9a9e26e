"""`dtree demo`."""

import time
from pathlib import Path
from typing import Any

import click
import pyarrow.parquet as pq

import dtree
from dtree.cli.options import reads_data
from dtree.datasets import make_applicants, make_loans
from dtree.tree.atomic import replacing

_TABLES = ("loans.parquet", "holdout.parquet")
_MARK = {b"dtree": b"demo"}
_MOST_APPLICANTS = 100_000


def _check_folder(folder: Path) -> None:
    """Only an earlier demo's files are replaced."""
    tables = [folder / name for name in _TABLES if (folder / name).exists()]
    results = [folder / name for name in ("loans.dtree", "report.html") if (folder / name).exists()]
    for path in [table for table in tables if not _is_marked(table)] if tables else results:
        raise FileExistsError(
            f"The demo would replace {path}. Choose another --folder, or delete that file first."
        )


def _is_marked(path: Path) -> bool:
    try:
        return pq.read_schema(path).metadata == _MARK
    except ValueError:
        return False


def _compare_small_tree(n_rows: int) -> None:
    """A tree of three leaves, beside a greedy one of the size that does best."""
    rows, held_out = make_applicants(n_rows), make_applicants(n_rows, seed=1)
    small = dtree.DecisionTreeClassifier(
        max_leaf_nodes=3, max_terms=2, distance_features=["east", "north"], n_candidates=8
    ).fit(rows, "status")
    accuracy = small.evaluate(held_out, "status").accuracy
    click.echo(
        f"On {n_rows:,} synthetic applicants, linear and distance splits reach a held-out accuracy "
        f"of {accuracy:.1%}:\n\n{small.to_text()}\n"
    )
    greedy = dtree.DecisionTreeClassifier().fit(rows, "status")
    click.echo(
        f"A greedy tree on single columns needs {greedy.get_n_leaves()} leaves for "
        f"{greedy.evaluate(held_out, 'status').accuracy:.1%}. It begins:\n\n"
        f"{greedy.to_text(max_depth=2)}\n"
    )


@click.command()
@click.option("--rows", type=click.IntRange(1000), default=1_000_000, show_default=True)
@click.option(
    "--folder",
    type=click.Path(file_okay=False, path_type=Path),
    default="dtree-demo",
    show_default=True,
    help="Where to write the data, the model and its report.",
)
@reads_data
def command(rows: int, folder: Path, storage_options: dict[str, Any] | None) -> None:
    """Show a small tree beside a greedy one. Then write synthetic loans, fit, score and report."""
    _check_folder(folder)
    _compare_small_tree(min(rows, _MOST_APPLICANTS))
    folder.mkdir(parents=True, exist_ok=True)
    training, held_out = folder / "loans.parquet", make_loans(rows // 5, seed=1)
    for name, table in zip(_TABLES, (make_loans(rows), held_out), strict=True):
        with replacing(folder / name, "parquet") as draft:
            pq.write_table(table.replace_schema_metadata(_MARK), draft, row_group_size=250_000)
    click.echo(f"Wrote {rows:,} synthetic loans to {training}.")
    started = time.perf_counter()
    model = dtree.DecisionTreeClassifier(max_leaf_nodes=12).fit(training, "status")
    click.echo(f"Fitted in {time.perf_counter() - started:.1f} s.\n\n{model.to_text()}\n")
    model.save(folder / "loans.dtree")
    fit = model.evaluate(held_out, "status")
    click.echo(f"On {fit.rows:,} held-out loans: accuracy {fit.accuracy:.1%}, AUC {fit.auc:.3f}.")
    click.echo(f"Saved the model to {folder / 'loans.dtree'}.")
    model.to_html(held_out, "status", path=folder / "report.html")
    click.echo(f"Open {folder / 'report.html'} in a browser for its report.")
