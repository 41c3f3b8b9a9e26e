"""Keeps kernels' machine code on disk, for any number of processes at once.

numba's own cache numbers a function's files through an index that it does not lock, so workers
that start together can leave one signature pointing at another's code. It also ignores a folder
that it cannot write to. Here a file is named by a digest of all that its code depends on.
"""

import hashlib
import inspect
import os
import pickle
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


class KernelCache(NullCache):
    def __init__(self, function: Callable[..., Any], folder: str) -> None:
        self.function, self.folder = function, Path(folder)

    def _path(self, signature: Any, codegen: Any) -> Path:
        function = self.function
        cells = [dumps(cell.cell_contents) for cell in function.__closure__ or ()]
        place = function.__module__, function.__qualname__, function.__code__.co_firstlineno
        tools = numba.__version__, sys.implementation.cache_tag, numba.config.BOUNDSCHECK  # type: ignore[attr-defined]
        digest = hashlib.sha256(Path(inspect.getfile(function)).read_bytes())
        digest.update(repr((place, cells, signature, codegen.magic_tuple(), tools)).encode())
        return self.folder / f"{function.__name__}-{digest.hexdigest()[:32]}"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Unlike numba's, this does not refresh the context, which imports all of its compiler.

        Kernels do not use its runtime, so their machine code needs nothing from there.
        """
        try:
            parts = pickle.loads(self._path(sig, target_context.codegen()).read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            return None
        return CompileResult._rebuild(target_context, *parts)

    def save_overload(self, sig: Any, cres: Any) -> None:
        """On a full or read-only disk, the next process compiles again."""
        if cres.library.has_dynamic_globals:
            return
        draft = self.folder / f"{uuid.uuid4().hex}.tmp"
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            try:
                draft.write_bytes(dumps(cres._reduce()))
                os.replace(draft, self._path(sig, cres.codegen))
            finally:
                draft.unlink(missing_ok=True)
