"""Counts a fit's work as threads and workers are added, which needs no more cores than one has."""

import argparse
import heapq
import pickle
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import dask.threaded
from dask.task_spec import Task
from dask.utils import key_split
from distributed.comm.tcp import TCP

import dtree
from benchmarks import shapes
from benchmarks.clusters import workers
from benchmarks.harness import print_table
from dtree.engine import pool
from dtree.engine.cluster import ClusterRunner
from dtree.engine.crew import Crew
from dtree.ensemble.boosting import in_memory

MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "exact": ("DecisionTreeClassifier", {"max_depth": 10}),
    "binned": ("DecisionTreeClassifier", {"max_depth": 10, "max_bins": 256}),
    "default": ("DecisionTreeClassifier", {}),
    "full": ("DecisionTreeClassifier", {"max_depth": None}),
    "forest": ("RandomForestClassifier", {"n_estimators": 20, "max_samples": 0.1}),
    "100 trees": ("RandomForestClassifier", {"max_samples": 0.05}),
    "boosting": ("GradientBoostingClassifier", {"n_estimators": 10, "max_depth": 6}),
}
_N_FILES = 32
_REPEATS = 3  # The least is taken, since fresh pages can double one fit's CPU time.


def fit(model: str, folder: Path, **more: Any) -> Any:
    kind, options = MODELS[model]
    return getattr(dtree, kind)(**options | more, verbose=False).fit(folder, "y")


class Stage(NamedTuple):
    """Tasks, or the parts of one, that are handed to the threads together."""

    seconds: dict[Any, float]  # Each task's CPU time.
    needs: dict[Any, set[Any]]
    in_arrow: float  # CPU time of other threads outside the tasks, such as Arrow's readers.

    def span(self, n_cores: int) -> float:
        """Its length if each task takes the first free core once its inputs are ready."""
        free, ends = [0.0] * n_cores, {}
        for key in TopologicalSorter(self.needs).static_order():
            start = max([heapq.heappop(free), *(ends[other] for other in self.needs[key])])
            ends[key] = start + self.seconds[key]
            heapq.heappush(free, ends[key])
        return max(free) + self.in_arrow / n_cores


@dataclass
class Trace:
    """The stages of several tasks. All other CPU time is serial, their scheduling included."""

    seconds: float = 0.0
    stages: list[Stage] = field(default_factory=list)

    @property
    def serial(self) -> float:
        return self.seconds - sum(stage.span(1) for stage in self.stages)

    def critical_path(self, n_cores: int) -> float:
        return self.serial + sum(stage.span(n_cores) for stage in self.stages)


@contextmanager
def tracing() -> Iterator[Trace]:
    trace, get, side_by_side, running = Trace(), dask.threaded.get, pool.side_by_side, []

    @contextmanager
    def stage(needs: dict[Any, set[Any]]) -> Iterator[Callable[..., Any]]:
        """Yields `timed(key, function, *inputs)`. Tasks inside a task are part of that task."""
        seconds, by_caller, caller = {}, [], threading.get_ident()

        def timed(key: Any, function: Callable[..., Any], *inputs: Any) -> Any:
            started = time.thread_time()
            result = function(*inputs)
            seconds[key] = time.thread_time() - started
            if threading.get_ident() == caller:
                by_caller.append(seconds[key])
            return result

        if running or len(needs) < 2:
            yield timed
            return
        running.append(time.process_time() - time.thread_time())
        yield timed
        elsewhere = time.process_time() - time.thread_time() - running.pop() + sum(by_caller)
        trace.stages.append(Stage(seconds, needs, max(elsewhere - sum(seconds.values()), 0)))

    def traced_get(graph: dict[Any, Task], *args: Any, **options: Any) -> Any:
        with stage({key: set(task.dependencies) for key, task in graph.items()}) as timed:
            tasks = {k: Task(k, partial(timed, k, t.func), *t.args) for k, t in graph.items()}
            return get(tasks, *args, **options)

    def traced_calls(calls: Sequence[Any], *args: Any, **options: Any) -> Any:
        with stage({i: set() for i in range(len(calls))}) as timed:
            return side_by_side(
                [partial(timed, *own) for own in enumerate(calls)], *args, **options
            )

    def traced_work(hand: Any, most: int) -> None:
        """A crew's threads share out items as they come, so one does them all and times each."""
        crew, seconds, has_more = hand.shared.crew, {}, work(hand, 0) and most != 0
        while has_more:
            step, started = crew.first, time.thread_time()
            has_more = work(hand, 1)
            seconds[len(seconds)] = time.thread_time() - started
            if crew.first != step:
                if len(seconds) > 1:
                    trace.stages.append(Stage(seconds, {key: set() for key in seconds}, 0))
                seconds = {}

    run_crew, work = Crew.run, in_memory.work

    def alone(crew: Crew, lead: Callable[[], Any], _: Any) -> Any:
        run_crew(Crew(len(crew.locks)), int, int)  # For the cost of starting its threads.
        return lead()

    with (
        mock.patch.object(Crew, "run", alone),
        mock.patch.object(in_memory, "work", traced_work),
        mock.patch("dask.threaded.get", traced_get),
        mock.patch.object(pool, "side_by_side", traced_calls),
    ):
        started = time.process_time()
        yield trace
        trace.seconds = time.process_time() - started


def traced_fit(model: str, folder: Path, n_threads: int) -> Trace:
    with tracing() as trace:
        fit(model, folder, n_jobs=n_threads)
    return trace


def threads(models: Sequence[str], n_rows: int, counts: Sequence[int] | None) -> None:
    """The speed-up is the first count's CPU time over the critical path with a core a thread."""
    folder, small = shapes.parquet("dense", n_rows, _N_FILES), shapes.parquet("dense", 150_000)

    def rows() -> Iterator[list[Any]]:
        for model in models:
            for n_threads in 2, 16:  # Between them, they load every kernel.
                fit(model, small if n_rows > 150_000 else folder, n_jobs=n_threads)
            first = 0.0
            for n_threads in counts or (2, 16, 64):
                traces = [traced_fit(model, folder, n_threads) for _ in range(_REPEATS)]
                trace = min(traces, key=lambda own: own.seconds)
                first, path = first or trace.seconds, trace.critical_path(n_threads)
                yield [
                    model,
                    n_threads,
                    f"{trace.seconds:.2f}",
                    f"{trace.seconds / first:.2f}x",
                    f"{trace.serial / trace.seconds:.1%}",
                    f"{path:.2f}",
                    f"{first / path:.1f}x",
                ]

    header = ["threads", "CPU s", "growth", "serial", "critical path, s", "projected speed-up"]
    print_table([f"{n_rows:,} rows", *header], rows())


@contextmanager
def counting(scheduler: Any) -> Iterator[tuple[Counter[str], Counter[str]]]:
    """Tasks by name, and bytes: those written to any socket, and those that the client gathers."""
    tasks: Counter[str] = Counter()
    n_bytes: Counter[str] = Counter()
    write, gather, finish = TCP.write, ClusterRunner.gather, scheduler.stimulus_task_finished

    async def counted_write(*args: Any, **options: Any) -> int:
        written = await write(*args, **options)
        n_bytes["sockets"] += written
        return written

    def counted_gather(*args: Any) -> list[Any]:
        values = gather(*args)
        n_bytes["client"] += len(pickle.dumps(values))
        return values

    def counted_finish(**details: Any) -> Any:
        tasks[key_split(details["key"])] += 1
        return finish(**details)

    with (
        mock.patch.object(TCP, "write", counted_write),
        mock.patch.object(ClusterRunner, "gather", counted_gather),
        mock.patch.object(scheduler, "stimulus_task_finished", counted_finish),
    ):
        yield tasks, n_bytes


def cluster(models: Sequence[str], n_rows: int, counts: Sequence[int] | None) -> None:
    """Workers of 4 threads and 16 GB. They share this process, and talk through TCP."""
    folder = shapes.parquet("dense", n_rows, _N_FILES)

    def rows() -> Iterator[list[Any]]:
        for n_workers in counts or (2, 8, 32):
            with workers(n_workers, "16GB", 4, processes=False, protocol="tcp") as client:
                for model in models:
                    with counting(client.cluster.scheduler) as (tasks, n_bytes):
                        fit(model, folder)
                    most = tasks.most_common(4)
                    yield [
                        model,
                        n_workers,
                        tasks.total(),
                        f"{n_bytes['sockets'] / 1e6:.0f}",
                        f"{n_bytes['client'] / 1e6:.1f}",
                        ", ".join(f"{n} {name.removeprefix('dtree_')}" for name, n in most),
                    ]

    header = ["workers", "tasks", "MB sent", "MB to the client", "commonest tasks"]
    print_table([f"{n_rows:,} rows", *header], rows())


def main() -> None:
    parts = {part.__name__: part for part in (threads, cluster)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--rows", type=int, default=3_000_000)
    parser.add_argument("--counts", nargs="+", type=int, help="of threads, or of workers")
    given = parser.parse_args()
    parts[given.part](given.models, given.rows, given.counts)


if __name__ == "__main__":
    main()
