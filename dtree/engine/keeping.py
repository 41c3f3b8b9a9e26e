"""State that stays in its process and is changed in place, by tasks that return other things.

Dask sends a task's whole result to whoever needs a part of it, and may run a task again at any
time. So a `Kept` travels, and is spilled, without its value, and each task says which turn it
expects. One that finds no value, or another turn's, returns None, as do the tasks that follow it.
The client then makes the state anew.
"""

import uuid
import weakref
from collections.abc import Callable
from typing import Any

from dtree.data.store import current_worker


class _Turns(dict[int, Any]):
    """The value, under the number of the turn that may take it. Empty during a turn."""


_by_token: weakref.WeakValueDictionary[str, _Turns] = weakref.WeakValueDictionary()
# A value lasts as long as its worker knows of the task that made it, even if that is spilled.
_by_task: weakref.WeakKeyDictionary[Any, _Turns] = weakref.WeakKeyDictionary()


class Kept:
    def __init__(self, value: Any) -> None:
        """Made in a task, as its result."""
        self._token, self._turns = uuid.uuid4().hex, _Turns({0: value})
        _by_token[self._token] = self._turns
        if (worker := current_worker()) is not None:
            _by_task[worker.state.tasks[worker.get_current_task()]] = self._turns

    def __getstate__(self) -> dict[str, Any]:
        return {"_token": self._token}

    def use(self, turn: int, function: Callable[..., Any], *args: Any) -> Any:
        """`function(value, *args)`, if the value is here and has had just the turns before."""
        turns = _by_token.get(self._token, _Turns())
        if (value := turns.pop(turn, None)) is None:
            return None
        result = function(value, *args)
        turns[turn + 1] = value
        return result
