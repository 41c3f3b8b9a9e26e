"""Fits across a real network stack, with no shared disk, and cuts a worker off. Linux, as root.

The first machine has the client, the scheduler and a web server for the data. Each other has a
worker, to which the data's folder looks empty.
"""

import argparse
import asyncio
import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from benchmarks import shapes
from benchmarks.harness import best_of, print_table
from benchmarks.namespaces import Machine, machines

_N_WORKERS, _N_FILES, _DELAY = 3, 32, 0.001
_SCHEDULER_PORT, _DATA_PORT = 8786, 8000
# The stage at which the link is cut, and how many stages of that name go before it.
_CUTS = {
    "exact": ("Growing level", 4),
    "binned": ("Encoding", 0),
    "default": ("Growing", 2),
    "boosting": ("Boosting", 0),
    "forest": ("Growing", 0),
}
_INTO_THE_STAGE = 0.05  # Seconds, so that tasks are running and results on their way.


def _serve(folder: Path, address: str) -> None:
    from aiohttp import web

    async def start() -> None:
        application = web.Application()
        application.router.add_static("/", folder)
        await (runner := web.AppRunner(application, access_log=None)).setup()
        await web.TCPSite(runner, address, _DATA_PORT).start()

    loop = asyncio.new_event_loop()
    loop.run_until_complete(start())
    threading.Thread(target=loop.run_forever, daemon=True).start()


def _round_trip(address: str) -> float:
    """The seconds that a TCP handshake takes."""
    return best_of(20, lambda: socket.create_connection((address, _DATA_PORT)).close())[0]


def _fit_with_cut(model: str, urls: list[str], victim: Machine) -> tuple[float, Any]:
    from benchmarks.work import fit
    from dtree.engine.progress import Progress

    (name, n_before), seen = _CUTS[model], []
    cut = threading.Timer(_INTO_THE_STAGE, victim.set_link, [False])

    def count_stages(_: Any, stage: str, *steps: Any) -> None:
        if stage.startswith(name):
            seen.append(stage)
            if len(seen) == n_before + 1:
                cut.start()

    with mock.patch.object(Progress, "stage", count_stages):
        timed = best_of(1, fit, model, urls)
    if not cut.finished.is_set():
        raise RuntimeError(f"The fit of {model} ended before the link was cut. Give it more rows.")
    return timed


def _lead(
    models: Sequence[str], folder: Path, scratch: Path, head: Machine, others: list[Machine]
) -> None:
    from distributed import Client, LocalCluster

    from benchmarks.work import fit

    _serve(folder, head.address)
    names = sorted(path.name for path in folder.glob("*.parquet"))
    urls = [f"http://{head.address}:{_DATA_PORT}/{name}" for name in names]
    held_out, expected = shapes.held_out("dense"), {}
    for model in models:
        expected[model] = fit(model, folder).predict_proba(held_out)

    with ExitStack() as stack:
        cluster = LocalCluster(
            n_workers=0,
            host=head.address,
            scheduler_port=_SCHEDULER_PORT,
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        )
        client = stack.enter_context(Client(stack.enter_context(cluster)))

        def start_worker(machine: Machine) -> Any:
            command = ["-m", "distributed.cli.dask_worker", cluster.scheduler_address]
            command += ["--host", machine.address, "--nthreads", 1, "--memory-limit", "3GB"]
            command += ["--no-nanny", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            settings = {"DASK_LOGGING__DISTRIBUTED": "critical"}
            private = [folder, scratch]
            return stack.enter_context(
                machine.running(*command, private=private, env=os.environ | settings)
            )

        def rows() -> Iterator[list[Any]]:
            for model in models:
                process = start_worker(victim)
                client.wait_for_workers(len(others), timeout=300)
                if any(client.run(os.listdir, folder).values()):
                    raise RuntimeError("A worker can see the data's files.")
                delay = min(client.run(_round_trip, head.address).values())
                whole, first = best_of(2, fit, model, urls)
                with_cut, second = _fit_with_cut(model, urls, victim)
                same = all(
                    np.array_equal(own.predict_proba(held_out), expected[model])
                    for own in (first, second)
                )
                n_left = len(client.nthreads())
                yield [model, f"{1e3 * delay:.1f}", f"{whole:.1f}", f"{with_cut:.1f}", n_left, same]
                if not same:
                    raise RuntimeError(f"Across the network, {model} gave another model.")
                process.kill()
                victim.set_link(True)

        victim, *rest = others
        for machine in rest:
            start_worker(machine)
        header = ["round trip, ms", "seconds", "with a link cut", "workers left"]
        print_table(["model", *header, "same as on threads"], rows())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=_CUTS, default=list(_CUTS))
    parser.add_argument("--rows", type=int, default=3_000_000)
    parser.add_argument("--inside", nargs="+", help=argparse.SUPPRESS)
    given = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that everything is taken down.
    folder = shapes.parquet("dense", given.rows, _N_FILES)
    if given.inside:
        head, *others = (Machine(*own.split("=")) for own in given.inside)
        return _lead(given.models, folder, Path(tempfile.gettempdir()), head, others)
    with tempfile.TemporaryDirectory() as scratch, machines(1 + _N_WORKERS, _DELAY) as made:
        arguments = "-m", __spec__.name, *sys.argv[1:], "--inside", *map("=".join, made)
        folders = {"TMPDIR": scratch, "DTREE_BENCH_DIR": str(shapes.FOLDER)}
        with made[0].running(*arguments, env=os.environ | folders) as lead:
            sys.exit(lead.wait())


if __name__ == "__main__":
    main()
