"""Keeps the scheduler from giving up on dtree's tasks when their workers are lost."""

from typing import Any

from distributed import SchedulerPlugin

from dtree.engine.runner import TASK_PREFIX

# A task that has been on this many workers as they died is taken to be the cause.
MOST_LOSSES = 20


class Recovery(SchedulerPlugin):
    name = "dtree-recovery"
    idempotent = True

    async def start(self, scheduler: Any) -> None:
        self.scheduler = scheduler
        self.excused: set[Any] = set()

    def transition(self, key: Any, start: Any, finish: Any, *args: Any, **details: Any) -> None:
        """A task left with no worker would wait for the one it prefers, even after others join."""
        if finish == "no-worker" and _is_ours(key):
            self.scheduler.tasks[key].worker_restrictions = None

    def remove_worker(self, scheduler: Any, worker: str, **details: Any) -> None:
        """Dask counts a death against every task sent to the worker, and allows only a few."""
        self.excused = {key for key in self.excused if key in scheduler.tasks}
        extra = max(MOST_LOSSES - 1 - scheduler.allowed_failures, 0)
        for task in _our_work(scheduler.tasks):
            if task.suspicious and task.key not in self.excused:
                task.suspicious -= extra
                self.excused.add(task.key)


def _is_ours(key: Any) -> bool:
    return isinstance(key, str) and key.startswith(TASK_PREFIX)


def _our_work(tasks: dict[Any, Any]) -> set[Any]:
    """dtree's tasks, those that use a result or a model of theirs, and all that these need."""
    stack = [
        user for key in filter(_is_ours, tasks) for user in (tasks[key], *tasks[key].dependents)
    ]
    found = set()
    while stack:
        if (task := stack.pop()) not in found:
            found.add(task)
            stack += task.dependencies
    return found
