"""Predicts counts and costs from a model of their rates."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from dtree.data.amounts import exposures_of
from dtree.data.sources.source import Chunk, Source
from dtree.predict.predictor import Predictor
from dtree.tree.features import Feature


def exposure_features(predictor: Predictor) -> list[Feature]:
    """The exposure's column, if there is one."""
    name = predictor.objective.exposure
    return [] if name is None else [Feature(name, "float", "float64")]


@dataclass(eq=False)
class Exposed(Predictor):
    """Reads the exposure too, for predictions and their parts. Other results are `rates`' own."""

    rates: Any = None

    @cached_property
    def used(self) -> list[Feature]:
        return [*self.rates.used, *exposure_features(self)]

    def predict(self, chunk: Chunk, n_rows: int) -> np.ndarray:
        return self.rates.predict(chunk, n_rows) * exposures_of(chunk[self.used[-1].name])

    def shap_values(self, chunk: Chunk, n_rows: int) -> np.ndarray:
        return self.rates.shap_values(chunk, n_rows, exposures_of(chunk[self.used[-1].name]))

    def empty(self, method: str) -> np.ndarray:
        return self.rates.empty(method)

    @property
    def row_work(self) -> int:
        return self.rates.row_work

    @property
    def held_bytes(self) -> int:
        return self.rates.held_bytes

    def __getattr__(self, name: str) -> Any:
        return getattr(self.rates, name)


def with_exposure(predictor: Predictor, source: Source) -> Predictor:
    """What gives `predict`'s results for this source."""
    if (name := predictor.objective.exposure) is None:
        return predictor
    source.require([name], "exposure")
    shared = {own.name: getattr(predictor, own.name) for own in fields(Predictor)}
    shared["token"] += "-exposed"
    return Exposed(**shared, rates=predictor)
