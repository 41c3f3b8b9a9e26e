"""Tells a watching person what long work is doing."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from numba.core import event

_QUIET_SECONDS = 1.0


class Progress:
    """Reports nothing."""

    def stage(self, name: str, steps: int | None = None) -> None:
        """Begin a stage."""

    def advance(self) -> None:
        """Finish one of its steps."""


class _Bar(Progress):
    """A bar on stderr that appears once the work has taken a moment."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.state: dict[str, Any] = {"description": "Starting", "total": None, "completed": 0}
        self.display: Any = None
        self.timer = threading.Timer(_QUIET_SECONDS, self._appear)
        self.timer.start()

    def _appear(self) -> None:
        from rich import console, progress

        with self.lock:
            self.display = progress.Progress(
                progress.TextColumn("{task.description}"),
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                progress.TimeElapsedColumn(),
                console=console.Console(stderr=True),
                transient=True,
            )
            self.task = self.display.add_task(**self.state)
            self.display.start()

    def stage(self, name: str, steps: int | None = None) -> None:
        with self.lock:
            self.state = {"description": name, "total": steps, "completed": 0}
            if self.display:
                self.display.remove_task(self.task)
                self.task = self.display.add_task(**self.state)

    def advance(self) -> None:
        with self.lock:
            self.state["completed"] += 1
            if self.display:
                self.display.advance(self.task)

    def close(self) -> None:
        self.timer.cancel()
        self.timer.join()
        if self.display:
            self.display.stop()


class _Lines(Progress):
    """A line for each stage, for logs."""

    def stage(self, name: str, steps: int | None = None) -> None:
        print(f"dtree: {name}", file=sys.stderr, flush=True)


class _CompileNotice(event.Listener):
    said = False

    def on_start(self, compiling: event.Event) -> None:
        ours = compiling.data["dispatcher"].py_func.__module__.startswith("dtree.")
        if ours and not _CompileNotice.said:
            _CompileNotice.said = True
            print(
                "dtree: compiling kernels for this machine; later runs skip this.", file=sys.stderr
            )

    def on_end(self, compiling: event.Event) -> None:
        pass


@contextmanager
def reporting(verbose: bool | int | None) -> Iterator[Progress]:
    """With `verbose=None`, show progress only in a terminal or a notebook."""
    watched = (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules
    with ExitStack() as stack:
        if verbose is None or verbose:
            stack.enter_context(event.install_listener("numba:compile", _CompileNotice()))
        if watched and (verbose is None or verbose):
            bar = _Bar()
            stack.callback(bar.close)
            yield bar
        else:
            yield _Lines() if verbose else Progress()
