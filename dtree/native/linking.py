"""Has LLVM optimise each function once.

numba optimises a function, and makes machine code of it, again within every function above it in
the chain of calls, which would triple the wait before a first fit. These libraries, which extend
numba's own, optimise a function with only its inlined helpers, and make machine code only for the
kernels that Python calls.
"""

from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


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


def _compiler(library: type[_Library]) -> type[Compiler]:
    class Pipeline(Compiler):
        def compile_extra(self, function: Any) -> Any:
            self.state.library = library(self.state.targetctx.codegen(), function.__qualname__)
            self.state.library.enable_object_caching()
            return super().compile_extra(function)

    return Pipeline


KERNEL, SUBROUTINE, INLINE = map(_compiler, (_KernelLibrary, _SubroutineLibrary, _InlineLibrary))
