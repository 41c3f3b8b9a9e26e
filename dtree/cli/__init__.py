"""The `dtree` command. Each subcommand is a module, imported only when it is run."""

import atexit
import gc
import os
import sys
import warnings
from importlib import import_module
from typing import Any

import click

import dtree
from dtree.cli.deferring import defer

_COMMANDS = {
    "demo": "Make a table of loans, fit a tree to it and show the result.",
    "fit": "Fit a model to parquet, CSV, Excel or SAS data.",
    "predict": "Write a model's predictions to parquet or CSV.",
    "show": "Print a model.",
    "prune": "Cut a tree back to a smaller one.",
    "edit": "Build or change a tree by point and click, in a browser.",
    "evaluate": "Score models on labelled data.",
    "segments": "List a tree's leaves, riskiest first.",
    "cutoffs": "Show what each threshold on a probability would do.",
    "monitor": "Measure how far new data has drifted from the training rows.",
    "diff": "Show what changed between two trees.",
    "stability": "Show how often a tree's splits recur on resampled rows.",
    "decide": "Give a model a threshold, or its leaves names and actions.",
    "report": "Write a model's report as one HTML file.",
    "export": "Write a model as SQL, Python, PMML, ONNX, rules, DOT or SVG.",
    "compile": "Fill the kernel cache, for an image or a read-only install.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in _COMMANDS:
            return None
        command = import_module(f"dtree.cli.{name}").command
        command.help = command.help or _COMMANDS[name]
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            try:
                return super().invoke(ctx)
            except (BrokenPipeError, click.exceptions.Exit, click.Abort):
                raise
            except (
                ValueError,
                TypeError,
                OSError,
                RuntimeError,
                ImportError,
                MemoryError,
            ) as error:
                if os.environ.get("DTREE_TRACEBACK"):
                    raise
                raise click.ClickException(_one_line(str(error) or type(error).__name__)) from None


def _one_line(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in " ".join(text.split()))


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    click.echo(f"Warning: {_one_line(str(message))}", err=True)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(dtree.__version__, prog_name="dtree")
def main() -> None:
    """Exact, readable decision trees for parquet data of any size."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")


def run() -> None:
    """`main` as a process of its own."""
    # Most of a short command's time goes on importing, which makes many objects that last. Python
    # would search them for cycles, until `reads_data` lets it, and take them apart on leaving.
    gc.disable()
    status = [0]
    atexit.register(_leave, status)  # First, so that it runs after the libraries have tidied up.
    # Each copy of OpenBLAS would start threads that spin, and that dtree never uses.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    defer("scipy.stats")  # Importing scikit-learn would spend half its time on this.
    try:
        main(prog_name="dtree")
    except BaseException as ending:
        if isinstance(ending, SystemExit) and isinstance(ending.code or 0, int):
            status[0] = int(ending.code or 0)
        else:
            atexit.unregister(_leave)
        raise


def _leave(status: list[int]) -> None:
    """Also spares tasks that Ctrl-C left running from having their libraries taken apart."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status[0])
