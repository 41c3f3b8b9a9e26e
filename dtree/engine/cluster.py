"""Runs tasks on a `distributed` cluster.

Every handle is the future of a pure task, never scattered data, so Dask can compute again
whatever a lost worker held.
"""

import uuid
from collections.abc import Callable, Sequence
from typing import Any

import distributed
import distributed.stealing

import dtree
from dtree.engine.memory import Budget, configured_limit, return_freed_memory
from dtree.engine.runner import Handle, Runner

# Dask starts to spill a worker's results when the process passes this share of its limit.
_BEFORE_SPILLING = 0.7
_WORKER_TIMEOUT = 600

# Evaluated by a builtin, since a function of dtree's could not be unpickled where it is missing.
_ASK_VERSION = (
    "__import__('importlib.util').util.find_spec('dtree') "
    "and getattr(__import__('dtree'), '__version__', None)"
)
_checked_workers: set[tuple[str, str]] = set()
_never_stolen: set[tuple[str, str]] = set()
_MOST_RESTARTS = 20
_WATCH_SECONDS = 0.25


def _forbid_stealing(prefix: str) -> None:
    """An idle worker would take a task and fetch its shards, which look small when on disk."""
    distributed.stealing.fast_tasks.add(prefix)


class _WorkerLostError(Exception):
    pass


class _Opaque:
    """Hides a task's arguments from Dask, which would search them for futures and keys."""

    def __init__(self, function: Callable[..., Any], args: Sequence[Any], limit: int) -> None:
        self.function, self.limit = function, limit
        self.args = [None if _is_future(arg) else arg for arg in args]
        self.places = [i for i, arg in enumerate(args) if _is_future(arg)]

    def __call__(self, *values: Any) -> Any:
        args = list(self.args)
        for place, value in zip(self.places, values, strict=True):
            args[place] = value
        result = self.function(*args)
        return_freed_memory(self.limit)
        return result


def _is_future(arg: Any) -> bool:
    items = arg if type(arg) is list else [arg]
    return any(isinstance(item, distributed.Future) for item in items)


def _identity(value: Any) -> Any:
    return value


class ClusterRunner(Runner):
    is_local = False

    def __init__(self, client: distributed.Client) -> None:
        self.client = client
        self._watched: set[str] = set()
        self.lanes()
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        limit = min(worker["memory_limit"] or 2**62 for worker in workers)
        limit = min(limit, configured_limit() or limit)
        if limit == 2**62:
            limit = min(client.run(distributed.system.memory_limit).values()) // len(workers)
        self.budget = Budget(int(_BEFORE_SPILLING * limit), max(w["nthreads"] for w in workers))

    def lanes(self) -> list[str | None]:
        while not (threads := self.client.nthreads()):
            self.client.wait_for_workers(1, timeout=_WORKER_TIMEOUT)
        self._check_versions([w for w in threads if (self.client.id, w) not in _checked_workers])
        most = max(threads.values())
        return [worker for i in range(most) for worker in sorted(threads) if i < threads[worker]]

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
        name = "dtree_" + getattr(function, "__name__", "task").strip("_")
        futures = list(filter(_is_future, args))
        if worker and futures and (self.client.id, name) not in _never_stolen:
            self.client.run_on_scheduler(_forbid_stealing, name)
            _never_stolen.add((self.client.id, name))
        future = self.client.submit(
            _Opaque(function, args, self.budget.limit),
            *futures,
            key=f"{name}-{uuid.uuid4().hex}",
            workers=[worker] if worker else None,
            allow_other_workers=bool(worker),
        )
        return self._track(future)

    def submit_delayed(self, values: Sequence[Any]) -> list[Handle]:
        return [self._track(future) for future in self.client.compute(list(values))]

    def share(self, value: Any) -> Handle:
        return self.submit(_identity, value)

    def restarting(self, work: Callable[[], Any], lasting: list[Handle]) -> Any:
        for _ in range(_MOST_RESTARTS):
            self._watched = set(filter(None, self.lanes()))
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
            f"Workers were lost {_MOST_RESTARTS} times in one step of the fit. If their logs show "
            "that they ran out of memory, set dtree.memory-limit below their own limit."
        )

    def _watch(self, handles: Sequence[Handle]) -> None:
        while self._watched:
            try:
                distributed.wait(handles, timeout=_WATCH_SECONDS)
                return
            except TimeoutError:
                if self._watched - self.client.nthreads().keys():
                    raise _WorkerLostError from None

    def wait(self, handles: Sequence[Handle], on_done: Callable[[], None] | None = None) -> None:
        self._watch(handles)
        for future in distributed.as_completed(handles):
            if future.status in ("error", "cancelled"):
                future.result()
            if on_done:
                on_done()

    def gather(self, handles: Sequence[Handle]) -> list[Any]:
        self._watch(handles)
        return self.client.gather(list(handles))

    def holders(self, handles: Sequence[Handle]) -> list[str | None]:
        places = self.client.who_has(list(handles))
        return [min(places.get(handle.key, ()), default=None) for handle in handles]
