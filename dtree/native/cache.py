"""Machine code on disk, which any number of processes fill and read together.

numba's own cache numbers a function's files through an index that it does not lock, so workers that
start together can leave one signature pointing at another's code. It also ignores a folder that it
cannot write to, and a change to the kernels that a kernel calls. Here a file is named by a digest
of all that its code depends on, and ends in a checksum.
"""

import functools
import hashlib
import os
import re
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import locket
import numba
from numba.misc.appdirs import user_cache_dir

from dtree import __version__

FOLDER = Path(numba.config.CACHE_DIR or user_cache_dir("dtree"), __version__).absolute()  # type: ignore[attr-defined]
_CHECKSUM_BYTES = hashlib.sha256().digest_size


@functools.cache
def _read_module(name: str) -> tuple[bytes, list[str]]:
    """A digest of a module's source and the modules that it imports, if it can affect a kernel."""
    if (path := getattr(sys.modules[name], "__file__", None)) is None:
        return uuid.uuid4().bytes, []  # In a notebook, nothing tells whether it has changed.
    source = Path(path).read_text("utf-8")
    imported = re.findall(r"^from (dtree[\w.]*) import", source, re.MULTILINE)
    if not any(other.startswith("dtree.native") for other in [name, *imported]):
        return b"", []
    return hashlib.sha256(source.encode()).digest(), imported


@functools.cache
def _source_digest(modules: frozenset[str]) -> bytes:
    """Of these modules, and of all that they import."""
    while more := {other for name in modules for other in _read_module(name)[1]} - modules:
        modules |= more
    return b"".join(_read_module(name)[0] for name in sorted(modules))


def note_source(function: Callable[..., Any]) -> None:
    """While it is imported. After an upgrade, the files no longer say what this process runs."""
    _source_digest(frozenset({function.__module__}))


def path_for(function: Callable[..., Any], arguments: tuple[Any, ...], processor: Any) -> Path:
    place = function.__module__, function.__qualname__, function.__code__.co_firstlineno
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    tools = numba.__version__, sys.implementation.cache_tag, numba.config.BOUNDSCHECK  # type: ignore[attr-defined]
    # A struct's methods are compiled into the kernel that it is passed to.
    structs = {kind.owner.__module__ for kind in arguments if hasattr(kind, "owner")}
    digest = hashlib.sha256(_source_digest(frozenset({function.__module__, *structs})))
    digest.update(repr((place, cells, arguments, processor, tools)).encode())
    return FOLDER / f"{function.__name__}-{digest.hexdigest()[:32]}"


def read(path: Path) -> bytes | None:
    with suppress(OSError):
        stored = path.read_bytes()
        code, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
        if hashlib.sha256(code).digest() == checksum:
            return code
    return None


def write(path: Path, code: bytes) -> None:
    """On a full or read-only disk, the next process compiles again."""
    unfinished = FOLDER / f"{uuid.uuid4().hex}.tmp"
    with suppress(OSError):
        try:
            unfinished.write_bytes(code + hashlib.sha256(code).digest())
            os.replace(unfinished, path)
        finally:
            unfinished.unlink(missing_ok=True)


@contextmanager
def locked(name: str, patience: float) -> Iterator[bool]:
    """Whether this process came to hold the lock within that many seconds."""
    lock = locket.lock_file(FOLDER / "locks" / name, timeout=patience, retry_period=0.01)
    held = False
    with suppress(OSError, locket.LockError):
        (FOLDER / "locks").mkdir(parents=True, exist_ok=True)
        lock.acquire()
        held = True
    try:
        yield held
    finally:
        if held:
            lock.release()
