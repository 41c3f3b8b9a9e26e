"""Copying, sorting, hashing, exponentials and logarithms for kernels."""

import numpy as np

from dtree.native.jit import inline, kernel, subroutine
from dtree.native.machine import bits_of, choose, float_of, signed, unsigned

_RUN = 8
_SQRT_HALF_BITS = int(np.float64(np.sqrt(0.5)).view(np.int64))
_LOG_2 = float(np.log(2))


@inline
def zero(values: np.ndarray) -> None:
    flat = values.reshape(values.size)
    for i in range(len(flat)):
        flat[i] = 0


@inline
def copy_to(target: np.ndarray, source: np.ndarray) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@subroutine
def subtract(total: np.ndarray, part: np.ndarray) -> None:
    flat, own = total.reshape(total.size), part.reshape(part.size)
    for i in range(len(flat)):
        flat[i] -= own[i]


@inline
def _insertion_sort(keys: np.ndarray, order: np.ndarray) -> None:
    for i in range(1, len(keys)):
        key, origin, j = keys[i], order[i], i
        while j and keys[unsigned(j - 1)] > key:
            keys[unsigned(j)], order[unsigned(j)] = keys[unsigned(j - 1)], order[unsigned(j - 1)]
            j -= 1
        keys[unsigned(j)], order[unsigned(j)] = key, origin


@subroutine
def sort_order(keys: np.ndarray, order: np.ndarray, n: int) -> None:
    """Sort keys[:n], stably, and put where each came from in order[:n]. Both hold 2n items."""
    for i in range(n):
        order[i] = i
    for start in range(0, n, _RUN):
        _insertion_sort(keys[start : min(start + _RUN, n)], order[start:])
    source, target, run = 0, n, _RUN
    while run < n:
        for start in range(0, n, 2 * run):
            left, out = source + start, target + start
            right = middle = source + min(start + run, n)
            end = source + min(start + 2 * run, n)
            while left < middle and right < end:
                second = keys[unsigned(right)] < keys[unsigned(left)]
                taken = unsigned(choose(second, right, left))
                keys[unsigned(out)], order[unsigned(out)] = keys[taken], order[taken]
                left, right, out = left + 1 - second, right + second, out + 1
            rest = left if left < middle else right
            for i in range(middle - left + end - right):
                keys[out + i], order[out + i] = keys[rest + i], order[rest + i]
        source, target, run = target, source, 2 * run
    if source:
        for i in range(n):
            keys[i], order[i] = keys[n + i], order[n + i]


@subroutine
def sort_spread(values: np.ndarray, keys: np.ndarray, order: np.ndarray) -> None:
    """As `sort_order` on a copy of `values`, but in linear time if they are evenly spread."""
    n, crowding = len(values), np.inf
    if n > _RUN:
        low, high, ends = values[0], values[0], order[n : 2 * n]
        for i in range(n):
            low, high, ends[i] = min(low, values[i]), max(high, values[i]), 0
        scale, buckets = (n - 1) / (np.float64(unsigned(high) - unsigned(low)) + 1), keys[n:]
        for i in range(n):
            buckets[i] = signed(np.float64(unsigned(values[i]) - unsigned(low)) * scale)
        for i in range(n):
            ends[unsigned(buckets[i])] += 1
        total, squares = 0, 0
        for i in range(n):
            ends[i], total, squares = total, total + ends[i], squares + ends[i] * ends[i]
        crowding = squares / n
    if crowding > 2 * _RUN:
        for i in range(n):
            keys[i] = values[i]
        sort_order(keys, order, n)
        return
    for i in range(n):
        bucket = unsigned(keys[n + i])
        place = unsigned(order[n:][bucket])
        keys[place], order[place], order[n:][bucket] = values[i], i, place + unsigned(1)
    # A few sweeps without a branch settle most buckets, and insertion finishes the rest.
    for sweep in range(3):
        for i in range(1 + sweep % 2, n, 2):
            a, b = unsigned(i - 1), unsigned(i)
            swap = keys[b] < keys[a]
            keys[a], keys[b] = min(keys[a], keys[b]), max(keys[a], keys[b])
            order[a], order[b] = choose(swap, order[b], order[a]), choose(swap, order[a], order[b])
    _insertion_sort(keys[:n], order)


@inline
def mix(seed: int, number: int) -> int:
    """Hash two integers to a non-negative one (the SplitMix64 finaliser)."""
    bits = unsigned(seed) + (unsigned(number) + unsigned(1)) * unsigned(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> unsigned(30))) * unsigned(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> unsigned(27))) * unsigned(0x94D049BB133111EB)
    return signed((bits ^ (bits >> unsigned(31))) >> unsigned(1))


@inline
def uniform(seed: int, number: int) -> float:
    """A draw from [0, 1) that depends on the two integers alone."""
    return (mix(seed, number) >> 10) * 2.0**-53


@kernel
def _mix_all(seed: int, numbers: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(numbers)):
        out[i] = mix(seed, numbers[i])


def hashes(seed: int, numbers: np.ndarray) -> np.ndarray:
    """`mix` for an array of numbers."""
    out = np.empty(len(numbers), np.int64)
    _mix_all(seed, np.array(numbers, np.int64), out)
    return out


@inline
def exp(value: float) -> float:
    """e to a power, clipped to +-80, to nine digits. Unlike libm's, loops over it vectorise."""
    value = choose(value < -80.0, -80.0, choose(value > 80.0, 80.0, value))
    twos = np.rint(value * (1 / _LOG_2))
    r = value - twos * _LOG_2
    tail = 1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040 + r * (1 / 40320))))
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * tail)))
    return float_of(bits_of(series) + (signed(twos) << 52))


@inline
def log(value: float) -> float:
    """The natural logarithm of a positive number. Unlike libm's, loops over it vectorise."""
    exponent = (bits_of(value) - _SQRT_HALF_BITS) >> 52
    mantissa = float_of(bits_of(value) - (exponent << 52))
    # log m = 2 atanh z, and |z| < 0.172 for m in [sqrt 1/2, sqrt 2): ten terms reach 1e-16.
    z = (mantissa - 1) / (mantissa + 1)
    s = z * z
    tail = 1 / 11 + s * (1 / 13 + s * (1 / 15 + s * (1 / 17 + s * (1 / 19))))
    series = 1 + s * (1 / 3 + s * (1 / 5 + s * (1 / 7 + s * (1 / 9 + s * tail))))
    return 2 * z * series + exponent * _LOG_2
