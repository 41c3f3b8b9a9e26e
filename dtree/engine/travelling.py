"""Sums take fewer bytes between processes: most are small, and at deep levels most are zero."""

from typing import Any

import numpy as np

from dtree.engine.memory import working_array
from dtree.native.jit import kernel
from dtree.native.machine import signed, unsigned
from dtree.native.struct import resident_bytes

_MOST_BYTES = 10  # For 64 bits, seven at a time.


class Sums:
    """An array of int64s, which is pickled as zigzag varints and stays so until it is opened."""

    def __init__(self, values: np.ndarray, shape: tuple[int, ...] | None = None) -> None:
        """Given a shape, the values are varints."""
        self._values, self._shape = values, shape

    def open(self) -> np.ndarray:
        if self._shape is None:
            return self._values
        values = working_array(np.empty, self._shape)
        _read_varints(np.require(self._values, requirements="W"), values.reshape(-1))
        return self._restore(values)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._shape is not None:
            return type(self), (self._values, self._shape)
        values = np.require(self._shrink(self._values), np.int64, ["C", "W"]).reshape(-1)
        room = np.empty(_MOST_BYTES * len(values), np.uint8)  # Pages not written take no memory.
        return type(self), (room[: _write_varints(values, room)], self._values.shape)

    def _shrink(self, values: np.ndarray) -> np.ndarray:
        """Smaller numbers, from which `_restore` gets these back."""
        return values

    def _restore(self, values: np.ndarray) -> np.ndarray:
        return values

    def __sizeof__(self) -> int:
        return resident_bytes(self._values)


@kernel
def _write_varints(values: np.ndarray, out: np.ndarray) -> int:
    n = unsigned(0)
    for value in values:
        rest = unsigned((value << 1) ^ (value >> 63))
        while rest > unsigned(0x7F):
            out[n] = rest | unsigned(0x80)
            n, rest = n + unsigned(1), rest >> unsigned(7)
        out[n] = rest
        n += unsigned(1)
    return signed(n)


@kernel
def _read_varints(varints: np.ndarray, out: np.ndarray) -> None:
    n = unsigned(0)
    for i in range(len(out)):
        word, shift = unsigned(varints[n] & 0x7F), unsigned(7)
        while varints[n] > 0x7F:
            n += unsigned(1)
            word, shift = word | unsigned(varints[n] & 0x7F) << shift, shift + unsigned(7)
        out[i], n = signed(word >> unsigned(1)) ^ -signed(word & unsigned(1)), n + unsigned(1)
