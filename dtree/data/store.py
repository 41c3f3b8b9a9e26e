"""Keeps arrays in memory while a budget lasts, and past it in a temporary file.

The file has no name, so the system reclaims it however the process ends.
"""

import errno
import mmap
import os
import sys
import tempfile
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import dask.config
import numpy as np

_ALIGNMENT = 64
_HUGE_PAGE = 2**21
_MOST_BUFFERS = 1024  # In one write.


class DiskFullError(OSError):
    """There is no room for what exceeds the memory limit."""


class _Ledger:
    """What this process holds, for all its fits."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.resident = 0
        self.mapped = 0  # All the bytes ever mapped back from disk.
        self.file: Any = lambda: None  # A weak reference.
        self.mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
        self.writable: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()  # Some of those.

    def reserve(self, n_bytes: int, budget: float) -> bool:
        with self.lock:
            fits = self.resident + n_bytes <= budget
            self.resident += n_bytes * fits
            return fits

    def release(self, n_bytes: int) -> None:
        with self.lock:
            self.resident -= n_bytes

    def spill_file(self) -> "_SpillFile":
        with self.lock:
            file = self.file() or _SpillFile()
            self.file = weakref.ref(file)
            return file

    def drop_mapped_pages(self) -> None:
        """Safe at any time: a page that is used again is read again."""
        with self.lock:
            mappings = list(self.mappings) if hasattr(mmap, "MADV_DONTNEED") else []
        for mapping in mappings:
            mapping.madvise(mmap.MADV_DONTNEED)

    def leave_parent(self) -> None:
        """After a fork, the two processes would hand out the same extents of one file."""
        self.lock, self.file = threading.RLock(), lambda: None


LEDGER = _Ledger()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=LEDGER.leave_parent)


def current_worker() -> Any:
    """The `distributed.Worker` whose task this is, if it is one."""
    try:
        return sys.modules["distributed"].get_worker() if "distributed" in sys.modules else None
    except ValueError:
        return None


def spill_directory() -> str:
    if (worker := current_worker()) is not None:
        return worker.local_directory
    return dask.config.get("temporary-directory", None) or tempfile.gettempdir()


def _explained(error: OSError) -> OSError:
    if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return error
    LEDGER.file = lambda: None  # The traceback keeps this one, and may outlive the fit.
    return DiskFullError(
        error.errno,
        f"The disk of {spill_directory()} is full, and the data that exceeds the memory limit goes "
        "there. Free some space, raise the limit, or point Dask's temporary-directory setting at a "
        "larger disk.",
    )


def mapped_zeros(n_bytes: int) -> mmap.mmap:
    """Writable bytes in a file of their own. Dropping their pages loses nothing."""
    with tempfile.TemporaryFile(prefix="dtree-", dir=spill_directory(), buffering=0) as stream:
        try:
            stream.truncate(n_bytes)
            if hasattr(os, "posix_fallocate"):  # Or a full disk would kill the process later.
                os.posix_fallocate(stream.fileno(), 0, n_bytes)
        except OSError as error:
            raise _explained(error) from None
        mapping = mmap.mmap(stream.fileno(), n_bytes)
    with LEDGER.lock:
        LEDGER.mappings.add(mapping)
        LEDGER.writable.add(mapping)
    return mapping


class _SpillFile:
    """Hands out extents whose sizes are powers of two. Their unwritten ends take no disk."""

    def __init__(self) -> None:
        self.directory = spill_directory()
        self.stream = tempfile.TemporaryFile(prefix="dtree-", dir=self.directory, buffering=0)
        weakref.finalize(self, self.stream.close)
        self.end = 0
        self.free: dict[int, list[int]] = defaultdict(list)
        self.lock = threading.Lock()

    def write(self, arrays: Iterable[np.ndarray], extent: int) -> int:
        """Put the arrays end to end in a new extent, and return where that starts."""
        with self.lock:
            if not self.free[extent]:
                self.end += -self.end % min(extent, _HUGE_PAGE) + extent
                self.free[extent].append(self.end - extent)
            start = self.free[extent].pop()
            try:
                self.stream.seek(start)
                self._write(
                    deque(np.ascontiguousarray(own).reshape(-1).view(np.uint8) for own in arrays)
                )
            except OSError as error:
                raise _explained(error) from None
        return start

    def _write(self, buffers: deque[Any]) -> None:
        """In few calls, so that the system caches them in huge pages, which are quick to map."""
        while buffers:
            if hasattr(os, "writev"):
                written = os.writev(self.stream.fileno(), list(islice(buffers, _MOST_BUFFERS)))
            else:
                written = self.stream.write(buffers[0])
            while buffers and len(buffers[0]) <= written:
                written -= len(buffers.popleft())
            if written:
                buffers[0] = buffers[0][written:]

    def release(self, start: int, extent: int) -> None:
        self.free[extent].append(start)


class Stored:
    """Some immutable arrays. Pickling sends their contents, to be stored again on arrival."""

    def __init__(self, arrays: Sequence[np.ndarray], budget: float | None) -> None:
        """With no budget, the arrays are someone else's memory and stay as they are."""
        self._keep([arrays], budget)

    @classmethod
    def joining(cls, runs: Sequence[Sequence[np.ndarray]], budget: float | None) -> "Stored":
        """The concatenation of the runs' arrays. If it is spilled, it is never built in memory."""
        stored = cls.__new__(cls)
        stored._keep(runs, budget)
        return stored

    def _keep(self, runs: Sequence[Sequence[np.ndarray]], budget: float | None) -> None:
        self.budget = budget
        self.nbytes = sum(array.nbytes for run in runs for array in run)
        self.is_resident = budget is None or LEDGER.reserve(self.nbytes, budget)
        if not self.is_resident:
            return self._spill(runs)
        if budget is not None:
            self._release = weakref.finalize(self, LEDGER.release, self.nbytes)
        self._arrays = list(map(np.concatenate, zip(*runs, strict=True)) if runs[1:] else runs[0])

    def tighten(self, budget: float) -> None:
        """Go to disk after all, if the process holds more than this smaller budget."""
        if self.budget is None:
            return
        self.budget = budget
        if self.is_resident and LEDGER.resident > budget:
            self._spill([self._arrays])
            self.is_resident, self._arrays = False, []
            self._release()

    def _spill(self, runs: Sequence[Sequence[np.ndarray]]) -> None:
        self._layout, placed, end = [], [], 0
        for parts in zip(*runs, strict=True):
            self._layout.append(((sum(map(len, parts)), *parts[0].shape[1:]), parts[0].dtype, end))
            n_bytes = sum(part.nbytes for part in parts)
            placed += [*parts, np.zeros(-n_bytes % _ALIGNMENT, np.uint8)]
            end += n_bytes + len(placed[-1])
        extent = max(1 << end.bit_length(), mmap.ALLOCATIONGRANULARITY)
        self._file, self._length = LEDGER.spill_file(), end + 1
        self._start = self._file.write([*placed, np.zeros(1, np.uint8)], extent)
        weakref.finalize(self, self._file.release, self._start, extent)

    def arrays(self) -> list[np.ndarray]:
        """Spilled arrays are mapped, and take memory only until the caller drops them."""
        if self.is_resident:
            return self._arrays
        LEDGER.mapped += self.nbytes
        mapping = _Mapping(
            self._file.stream.fileno(), self._length, access=mmap.ACCESS_READ, offset=self._start
        )
        mapping.owner = self  # The extent must not be reused while it is mapped.
        with LEDGER.lock:
            LEDGER.mappings.add(mapping)
        # An empty array is passed on uncopied, and would keep all the others' pages resident.
        return [
            np.ndarray(shape, dtype, mapping, at) if all(shape) else np.empty(shape, dtype)
            for shape, dtype, at in self._layout
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return Stored, (self.arrays(), self.budget)

    def __sizeof__(self) -> int:
        return self.nbytes * self.is_resident


class _Mapping(mmap.mmap):
    owner: Stored
