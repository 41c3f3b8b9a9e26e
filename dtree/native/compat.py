"""All that dtree needs of numba's internals. Each new series of numba needs testing here.

Caching: numba's own cache numbers a function's files through an index that it does not lock, so
workers that start together can leave one signature pointing at another's code. It also ignores a
folder that it cannot write to, and a change to the kernels that a kernel calls. Here a file is
named by a digest of all that its code depends on, and ends in a checksum.

Linking: numba optimises a function again within every function above it in the chain of calls,
which would triple the wait before a first fit. These libraries optimise a function with only its
inlined helpers, and make machine code only for the kernels that Python calls.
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
from types import SimpleNamespace
from typing import Any

import numba
from numba.core.caching import NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

from dtree import __version__

_FOLDER = Path(numba.config.CACHE_DIR or user_cache_dir("dtree"), __version__)  # type: ignore[attr-defined]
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


def _source_digest(modules: set[str]) -> bytes:
    """Of these modules, and of all that they import."""
    while more := {other for name in modules for other in _read_module(name)[1]} - modules:
        modules |= more
    return b"".join(_read_module(name)[0] for name in sorted(modules))


class _KernelCache(NullCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def _path(self, signature: Any, codegen: Any) -> Path:
        function = self.function
        cells = [dumps(cell.cell_contents) for cell in function.__closure__ or ()]
        place = function.__module__, function.__qualname__, function.__code__.co_firstlineno
        tools = numba.__version__, sys.implementation.cache_tag, numba.config.BOUNDSCHECK  # type: ignore[attr-defined]
        # A struct's methods are compiled into the kernel that it is passed to.
        structs = {kind.owner.__module__ for kind in signature if hasattr(kind, "owner")}
        digest = hashlib.sha256(_source_digest({function.__module__, *structs}))
        digest.update(repr((place, cells, signature, codegen.magic_tuple(), tools)).encode())
        return _FOLDER / f"{function.__name__}-{digest.hexdigest()[:32]}"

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
        code, unfinished = dumps(cres._reduce()), _FOLDER / f"{uuid.uuid4().hex}.tmp"
        with suppress(OSError):
            _FOLDER.mkdir(parents=True, exist_ok=True)
            try:
                unfinished.write_bytes(code + hashlib.sha256(code).digest())
                os.replace(unfinished, self._path(sig, cres.codegen))
            finally:
                unfinished.unlink(missing_ok=True)


class _Library(JITCodeLibrary):
    is_inlined = False

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        needed = dict.fromkeys(self._linking_libraries)
        inlined = [library for library in needed if getattr(library, "is_inlined", True)]
        called = [library for library in needed if library not in inlined]
        called += [other for library in needed for other in getattr(library, "called", ())]
        self.called = list(dict.fromkeys(called))
        self._linking_libraries = inlined
        super().finalize()

    def _optimize_final_module(self) -> None:
        if not self.is_inlined:
            passes, builder = self._codegen._module_pass_manager()
            passes.run(self._final_module, builder)


class _KernelLibrary(_Library):
    def _finalize_final_module(self) -> None:
        for library in self.called:
            self._final_module.link_in(library._get_module_for_linking(), preserve=True)
        super()._finalize_final_module()


class _SubroutineLibrary(_Library):
    """Never reaches the execution engine, so it has no addresses to give or set."""

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=lambda *_: None) if self._finalized else self._codegen


class _InlineLibrary(_SubroutineLibrary):
    is_inlined = True


def compile_as(role: str, function: Callable[..., Any]) -> Any:
    """A dispatcher for a "kernel", "subroutine" or "inline" function, which cannot allocate."""
    library = {"kernel": _KernelLibrary, "subroutine": _SubroutineLibrary}.get(role, _InlineLibrary)

    class Pipeline(Compiler):
        def compile_extra(self, function: Any) -> Any:
            self.state.library = library(self.state.targetctx.codegen(), function.__qualname__)
            self.state.library.enable_object_caching()
            return super().compile_extra(function)

    options: dict[str, Any] = {"_nrt": False, "no_cfunc_wrapper": True, "pipeline_class": Pipeline}
    if role != "kernel":
        options |= {
            "no_cpython_wrapper": True,
            "no_rewrites": True,
            "forceinline": role == "inline",
        }
    dispatcher: Any = numba.njit(nogil=True, error_model="numpy", **options)(function)
    if role == "kernel":
        dispatcher._cache = _KernelCache(function)
    return dispatcher


def address_of_kernel(kernel: Any, result: Any, arguments: tuple[Any, ...]) -> int:
    """Where its machine code for these types is, for `call_address`."""
    kernel.compile(arguments)
    compiled = kernel.overloads[arguments]
    if compiled.signature.return_type != result:
        raise TypeError(f"{kernel.__name__} must return {result}.")
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def call_address(context: Any, builder: Any, address: Any, signature: Any, values: Any) -> Any:
    result, arguments, calls = signature.return_type, signature.args, context.call_conv
    function = builder.inttoptr(address, calls.get_function_type(result, arguments).as_pointer())
    return calls.call_function(builder, function, result, arguments, values)[1]


def permuted_lanes(context: Any) -> int:
    """How many float32s the processor being compiled for can shuffle by a vector of places."""
    _, name, features = context.codegen().magic_tuple()
    if "+avx512f" in features or name == "x86-64-v4":
        return 16
    return 8 if "+avx2" in features or name == "x86-64-v3" else 1
