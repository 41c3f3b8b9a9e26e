"""The gain and worth of splits that no search found, from their branches' totals."""

import numpy as np

from dtree.grow.assembly import impurities_of
from dtree.grow.plan import Plan
from dtree.splits.criteria import CHI_SQUARE
from dtree.splits.multiway import GAIN_RATIO, LOGWORTH
from dtree.splits.quinlan import QuinlanSearch
from dtree.splits.significance import chi_square_logworth, f_logworth
from dtree.splits.statistics import Layout, decode


def score_splits(
    plan: Plan, branches: np.ndarray, starts: np.ndarray, nodes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Gains and worths. A logworth is not adjusted, since there was no search to pay for.

    Split i divides the totals nodes[i], less any rows that it leaves out, into the run of
    `branches` from starts[i] on.
    """
    layout, options = plan.primary.layout, plan.primary.options
    owner = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(branches)))
    parts, wholes, nodes = (
        decode(layout, totals)[1] for totals in (branches, np.add.reduceat(branches, starts), nodes)
    )
    part, whole, node = (_weights(layout, values) for values in (parts, wholes, nodes))
    spread = _impurity(plan, wholes)
    if plan.rules.criterion == CHI_SQUARE:
        expected = _share(wholes, whole[:, None])[owner] * part[:, None]
        gain = np.add.reduceat(_share((parts - expected) ** 2, expected).sum(axis=1), starts)
    else:
        gain = np.maximum(spread - np.add.reduceat(_impurity(plan, parts), starts), 0)
    scaled = gain if layout.n_classes else gain / layout.target_scale / layout.target_scale
    if options.get("ranking") == LOGWORTH:
        df = np.bincount(owner, part > 0).clip(2) - 1
        if layout.n_classes:
            classes = np.count_nonzero(wholes, axis=1).clip(2)
            return scaled, np.array(list(map(chi_square_logworth, gain, df * (classes - 1))))
        return scaled, np.array(list(map(f_logworth, _share(gain, spread), df, whole - df - 1)))
    if options.get("ranking") == GAIN_RATIO or len(options.get("averaged", ())):
        bits = np.add.reduceat(_information(part, node[owner]), starts)
        return scaled, _share(gain, bits + _information(node - whole, node))
    return scaled, _share(gain, node) if plan.primary.kind is QuinlanSearch else scaled


def best_host(plan: Plan, known: np.ndarray, unknown: np.ndarray) -> int:
    """The branch where the rows with no value gain most."""
    gains = []
    for host in range(len(known)):
        branches = known.copy()
        branches[host] += unknown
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


def _impurity(plan: Plan, values: np.ndarray) -> np.ndarray:
    out = np.empty(len(values))
    impurities_of(plan.rules.criterion, values, out)
    return out
