"""The gain and worth of splits that no search found, from their branches' totals."""

import numpy as np

from dtree.criteria.base import GAIN_RATIO, LOGWORTH, Criterion, impurity_of
from dtree.grow.plan import Plan
from dtree.histogram.layout import Layout, decode, rows_of, scaled_error
from dtree.histogram.table import Table, measure, set_feature, set_means, set_node
from dtree.native.jit import kernel
from dtree.splits.per_feature.quinlan import QuinlanSearch
from dtree.splits.per_feature.significance import chi_square_logworth, f_logworth


def score_splits(
    plan: Plan, branches: np.ndarray, starts: np.ndarray, nodes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Gains and worths. A logworth is not adjusted, since there was no search to pay for.

    Split i divides the totals nodes[i], less any rows that it leaves out, into the run of
    `branches` from starts[i] on.
    """
    layout, options = plan.primary.layout, plan.settings.search_options
    owner = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(branches)))
    sums = np.add.reduceat(branches, starts)
    parts, wholes, nodes = (decode(layout, totals)[1] for totals in (branches, sums, nodes))
    part, whole, node = (_weights(layout, values) for values in (parts, wholes, nodes))
    gain, spread = np.zeros((2, len(starts)))
    criterion = plan.settings.criterion
    _score(criterion, Table(layout, 0), layout, branches.copy(), owner, sums, gain, spread)
    gain = np.maximum(gain, 0)
    scaled = scaled_error.py_func(gain, 1 / layout.target_scale, layout.power)
    if criterion.ranking == LOGWORTH:
        df = np.bincount(owner, part > 0).clip(2) - 1
        if layout.n_classes:
            classes = np.count_nonzero(wholes, axis=1).clip(2)
            return scaled, np.array(list(map(chi_square_logworth, gain, df * (classes - 1))))
        return scaled, np.array(list(map(f_logworth, _share(gain, spread), df, whole - df - 1)))
    if criterion.ranking == GAIN_RATIO or len(options.get("averaged", ())):
        bits = np.add.reduceat(_information(part, node[owner]), starts)
        return scaled, _share(gain, bits + _information(node - whole, node))
    return scaled, _share(gain, node) if plan.primary.kind is QuinlanSearch else scaled


def best_missing_branch(plan: Plan, known: np.ndarray, unknown: np.ndarray) -> int:
    """The branch where the rows with no value gain most."""
    gains = []
    for with_missing in range(len(known)):
        branches = known.copy()
        branches[with_missing] += unknown
        gains.append(score_splits(plan, branches, np.zeros(1, int), branches.sum(0)[None])[0])
    return int(np.argmax(gains))


def weights_of(layout: Layout, totals: np.ndarray) -> np.ndarray:
    return _weights(layout, decode(layout, totals)[1])


def _weights(layout: Layout, values: np.ndarray) -> np.ndarray:
    return values[:, : max(layout.n_classes, 1)].sum(axis=1)


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.where(whole > 0, whole, np.inf)


def _information(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return -part * np.log2(np.where(part > 0, _share(part, whole), 1))


@kernel
def _score(
    criterion: Criterion, table: Table, layout: Layout, branches: np.ndarray, owner: np.ndarray,
    wholes: np.ndarray, gains: np.ndarray, impurities: np.ndarray,
) -> None:  # fmt: skip
    for i in range(len(branches)):
        split, whole = owner[i], wholes[owner[i]]
        if rows_of(layout, whole):
            set_node(table, layout, whole)
            set_feature(table, layout, whole, table.zeros, np.bool_(True))
            set_means(table)
            impurities[split] = impurity_of(criterion, table, table.whole)
            measure(table, layout, branches[i], table.branch)
            gains[split] += criterion.branch_gain(criterion, table, table.branch)
