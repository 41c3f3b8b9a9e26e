"""An automaton's steps as ONNX loops."""

from typing import Any

import numpy as np

from dtree.export.automaton import Automaton
from dtree.export.onnx_builder import DOUBLE, INT, Builder


class Walk:
    """Steps every pair of a row and a tree through an automaton. Tensors are flat, for speed."""

    def __init__(self, op: Builder, ranks: list[str], n_trees: int) -> None:
        self.op, self.n_rows = op, op("Shape", ranks[0])
        self.ranks = op("Concat", *ranks, axis=0)
        self.shape = op("Concat", self.n_rows, [n_trees], axis=0)
        rows = op("Range", 0, op("Squeeze", self.n_rows), 1)
        self.rows = self._for_pairs(op("Unsqueeze", rows, [1]))

    def _for_pairs(self, values: Any) -> str:
        return self.op("Reshape", self.op("Expand", values, self.shape), [-1])

    def _next(self, automaton: Automaton, rows: str, states: str) -> str:
        op = self.op
        column, skipped, last, first = (
            op.take(field, states)
            for field in (automaton.column, automaton.skipped, automaton.last, automaton.first)
        )
        rank = op.take(self.ranks, op("Add", op("Mul", column, self.n_rows), rows))
        slot = op("Min", op("Max", op("Sub", rank, skipped), op("Min", rank, 1)), last)
        return op.take(automaton.targets, op("Add", first, slot))

    def ends(self, automaton: Automaton) -> str:
        """The (rows, trees) end states."""
        op = self.op

        def step(states: str) -> tuple[str, list[str]]:
            following = self._next(automaton, self.rows, states)
            highest = op("ReduceMax", op("Concat", following, [0], axis=0), keepdims=0)
            return op("GreaterOrEqual", highest, automaton.n_ends), [following]

        (ends,) = op.loop(len(automaton.first), [(self._for_pairs(automaton.starts), INT, 1)], step)
        return op("Reshape", ends, self.shape, allowzero=1)

    def shared_sums(self, automaton: Automaton, values: np.ndarray) -> str:
        """(rows, scores) sums of nodes' values, each times the part of the row that ends there."""
        op = self.op

        def step(rows: str, states: str, parts: str, sums: str) -> tuple[str, list[str]]:
            twins = op.take(automaton.twin, states)
            moved = (
                rows,
                self._next(automaton, rows, states),
                op("Mul", parts, op.take(automaton.share, states)),
            )
            ended = op("Less", moved[1], automaton.n_ends)
            own_rows, nodes, own_parts = chosen(ended, moved)
            amounts = op("Mul", op("Gather", values, nodes), op("Unsqueeze", own_parts, [1]))
            places = op("Expand", op("Unsqueeze", own_rows, [1]), op("Shape", amounts))
            sums = op("ScatterElements", sums, places, amounts, reduction="add")
            copies = chosen(op("Greater", twins, 0), (rows, twins, parts))
            going = zip(chosen(op("Not", ended), moved), copies, strict=True)
            rows, states, parts = (op("Concat", *pair, axis=0) for pair in going)
            return op("Greater", op("Size", rows), 0), [rows, states, parts, sums]

        def chosen(mask: str, vectors: tuple[str, ...]) -> list[str]:
            places = op("Squeeze", op("NonZero", mask), [0])
            return [op.take(vector, places) for vector in vectors]

        zeros = op("Expand", 0.0, op("Concat", self.n_rows, [values.shape[1]], axis=0))
        states, parts = self._for_pairs(automaton.starts), self._for_pairs(1.0)
        carried = [(self.rows, INT, 1), (states, INT, 1), (parts, DOUBLE, 1), (zeros, DOUBLE, 2)]
        return op.loop(len(automaton.first), carried, step)[-1]
