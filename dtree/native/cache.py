"""Keeps kernels' machine code on disk, for any number of processes at once.

numba's own cache numbers a function's files through an index that it does not lock, so workers
that start together can leave one signature pointing at another's code. It also ignores a folder
that it cannot write to, and a change to the kernels that a kernel calls. Here a file is named by a
digest of all that its code depends on, and ends in a checksum.
"""

import functools
import hashlib
import os
import pickle
import re
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

_CHECKSUM_BYTES = hashlib.sha256().digest_size


@functools.cache
def _read_module(name: str) -> tuple[bytes, list[str]]:
    """A digest of a module's source and the modules that it imports, if it can affect a kernel."""
    path = getattr(sys.modules.get(name), "__file__", None)
    source = Path(path).read_text("utf-8") if path else ""
    imported = re.findall(r"^from (dtree[\w.]*) import", source, re.MULTILINE)
    if not any(other.startswith(("dtree.native", "dtree.criteria")) for other in [name, *imported]):
        return b"", []
    return hashlib.sha256(source.encode()).digest(), imported


def _source_digest(modules: set[str]) -> bytes:
    """Of these modules, and of all that they import."""
    while more := {other for name in modules for other in _read_module(name)[1]} - modules:
        modules |= more
    return b"".join(_read_module(name)[0] for name in sorted(modules))


class KernelCache(NullCache):
    def __init__(self, function: Callable[..., Any], folder: str) -> None:
        self.function, self.folder = function, Path(folder)

    def _path(self, signature: Any, codegen: Any) -> Path:
        function = self.function
        cells = [dumps(cell.cell_contents) for cell in function.__closure__ or ()]
        place = function.__module__, function.__qualname__, function.__code__.co_firstlineno
        tools = numba.__version__, sys.implementation.cache_tag, numba.config.BOUNDSCHECK  # type: ignore[attr-defined]
        # A struct's methods are compiled into the kernel that it is passed to.
        structs = {kind.owner.__module__ for kind in signature if hasattr(kind, "owner")}
        digest = hashlib.sha256(_source_digest({function.__module__, *structs}))
        digest.update(repr((place, cells, signature, codegen.magic_tuple(), tools)).encode())
        return self.folder / f"{function.__name__}-{digest.hexdigest()[:32]}"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Unlike numba's, this does not refresh the context, which imports all of its compiler.

        Kernels do not use its runtime, so their machine code needs nothing from there.
        """
        with suppress(OSError):
            stored = self._path(sig, target_context.codegen()).read_bytes()
            code, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
            if hashlib.sha256(code).digest() == checksum:
                return CompileResult._rebuild(target_context, *pickle.loads(code))
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        """On a full or read-only disk, the next process compiles again."""
        if cres.library.has_dynamic_globals:
            return
        code, unfinished = dumps(cres._reduce()), self.folder / f"{uuid.uuid4().hex}.tmp"
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            try:
                unfinished.write_bytes(code + hashlib.sha256(code).digest())
                os.replace(unfinished, self._path(sig, cres.codegen))
            finally:
                unfinished.unlink(missing_ok=True)
