"""Collects ONNX operators into a graph."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from dtree.export import ExportError
from dtree.export.onnx_inputs import unused_name

INT, DOUBLE, BOOL = TensorProto.INT64, TensorProto.DOUBLE, TensorProto.BOOL


class Builder:
    """Calling it adds an operator. An argument is a tensor's name, or else becomes a constant."""

    def __init__(self, taken: set[str]) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.n_bytes = 0
        self._names = (unused_name(f"t{i}", taken) for i in count())

    def name(self) -> str:
        return next(self._names)

    def constant(self, value: Any) -> str:
        array = np.asarray(value)
        self.n_bytes += array.nbytes
        if self.n_bytes > onnx.checker.MAXIMUM_PROTOBUF * 0.99:
            raise ExportError("This model is over the 2 GB that an ONNX file holds.")
        self.constants.append(numpy_helper.from_array(array, self.name()))
        return self.constants[-1].name

    def __call__(self, operator: str, *arguments: Any, **attributes: Any) -> str:
        names = [given if isinstance(given, str) else self.constant(given) for given in arguments]
        self.nodes.append(helper.make_node(operator, names, [self.name()], **attributes))
        return self.nodes[-1].output[0]

    def take(self, table: Any, places: str) -> str:
        """Index a vector by a vector. Runtimes do this much faster than the general Gather."""
        return self("GatherElements", table, places)

    def loop(
        self,
        most_steps: int,
        carried: Sequence[tuple[str, int, int]],
        step: Callable[..., tuple[str, Sequence[str]]],
    ) -> list[str]:
        """Repeat `step`, which gives whether to go on and the next values of the carried tensors.

        Each of those comes as its first value, its type and its number of dimensions.
        """
        outer, self.nodes = self.nodes, []
        number, going, *given = (self.name() for _ in range(len(carried) + 2))
        go_on, following = step(*given)
        types = [(BOOL, []), *((kind, [None] * ndim) for _, kind, ndim in carried)]
        inputs, outputs = (
            [
                helper.make_tensor_value_info(name, *own)
                for name, own in zip(names, types, strict=True)
            ]
            for names in ([going, *given], [go_on, *following])
        )
        inputs.insert(0, helper.make_tensor_value_info(number, INT, []))
        body = helper.make_graph(self.nodes, self.name(), inputs, outputs)
        arguments = [self.constant(most_steps), self.constant(True), *(own[0] for own in carried)]
        results = [self.name() for _ in carried]
        self.nodes = [*outer, helper.make_node("Loop", arguments, results, body=body)]
        return results
