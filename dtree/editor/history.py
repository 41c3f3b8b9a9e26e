"""The versions that an edited tree goes through, and the calls that make one from another."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from dtree.editor import surgery
from dtree.editor.surgery import NEW
from dtree.tree.leaf_labels import LeafLabels, ending_nodes
from dtree.tree.tree import Tree


class Call(NamedTuple):
    """A step as a method of the editor, with arguments that JSON can hold."""

    method: str
    args: list[Any]
    options: dict[str, Any]

    @classmethod
    def of(cls, method: str, *args: Any, **options: Any) -> Self:
        given = {name: _plain(value) for name, value in options.items() if value is not None}
        return cls(method, _plain(args), given)

    def __str__(self) -> str:
        options = [f"{name}={literal(value)}" for name, value in self.options.items()]
        return f"{self.method}({', '.join([*map(literal, self.args), *options])})"


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value.item() if isinstance(value, np.generic) else value


def literal(value: Any) -> str:
    """A value as Python source."""
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    return f"float('{value}')" if isinstance(value, float) and math.isinf(value) else repr(value)


def replay_function(calls: Sequence[Call]) -> str:
    lines = ['"""Take the steps again, on an editor opened as the first one was."""']
    lines += [*(f"editor.{call}" for call in calls), "return editor"]
    return "def replay(editor):\n" + "".join(f"    {line}\n" for line in lines)


@dataclass(frozen=True, eq=False)
class Version:
    """A tree, and what a person has said of its nodes. Locks and labels go by the nodes' ids."""

    tree: Tree
    ids: np.ndarray
    labels: LeafLabels
    locked: frozenset[int] = frozenset()
    step: str = ""
    call: Call = field(default_factory=lambda: Call.of(""))

    @cached_property
    def numbers(self) -> dict[int, int]:
        """Each node's number, by its id."""
        return {own: node for node, own in enumerate(self.ids.tolist())}

    @cached_property
    def protected(self) -> np.ndarray:
        """A mask of the nodes whose splits must stay: the locked ones and those above them."""
        return self.tree.over_subtrees(np.logical_or, np.isin(self.ids, list(self.locked)))

    @property
    def leaf_labels(self) -> LeafLabels:
        """By number. A leaf that has been split keeps its label out of sight."""
        ending = ending_nodes(self.tree)
        pairs = zip(ending.tolist(), self.ids[ending].tolist(), strict=True)
        return {node: dict(self.labels[own]) for node, own in pairs if own in self.labels}

    def grafted(
        self, node: int, branch: Tree, fresh: Iterator[int], origins: np.ndarray | None = None
    ) -> Self:
        """With another subtree in a node's place. `origins` are its nodes' former numbers.

        Of several copies of a node, the first is that node.
        """
        if origins is None:
            origins = np.r_[node, np.full(branch.n_nodes - 1, NEW)]
        ids, is_new = self.ids[origins], np.ones(len(origins), bool)
        is_new[np.unique(origins, return_index=True)[1]] = False
        is_new |= origins == NEW
        ids[is_new] = [next(fresh) for _ in range(is_new.sum())]
        ids = np.r_[self.ids[:node], ids, self.ids[node + self.tree.size[node] :]]
        return replace(self, tree=surgery.graft(self.tree, node, branch), ids=ids)

    def collapsed(self, mask: np.ndarray) -> Self:
        kept = self.tree.nodes_left_by(mask)
        return replace(self, tree=self.tree.collapse(mask), ids=self.ids[kept])
