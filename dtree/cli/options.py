"""Options that several commands share."""

import functools
import gc
import json
from collections.abc import Callable
from contextlib import ExitStack
from importlib import import_module
from typing import Any

import click

import dtree

_WORDS = {"none": None, "true": True, "false": False}


def parse_value(text: str) -> Any:
    """A parameter as typed: none, true, false, a number, JSON, or else the text itself."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for parse in (int, float, json.loads):
        try:
            return parse(text)
        except ValueError:
            continue
    return text


def parse_names(text: str) -> list[str]:
    """Column names with commas between them, or as a JSON list."""
    listed = parse_value(text)
    return listed if isinstance(listed, list) else [name.strip() for name in text.split(",")]


def _json_object(ctx: click.Context, option: click.Parameter, text: str | None) -> Any:
    if text is not None and not isinstance(parse_value(text), dict):
        raise click.BadParameter("must be a JSON object.")
    return text and json.loads(text)


data_argument = click.argument("data", nargs=-1, required=True)
model_argument = click.argument("model", type=click.Path(exists=True, dir_okay=False))


def paths(data: tuple[str, ...]) -> str | list[str]:
    return data[0] if len(data) == 1 else list(data)


def takes_labels(function: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options that describe labelled DATA, and load MODEL.

    In their place the command takes `loaded`, and `rows`: X, y and the weights, or else nothing.
    """

    @click.option("--target", "-t", metavar="COLUMN", help="By default, the model's own target.")
    @click.option(
        "--sample-weight",
        metavar="COLUMN",
        help="The column of row weights, or none; by default, the model's own.",
    )
    @click.option(
        "--pos-label",
        metavar="CLASS",
        help="The class that rates are about; by default, the rarest class in training.",
    )
    @functools.wraps(function)
    def command(target: str | None, sample_weight: str | None, **given: Any) -> Any:
        data, loaded = given["data"], dtree.load(given["model"])
        if not (data or given.get("holdouts")) and (target or sample_weight):
            raise click.UsageError("--target and --sample-weight need DATA.")
        weights = False if sample_weight == "none" else sample_weight
        rows: tuple[Any, ...]
        rows = (paths(data), target or loaded.target_name_, weights) if data else ()
        if given.get("holdouts") and not data:
            rows = (None, target, weights)
        return function(loaded=loaded, rows=rows, **given)

    return command


def prints_summary(function: Callable[..., Any]) -> Callable[..., Any]:
    """Add --json and --html, and give the `Summary` that the command returns in that form."""

    @click.option("--json", "as_json", is_flag=True, help="Print every figure and table as JSON.")
    @click.option("--html", type=click.Path(dir_okay=False), help="Also write it as this page.")
    @functools.wraps(function)
    def command(as_json: bool, html: str | None, **given: Any) -> Any:
        from dtree.cli.outputs import check_destination
        from dtree.tree.atomic import replacing

        if html:
            inputs = [*given["data"], *given.get("reference", ()), given["model"]]
            inputs += [given["other"]] if "other" in given else []
            check_destination(html, "html", inputs, given["storage_options"])
        summary = function(**given)
        if html:
            with replacing(html, "html") as draft:
                draft.write_bytes(summary.to_html().encode())
        click.echo(summary.to_json() if as_json else repr(summary))
        return summary

    return command


def single_tree(model: Any) -> Any:
    if model._predictor.is_ensemble:
        raise click.UsageError(f"This needs a single tree, not a {type(model).__name__}.")
    return model


def _start_collecting() -> None:
    """Work on data needs the garbage collector, which `run` stops while libraries are imported."""
    if not gc.isenabled():
        import_module("dtree.estimators.trees")
        gc.freeze()
        gc.enable()


async def _kill_workers(cluster: Any) -> None:
    """Closing the cluster would give their running tasks some seconds to finish."""
    import asyncio
    import logging

    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # It would report the haste.
    await asyncio.gather(*(nanny.close(timeout=0.1) for nanny in cluster.workers.values()))


def reads_data(function: Callable[..., None]) -> Callable[..., None]:
    """Add the options that say where work runs, and run the command there.

    The command itself takes `storage_options`.
    """

    @click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
    @click.option("--workers", type=click.IntRange(1), help="Run on this many local processes.")
    @click.option("--memory-limit", metavar="SIZE", help="For each process, such as 2GB.")
    @click.option(
        "--storage-options",
        metavar="JSON",
        envvar="DTREE_STORAGE_OPTIONS",
        show_envvar=True,
        callback=_json_object,
        help="For fsspec, to reach a URL.",
    )
    @functools.wraps(function)
    def command(
        scheduler: str | None, workers: int | None, memory_limit: str | None, **given: Any
    ) -> None:
        import dask

        from dtree.native.limits import configured_limit

        if scheduler and workers:
            raise click.UsageError("Give --scheduler or --workers, not both.")
        _start_collecting()
        with ExitStack() as stack:
            if memory_limit:
                stack.enter_context(dask.config.set({"dtree.memory-limit": memory_limit}))
            limit = configured_limit()
            if scheduler or workers:
                from distributed import Client, LocalCluster

                cluster: Any = scheduler or stack.enter_context(
                    LocalCluster(
                        n_workers=workers,
                        memory_limit=limit or "auto",
                        host="127.0.0.1",
                        dashboard_address=None,
                        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                    )
                )
                stack.enter_context(Client(cluster))
                stack.enter_context(dask.config.set({"dtree.local-rows": 0}))  # It was asked for.
            try:
                function(**given)
            except KeyboardInterrupt:
                if workers:
                    cluster.sync(_kill_workers, cluster)
                raise

    return command
