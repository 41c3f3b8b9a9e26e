"""Counts and costs: the values that they may have, and their rates for each unit of exposure."""

from dataclasses import replace

import numpy as np

from dtree.data.columns.column import Column
from dtree.data.objective import Objective
from dtree.data.sources.source import Chunk
from dtree.data.survey import numbers_of, weights_of
from dtree.tree.features import Feature


def exposures_of(column: Column) -> np.ndarray:
    """NaN where one is missing."""
    values = numbers_of(column, "exposure")
    _refuse((values < 0) | (values == np.inf), column, "exposure", "negative or infinite")
    return values


def as_rates(
    chunk: Chunk, objective: Objective, target: str, weight: str | None, label: str | None = None
) -> Chunk:
    """The chunk with the target over the exposure, and with the weights times the exposure.

    If there are no weights, those take the exposure's column. `label` is the target's own name.
    """
    if not objective.power:
        return chunk
    column, weights = chunk[target], weights_of(chunk, weight)
    amounts = numbers_of(column, "target")
    column = column._replace(feature=replace(column.feature, name=label or target))
    counted = ~np.isnan(amounts) if weights is None else ~np.isnan(amounts) & (weights > 0)
    advice = f"The {objective.name!r} deviance is for counts and costs."
    _refuse(counted & (amounts < 0), column, "target", "negative", advice)
    if (name := objective.exposure) is not None:
        exposures, advice = exposures_of(chunk[name]), "Give each an exposure, or drop those rows."
        _refuse(counted & np.isnan(exposures), chunk[name], "exposure", "missing", advice)
        fault = "0, with a target above 0,"
        _refuse(counted & (exposures == 0) & (amounts > 0), chunk[name], "exposure", fault, advice)
        counted &= exposures > 0
        exposures = np.where(counted, exposures, 1.0)
        shares = (
            np.where(counted, exposures, 0.0) if weights is None else weights * exposures * counted
        )
        shares[np.isnan(amounts)] = 1.0  # Such rows are left out for their target.
        chunk = chunk | {
            target: _numbers(amounts / exposures, chunk[target]),
            weight or name: _numbers(shares, chunk[weight or name]),
        }
    if objective.power == 2:
        advice = "The Gamma deviance needs more. With zeros, use 'tweedie' and a power below 2."
        _refuse(counted & (amounts == 0), column, "target", "0", advice)
    return chunk


def _numbers(values: np.ndarray, old: Column) -> Column:
    return Column(values, Feature(old.feature.name, "float", "float64"), old.origin)


def _refuse(bad: np.ndarray, column: Column, role: str, fault: str, advice: str = "") -> None:
    if n_bad := np.count_nonzero(bad):
        rows = f"{n_bad:,} row{'s' * (int(n_bad) > 1)} of {column.origin}"
        name = column.feature.name
        raise ValueError(f"The {role} {name!r} is {fault} in {rows}. {advice}".rstrip())
