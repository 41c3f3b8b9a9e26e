"""`dtree demo`."""

import time
from pathlib import Path
from typing import Any

import click
import pyarrow.parquet as pq

import dtree
from dtree.cli.options import reads_data
from dtree.datasets import make_loans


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
    """Write a synthetic table of loans, fit a tree, score it on held-out rows and report."""
    folder.mkdir(parents=True, exist_ok=True)
    training, held_out = folder / "loans.parquet", make_loans(rows // 5, seed=1)
    pq.write_table(make_loans(rows), training, row_group_size=250_000)
    pq.write_table(held_out, folder / "holdout.parquet")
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
