"""Sums of non-negative floats that do not depend on their order, and need no scale in advance.

The range of floats is cut into fixed places of 28 bits, and a number has digits in three of them.
A sum is four integers: the lowest place of its largest term, and the totals of the digits in that
place and the next two. Lower digits are dropped and nothing is carried, so order cannot matter.
"""

import numpy as np

from dtree.native.jit import inline, kernel
from dtree.native.machine import bits_of

_BITS = 28
_DIGIT = 2**_BITS - 1


def new_sums(*shape: int) -> np.ndarray:
    return np.zeros((*shape, 4), np.int64)


def read_sums(sums: np.ndarray) -> np.ndarray:
    digits = (sums[..., 3] * 2.0**_BITS + sums[..., 2]) * 2.0**_BITS + sums[..., 1]
    with np.errstate(over="ignore"):
        return np.ldexp(digits, sums[..., 0] * _BITS - 1075)


def merge_sums(parts: list[np.ndarray]) -> np.ndarray:
    total = parts[0].copy()
    for part in parts[1:]:
        _merge(total.reshape(-1, 4), np.require(part, requirements=["C", "W"]).reshape(-1, 4))
    return total


@inline
def _add_digits(total: np.ndarray, place: int, low: int, middle: int, high: int) -> None:
    for _ in range(min(place - total[0], 3)):
        total[1], total[2], total[3] = total[2], total[3], 0
    total[0] = max(total[0], place)
    gap = total[0] - place
    total[1] += low * (gap == 0) + middle * (gap == 1) + high * (gap == 2)
    total[2] += middle * (gap == 0) + high * (gap == 1)
    total[3] += high * (gap == 0)


@inline
def add_to_sum(total: np.ndarray, value: float) -> None:
    bits = bits_of(value)
    exponent = bits >> 52
    mantissa = ((bits & (2**52 - 1)) | 2**52) * (exponent > 0)
    place = exponent // _BITS
    shift = exponent - place * _BITS
    above = mantissa >> (_BITS - shift)
    _add_digits(total, place, (mantissa << shift) & _DIGIT, above & _DIGIT, above >> _BITS)


@kernel
def _merge(totals: np.ndarray, others: np.ndarray) -> None:
    for i in range(len(totals)):
        _add_digits(totals[i], others[i, 0], others[i, 1], others[i, 2], others[i, 3])
