"""A model as an ONNX graph.

ONNX's own tree operators hold one type of number, with no surrogates, multiway nodes or shared
rows. So the graph steps an `Automaton` with standard operators, in doubles and int64s.
"""

from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import dtree
from dtree.export import ExportError
from dtree.export.automaton import Automaton, Ranks, build_automaton
from dtree.export.decisions import base_scores, check_link, class_merits, first_outputs
from dtree.export.onnx_inputs import Input, model_inputs, unused_name
from dtree.predict.links import logistic, softmax
from dtree.predict.predictor import Predictor
from dtree.tree.branches import branch_shares, spreads
from dtree.tree.keys import MISSING, key_floats
from dtree.tree.tree import offsets

_OPSETS = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
_IR_VERSION = 8
_INT, _DOUBLE, _BOOL = TensorProto.INT64, TensorProto.DOUBLE, TensorProto.BOOL


class _Graph:
    """Collects operators. An argument is a tensor's name, or else becomes a constant."""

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


def to_onnx(predictor: Predictor, title: str) -> onnx.ModelProto:
    check_link(predictor)
    trees, inputs = predictor.trees, model_inputs(predictor)
    taken = {given.name for given in inputs}
    op = _Graph(taken)
    as_floats = {
        given.index
        for given in inputs
        if given.feature.kind in ("integer", "boolean") and given.dtype.kind == "f"
    }
    ranks = Ranks(trees, [given.index for given in inputs], as_floats)
    columns = [op("Unsqueeze", _rank(op, given, ranks.cuts[given.index]), [1]) for given in inputs]
    ranked = op("Concat", *columns, axis=1)
    roots = offsets(np.array([tree.n_nodes for tree in trees]))[:-1]
    automaton = build_automaton(trees, ranks, one_level=False)
    ends = _run(op, automaton, ranked, automaton.entries[roots])
    if any(spreads(tree) for tree in trees):
        sums = _blended_sums(op, predictor, build_automaton(trees, ranks, one_level=True), ranked)
    else:
        sums = _sums(op, predictor, ends)
    results = _predictions(op, predictor, op("Add", sums, base_scores(predictor)))
    if predictor.is_ensemble:
        results["leaf"] = op("Sub", ends, roots), _INT, ["rows", len(trees)]
    else:
        results["leaf"] = op("Squeeze", ends, [1]), _INT, ["rows"]
    outputs = []
    for name, (tensor, kind, shape) in results.items():
        outputs.append(helper.make_tensor_value_info(unused_name(name, taken), kind, shape))
        op.nodes.append(helper.make_node("Identity", [tensor], [outputs[-1].name]))
    declared = [
        helper.make_tensor_value_info(
            given.name, helper.np_dtype_to_tensor_dtype(given.dtype), ["rows"], given.description
        )
        for given in inputs
    ]
    return helper.make_model(
        helper.make_graph(op.nodes, title, declared, outputs, op.constants),
        opset_imports=_OPSETS,
        ir_version=_IR_VERSION,
        producer_name="dtree",
        producer_version=dtree.__version__,
    )


def _rank(op: _Graph, given: Input, keys: np.ndarray) -> str:
    if given.feature.is_category and given.dtype.kind != "f" and given.feature.levels:
        listed = {
            "keys_strings" if given.dtype.kind == "O" else "keys_int64s": given.levels.tolist()
        }
        numbers = range(1, len(given.levels) + 1)
        return op(
            "LabelEncoder", given.name, domain="ai.onnx.ml",
            values_int64s=list(numbers), default_int64=0, **listed,
        )  # fmt: skip
    if given.feature.is_category and not given.feature.levels:
        return op("Expand", 0, op("Shape", given.name))
    if given.feature.is_category:  # LabelEncoder would round these levels to float32.
        order = np.argsort(given.levels)
        passed = _count_at_most(op, given.levels[order], given.name)
        equal = op(
            "Equal", op("Gather", np.append(np.nan, given.levels[order]), passed), given.name
        )
        return op("Where", equal, op("Gather", np.append(0, order + 1), passed), 0)
    is_float = given.dtype.kind == "f"
    missing = op("IsNaN", given.name) if is_float else op("Equal", given.name, MISSING)
    passed = _count_at_most(op, key_floats(keys) if is_float else keys, given.name)
    return op("Where", missing, 0, op("Add", passed, 1))


def _count_at_most(op: _Graph, ascending: np.ndarray, values: str) -> str:
    """A binary search, unrolled: each step tries to pass half as many entries as the last."""
    passed = op("Expand", 0, op("Shape", values))
    if len(ascending):
        entries = op.constant(np.append(ascending[0], ascending))
        for power in reversed(range(len(ascending).bit_length())):
            tried = op("Min", op("Add", passed, 2**power), len(ascending))
            passes = op("GreaterOrEqual", values, op("Gather", entries, tried))
            passed = op("Where", passes, tried, passed)
    return passed


def _run(op: _Graph, automaton: Automaton, ranked: str, entries: np.ndarray) -> str:
    """The (rows, entries) end states."""
    n_rows = op("Shape", ranked, end=1)
    start = op("Expand", entries[None], op("Concat", n_rows, [1], axis=0))
    outer, op.nodes = op.nodes, []
    step, going, state = op.name(), op.name(), op.name()
    column, skipped, last, first = (
        op("Gather", field, state)
        for field in (automaton.column, automaton.skipped, automaton.last, automaton.first)
    )
    rank = op("GatherElements", ranked, column, axis=1)
    slot = op("Min", op("Max", op("Sub", rank, skipped), op("Min", rank, 1)), last)
    following = op("Gather", automaton.targets, op("Add", first, slot))
    moving = op("Cast", op("Greater", following, automaton.spread), to=_INT)
    go_on = op("Greater", op("ReduceSum", moving, keepdims=0), 0)
    declare, shape = helper.make_tensor_value_info, ("rows", len(entries))
    body = helper.make_graph(
        op.nodes,
        op.name(),
        [declare(step, _INT, []), declare(going, _BOOL, []), declare(state, _INT, shape)],
        [declare(go_on, _BOOL, []), declare(following, _INT, shape)],
    )
    op.nodes = outer
    return op("Loop", len(automaton.first), True, start, body=body)


def _placed_values(predictor: Predictor) -> np.ndarray:
    """What each node of each tree adds to each score."""
    n_scores = len(base_scores(predictor))
    return np.concatenate(
        [
            np.pad(values, [(0, 0), (first, n_scores - first - values.shape[1])])
            for values, first in zip(predictor.values, first_outputs(predictor), strict=True)
        ]
    )


def _sums(op: _Graph, predictor: Predictor, ends: str) -> str:
    return op("ReduceSum", op("Gather", _placed_values(predictor), ends), [1], keepdims=0)


def _blended_sums(op: _Graph, predictor: Predictor, automaton: Automaton, ranked: str) -> str:
    """Weigh every node by the part of the row that ends there."""
    trees, nodes = predictor.trees, np.arange(len(automaton.entries))
    roots = offsets(np.array([tree.n_nodes for tree in trees]))[:-1]
    # A root is its own parent, and gets the whole row.
    above = np.concatenate(
        [np.maximum(tree.parent, 0) + root for tree, root in zip(trees, roots, strict=True)]
    )
    choices = _run(op, automaton, ranked, automaton.entries)
    parents_choice = op("Gather", choices, above, axis=1)
    chosen = op("Or", op("Equal", parents_choice, nodes), above == nodes)
    shares = np.concatenate([branch_shares(tree) for tree in trees])
    spread = op(
        "Mul", op("Cast", op("Equal", parents_choice, automaton.spread), to=_DOUBLE), shares
    )
    parts = op("Max", op("Cast", chosen, to=_DOUBLE), spread)
    # Products along every path, by doubling the length of the stretch that each covers.
    for _ in range(max(int(tree.depth.max()) for tree in trees).bit_length()):
        parts, above = op("Mul", parts, op("Gather", parts, above, axis=1)), above[above]
    ending = op("Mul", parts, op("Cast", op("Equal", choices, nodes), to=_DOUBLE))
    return op("MatMul", ending, _placed_values(predictor))


def _predictions(op: _Graph, predictor: Predictor, sums: str) -> dict[str, tuple[str, int, Any]]:
    """Each output's tensor, type and shape."""
    if predictor.classes is None:
        return {"prediction": (op("Squeeze", sums, [1]), _DOUBLE, ["rows"])}
    labels = predictor.classes
    labels = labels.astype(object) if labels.dtype.kind == "U" else labels
    matrix, handicaps = class_merits(predictor)
    merits = op("Sub", op("MatMul", sums, matrix), handicaps)
    chosen = op("Gather", labels, op("ArgMax", merits, axis=1, keepdims=0))
    if predictor.link is logistic:  # The softmax of (0, score).
        sums = op("MatMul", sums, matrix)
    shares = op("Softmax", sums, axis=1) if predictor.link in (logistic, softmax) else sums
    return {
        "prediction": (chosen, helper.np_dtype_to_tensor_dtype(labels.dtype), ["rows"]),
        "probabilities": (shares, _DOUBLE, ["rows", len(labels)]),
    }
