"""A fitted tree with what has been measured of it, and the ways to choose among its subtrees."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from dtree.pruning.cp_table import CpTable, choose_row, cut_by_cost, make_cp_table, training_gains
from dtree.pruning.measures import RISK, Assessor
from dtree.pruning.statistics import Statistics
from dtree.pruning.subtrees import SubtreeSequence
from dtree.pruning.weakest_link import count_leaves
from dtree.tree.tree import Tree


@dataclass(frozen=True)
class Prunable:
    assess: Callable[[Tree], Assessor]
    tree: Tree
    cp: float | None = None  # The fit's.
    table: CpTable | None = None
    validation: Statistics | None = None

    @classmethod
    def from_state(cls, assess: Any, cp: float | None, state: dict[str, Any]) -> Self:
        tree, rows = state["tree_"], None
        if "validation_" in state:
            rows = Statistics(**state["validation_"])
            # With no record of how the weights vary, each is taken to be the training rows' mean.
            mean = tree.weight[0] / max(tree.rows[0], 1)
            squares = None if mean == 1 else rows.map(lambda sums: sums * mean)
            recorded = state.get("validation_squares_")
            rows = rows._replace(squares=Statistics(**recorded) if recorded else squares)
        return cls(
            assess, tree, cp, CpTable(**state["cp_table_"]) if "cp_table_" in state else None, rows
        )

    def state(self) -> dict[str, Any]:
        """As a model's attributes. None stands for one that it lacks."""
        rows = self.validation
        sums = {"validation_": rows, "validation_squares_": rows and rows.squares}
        state = {k: v and {"reached": v.reached, "stayed": v.stayed} for k, v in sums.items()}
        return {"tree_": self.tree, "cp_table_": self.table and self.table._asdict(), **state}

    @cached_property
    def assessor(self) -> Assessor:
        return self.assess(self.tree)

    @cached_property
    def cp_table(self) -> CpTable:
        tests = [] if self.validation is None else [(self.assessor, self.validation)]
        return self.table or make_cp_table(self.assessor, RISK, self.cp or 0.0, tests)

    def collapse(self, collapsed: np.ndarray, table: CpTable | None = None) -> Self:
        kept = self.tree.nodes_left_by(collapsed)
        rows = self.validation and self.validation.map(lambda sums: sums[kept])
        return replace(self, tree=self.tree.collapse(collapsed), table=table, validation=rows)

    def at_cp(self, cp: float) -> Self:
        table = self.cp_table
        price = cp * training_gains(self.assessor, table.measure)[1]
        collapsed = cut_by_cost(self.assessor, price, table.measure)
        return self.collapse(collapsed, table.down_to(cp, count_leaves(self.tree, collapsed)))

    def table_measure(self, for_risk: str | None = None) -> str:
        measure = self.table.measure if self.table else RISK
        return for_risk or self.assessor.risk_measure if measure == RISK else measure

    def sequence(
        self, rows: Statistics | None, measure: str | None, positive: int = 0, top: float = 0.1
    ) -> SubtreeSequence:
        assessor = self.assessor
        measure = self.table_measure(assessor.default_measure) if measure is None else measure
        assessor.check_measure(measure)
        return SubtreeSequence(assessor, rows or assessor.training, measure, positive, top)

    def by_cross_validation(self, rule: str, max_leaves: int | None, measure: str | None) -> Self:
        table = self.cp_table
        if np.isnan(table.xerror).all():
            raise ValueError(
                "Choosing a subtree needs rows that the tree did not see. Give X and y, or fit "
                "with cv or validation; or else prune by cp, ccp_alpha or n_leaves."
            )
        if measure not in (None, self.table_measure()):
            self.assessor.check_measure(measure)
            raise ValueError(
                f"The fit cross-validated {self.table_measure()}. For {measure}, give X and y."
            )
        return self.at_cp(table.cp[choose_row(table, rule, max_leaves or math.inf)])
