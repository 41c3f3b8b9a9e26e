"""What kernels need to work together: words that change in one step, and locks to sleep on.

All threads see these operations in one order, and with them whatever was written before.
"""

import ctypes
from typing import Any

from llvmlite import binding, ir
from numba.core import types

from dtree.native.machine import call_llvm, instruction

_INT, _WORD = ir.IntType(32), ir.IntType(64)
_ORDER = "seq_cst"


def _word_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, _WORD.as_pointer())


@instruction(lambda _: types.int64(types.int64))
def read(builder: Any, address: Any) -> Any:
    return builder.load_atomic(_word_at(builder, address), _ORDER, 8)


@instruction(lambda *_: types.int64(types.int64, types.int64))
def swap(builder: Any, address: Any, value: Any) -> Any:
    """Write a word, and return the one that was there."""
    return builder.atomic_rmw("xchg", _word_at(builder, address), value, _ORDER)


@instruction(lambda *_: types.int64(types.int64, types.int64))
def add(builder: Any, address: Any, amount: Any) -> Any:
    """Add to a word, and return the sum."""
    return builder.add(
        builder.atomic_rmw("add", _word_at(builder, address), amount, _ORDER), amount
    )


@instruction(lambda *_: types.boolean(types.int64, types.int64, types.int64))
def swap_if(builder: Any, address: Any, expected: Any, value: Any) -> Any:
    """Write a word if the expected one is there, and say whether it was."""
    found = builder.cmpxchg(_word_at(builder, address), expected, value, _ORDER, _ORDER)
    return builder.extract_value(found, 1)


@instruction(lambda: types.void())
def pause(builder: Any) -> None:
    """In a loop that waits, leave the core to the thread that shares it."""
    if binding.get_process_triple().startswith("x86"):
        call_llvm(builder, "llvm.x86.sse2.pause", ir.VoidType(), [])
    elif binding.get_process_triple().startswith(("aarch64", "arm64")):
        call_llvm(builder, "llvm.aarch64.isb", ir.VoidType(), [_INT(15)])


# Python's own locks exist on every platform, and a thread can use them without the interpreter.
ACQUIRE, RELEASE = (
    ctypes.cast(function, ctypes.c_void_p).value
    for function in (ctypes.pythonapi.PyThread_acquire_lock, ctypes.pythonapi.PyThread_release_lock)
)
_allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_try_lock = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(ACQUIRE or 0)
_unlock = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(RELEASE or 0)
_free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyThread_free_lock", ctypes.pythonapi))


def new_held_lock() -> int:
    if not (lock := _allocate()):
        raise MemoryError("The system has no room for another lock.")
    _try_lock(lock, 0)
    return lock


def free_held_lock(lock: int) -> None:
    _unlock(lock)
    _free(lock)


@instruction(lambda *_: types.void(types.int64, types.int64))
def acquire(builder: Any, function: Any, lock: Any) -> None:
    """Sleep until the lock is released. The function is ACQUIRE, which compiled code cannot hold,
    since it differs from process to process."""
    kind = ir.FunctionType(_INT, [_WORD, _INT])
    builder.call(builder.inttoptr(function, kind.as_pointer()), [lock, _INT(1)])


@instruction(lambda *_: types.void(types.int64, types.int64))
def release(builder: Any, function: Any, lock: Any) -> None:
    """The function is RELEASE."""
    kind = ir.FunctionType(ir.VoidType(), [_WORD])
    builder.call(builder.inttoptr(function, kind.as_pointer()), [lock])
