"""Runs tasks on a `distributed` cluster.

Every handle is the future of a pure task, never scattered data, so Dask can compute again
whatever a lost worker held.
"""

import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import distributed
import distributed.stealing
from distributed.utils import set_thread_state

import dtree
from dtree.engine.memory import (
    Budget,
    bounding_mapped_pages,
    plan_budget,
    return_freed_memory,
    worker_limit,
)
from dtree.engine.recovery import MOST_LOSSES, Recovery
from dtree.engine.runner import TASK_PREFIX, Handle, Runner, identity, task_key, tidy_after
from dtree.engine.sending import Outbox, Remote
from dtree.engine.spreading import Host, hosted
from dtree.native.limits import configured_limit

_NOTICE_SECONDS, _WORKER_TIMEOUT = 10, 600  # With no workers, until a warning and an error.

# Evaluated by a builtin, since a function of dtree's could not be unpickled where it is missing.
_ASK_VERSION = (
    "__import__('importlib.util').util.find_spec('dtree') "
    "and getattr(__import__('dtree'), '__version__', None)"
)
_checked_workers: set[tuple[str, str]] = set()
_never_stolen: set[tuple[str, str]] = set()
_recovering: set[str] = set()
_WATCH_SECONDS = 0.25
_AFTER_LOSSES = (
    "Their logs should show why. If they ran out of memory, set dtree.memory-limit below their "
    "own limit."
)


def _forbid_stealing(prefix: str) -> None:
    """An idle worker would take a task and fetch its shards, which look small when on disk."""
    distributed.stealing.fast_tasks.add(prefix)


class _WorkerLostError(Exception):
    pass


class _Vacancy:
    """Times a spell in which the cluster has no workers."""

    def __init__(self) -> None:
        self.since, self.is_told = time.monotonic(), False

    def check(self) -> None:
        seconds = time.monotonic() - self.since
        if seconds > _WORKER_TIMEOUT:
            raise TimeoutError(
                f"The cluster has had no workers for {_WORKER_TIMEOUT} seconds. Start some, or "
                "close the client to run on threads."
            )
        if seconds > _NOTICE_SECONDS and not self.is_told:
            self.is_told = True
            message = (
                f"The cluster has no workers. Waiting up to {_WORKER_TIMEOUT} seconds for one."
            )
            warnings.warn(message, stacklevel=2)


# A worker may have more threads than its memory has room for. The others wait their turn.
_turns = cache(threading.Semaphore)


class _WorkerHost(Host):
    def __init__(self, budget: Budget) -> None:
        self.worker, self.limit = distributed.get_worker(), budget.limit
        self.n_threads = min(self.worker.state.nthreads, budget.n_threads)
        self.turns = _turns(budget.n_threads)

    def run_part(self, part: Callable[[], Any]) -> Any:
        # The state tells the part which worker it is in, and so where to spill.
        with self.turns, set_thread_state(execution_state=self.worker.execution_state):
            started, value = time.perf_counter(), part()
            tidy_after(started, self.limit)
        return value

    @contextmanager
    def waiting(self) -> Iterator[None]:
        self.turns.release()
        try:
            yield
        finally:
            self.turns.acquire()


class _Opaque:
    """Hides a task's arguments from Dask, which would search them for futures and keys."""

    def __init__(self, function: Callable[..., Any], args: Sequence[Any], budget: Budget) -> None:
        self.function, self.budget = function, budget
        self.args = [None if _is_remote(arg) else arg for arg in args]
        self.places = [i for i, arg in enumerate(args) if _is_remote(arg)]

    def __call__(self, *values: Any) -> Any:
        args = list(self.args)
        for place, value in zip(self.places, values, strict=True):
            args[place] = value
        host = _WorkerHost(self.budget)
        with host.turns, bounding_mapped_pages(self.budget.limit), hosted(host):
            result = self.function(*args)
            return_freed_memory(self.budget.limit)
        return result


def _is_remote(arg: Any) -> bool:
    items = arg if type(arg) is list else [arg]
    return any(isinstance(item, Remote) for item in items)


def _has_ended(future: distributed.Future, on_done: Callable[[], None] | None) -> bool:
    """Raises the task's error, if it has one."""
    if not future.done():
        return False
    if future.status in ("error", "cancelled"):
        try:
            future.result()
        except distributed.KilledWorker as error:
            raise RuntimeError(
                f"Worker after worker died while it had the task {error.task!r}, most recently "
                f"{error.last_worker.address}. {_AFTER_LOSSES}"
            ) from None
    if on_done:
        on_done()
    return True


class ClusterRunner(Runner):
    is_local = False

    def __init__(self, client: distributed.Client) -> None:
        self.client, self._outbox = client, Outbox(client)
        self._watched: set[str] = set()
        while not (workers := client.scheduler_info(n_workers=-1)["workers"].values()):
            self._ask_for_a_worker()
        limit = min((w["memory_limit"] for w in workers if w["memory_limit"]), default=0)
        limit = limit or configured_limit()
        if not limit:
            limit = min(client.run(distributed.system.memory_limit).values()) // len(workers)
        self.budget = plan_budget(worker_limit(limit), max(w["nthreads"] for w in workers))
        self.threads()
        if client.id not in _recovering:
            client.register_plugin(Recovery())
            _recovering.add(client.id)

    def threads(self) -> list[str | None]:
        while not (threads := self.client.nthreads()):
            self._ask_for_a_worker()
        self._check_versions([w for w in threads if (self.client.id, w) not in _checked_workers])
        most = self.budget.n_threads
        return [worker for i in range(most) for worker in sorted(threads) if i < threads[worker]]

    def _ask_for_a_worker(self) -> None:
        """An adaptive cluster starts one only for a task that is waiting."""
        demand, vacancy = (
            self.client.submit(int, key=task_key("demand")),
            _Vacancy(),
        )
        try:
            while not self.client.nthreads():
                vacancy.check()
                time.sleep(_WATCH_SECONDS)
        finally:
            demand.release()

    def _check_versions(self, workers: list[str]) -> None:
        if not workers:
            return
        answers = self.client.run(eval, _ASK_VERSION, {}, workers=workers, on_error="ignore")
        for worker, version in answers.items():
            if version != dtree.__version__:
                raise RuntimeError(
                    f"Worker {worker} has {f'dtree {version}' if version else 'no dtree'}, but "
                    f"this process has dtree {dtree.__version__}. Install the same version of "
                    "dask-dtree on the scheduler and every worker."
                )
            _checked_workers.add((self.client.id, worker))

    def submit(self, function: Callable[..., Any], *args: Any, worker: str | None = None) -> Handle:
        name = getattr(function, "__name__", "task").strip("_")
        inputs = list(filter(_is_remote, args))
        if worker and inputs and (self.client.id, name) not in _never_stolen:
            self.client.run_on_scheduler(_forbid_stealing, TASK_PREFIX + name)
            _never_stolen.add((self.client.id, name))
        call = _Opaque(function, args, self.budget)
        return self._track(self._outbox.add(task_key(name), call, inputs, worker))

    def submit_delayed(self, values: Sequence[Any]) -> list[Handle]:
        futures = self.client.compute(list(values))
        return [self._track(Remote(future.key, self._outbox, future)) for future in futures]

    def _futures(self, handles: Sequence[Handle]) -> list[Any]:
        if any(isinstance(handle, Remote) and handle.future is None for handle in handles):
            self._outbox.send()
        return [handle.future if isinstance(handle, Remote) else handle for handle in handles]

    def share(self, value: Any) -> Handle:
        return self.submit(identity, value)

    def restarting(self, work: Callable[[], Any], lasting: list[Handle]) -> Any:
        for _ in range(MOST_LOSSES):
            self._watched = set(filter(None, self.threads()))
            earlier = {handle.key for handle in self._handles}
            try:
                return work()
            except _WorkerLostError:
                kept = earlier | {handle.key for handle in lasting}
                for handle in [handle for handle in self._handles if handle.key not in kept]:
                    handle.release()
            finally:
                self._watched = set()
        raise RuntimeError(
            f"Workers were lost {MOST_LOSSES} times in one step of the fit. {_AFTER_LOSSES}"
        )

    def wait(self, handles: Sequence[Handle], on_done: Callable[[], None] | None = None) -> None:
        pending, vacancy = self._futures([h for h in handles if isinstance(h, Remote)]), None
        while pending := [future for future in pending if not _has_ended(future, on_done)]:
            try:
                pending[-1].exception(_WATCH_SECONDS)
                continue
            except TimeoutError as error:
                # Dask keeps the error, whose frames would keep our callers' shards on the workers.
                error.__traceback__ = None
            workers = self.client.nthreads()
            if self._watched - workers.keys():
                raise _WorkerLostError
            if vacancy := None if workers else vacancy or _Vacancy():
                vacancy.check()

    def gather(self, handles: Sequence[Handle]) -> list[Any]:
        self.wait(handles)
        return self.client.gather(self._futures(handles))

    def holders(self, handles: Sequence[Handle]) -> list[str | None]:
        places = self.client.who_has(self._futures(handles))
        return [min(places.get(handle.key, ()), default=None) for handle in handles]
