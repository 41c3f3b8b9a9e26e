"""Operations across the lanes of vectors, for running totals."""

from typing import Any

from llvmlite import ir

from dtree.native.machine import call_llvm, instruction
from dtree.native.vectors import WIDTH


def _shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), WIDTH)(list(lanes)))


@instruction(lambda first, second: first(first, second))
def evens(builder: Any, first: Any, second: Any) -> Any:
    """Every other lane of two vectors, from the first on."""
    return _shuffle(builder, first, second, range(0, 2 * WIDTH, 2))


@instruction(lambda first, second: first(first, second))
def odds(builder: Any, first: Any, second: Any) -> Any:
    return _shuffle(builder, first, second, range(1, 2 * WIDTH, 2))


@instruction(lambda before, vector: vector(before, vector))
def running_totals(builder: Any, before: Any, vector: Any) -> Any:
    """Those of a vector of integers, going on from the last lane of `before`."""
    step = 1
    while step < WIDTH:
        moved = _shuffle(builder, vector.type(None), vector, range(WIDTH - step, 2 * WIDTH - step))
        vector, step = builder.add(vector, moved), 2 * step
    return builder.add(vector, _shuffle(builder, before, before, [WIDTH - 1] * WIDTH))


@instruction(lambda vector: vector(vector))
def lane_numbers(builder: Any, vector: Any) -> Any:
    """0, 1, 2 and so on, in a vector of this one's type."""
    return vector.type(list(range(WIDTH)))


@instruction(lambda vector: vector.element(vector))
def largest(builder: Any, vector: Any) -> Any:
    """Of signed integers."""
    name = f"llvm.vector.reduce.smax.v{WIDTH}{vector.type.element}"
    return call_llvm(builder, name, vector.type.element, [vector])
