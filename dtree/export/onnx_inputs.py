"""The inputs of an ONNX model: a vector for each feature that it reads. ONNX has no null."""

from dataclasses import dataclass
from typing import Any

import dask
import numpy as np

from dtree.data.columns.column import Column, is_missing
from dtree.data.columns.conforming import conform
from dtree.data.sources.source import Source
from dtree.predict.exposure import exposure_features
from dtree.predict.predictor import Predictor
from dtree.tree.branches import wide_integers
from dtree.tree.features import SHARING, Feature
from dtree.tree.keys import MISSING

_CHUNK_ROWS = 2**20
_TICKS = {"us": "microseconds", "ns": "nanoseconds"}


@dataclass(frozen=True)
class Input:
    index: int
    feature: Feature
    name: str
    dtype: np.dtype

    @property
    def levels(self) -> np.ndarray:
        return np.array(self.feature.levels, self.dtype)

    @property
    def missing(self) -> Any:
        """A value that is routed as missing."""
        if self.dtype.kind == "O":
            return unused_name("", set(self.feature.levels))
        return np.nan if self.dtype.kind == "f" else MISSING

    @property
    def description(self) -> str:
        kind, ticks = self.feature.kind, _TICKS.get(self.feature.unit)
        meaning = {
            "boolean": "0 or 1",
            "date": "days since 1970",
            "timestamp": f"{ticks} since 1970" + " in UTC" * self.feature.zoned,
            "time": f"{ticks} since midnight",
            "duration": ticks,
        }.get(kind, "a level" if self.feature.is_category else "a number")
        if self.feature.unit == "uint64":
            meaning = f"the number less 2**63 - 1, and 1 less again from {SHARING['uint64'][1]}"
        elif kind == "integer" and self.dtype.kind == "i":
            meaning = f"the number, plus 1 if it is below {SHARING[''][1]}"
        return f"{meaning}; {self.missing!r} if missing"

    def encode(self, column: Column) -> np.ndarray:
        if (
            self.dtype.kind == "f"
            and not self.feature.is_category
            and column.feature.kind == "float"
        ):
            return column.values.astype(np.float64)
        values = conform(column, self.feature, lossless=False)
        missing = is_missing(values)
        if self.feature.is_category:
            choices = np.array([*self.feature.levels, self.missing], self.dtype)
            return choices[np.where(missing, -1, values)]
        return np.where(missing, self.missing, values.astype(self.dtype))


def unused_name(name: str, taken: set[Any]) -> str:
    while name in taken:
        name += "_"
    return name


def model_inputs(predictor: Predictor) -> list[Input]:
    """A model with no split still reads one feature, for the number of rows."""
    wide, inputs = wide_integers(predictor.trees), []
    names = {"", *(feature.name for feature in predictor.features)}
    for index in predictor.used_places or [0]:
        feature = predictor.features[index]
        if feature.is_category:
            kind = type(feature.levels[0]) if feature.levels else str
            dtype: Any = {str: object, int: np.int64}.get(kind, np.float64)
        else:
            is_number = feature.kind in ("float", "integer", "boolean", "empty")
            dtype = np.float64 if is_number and index not in wide else np.int64
        name = feature.name or unused_name("", names)
        inputs.append(Input(index, feature, name, np.dtype(dtype)))
    return inputs + [
        Input(-1, own, own.name, np.dtype(float)) for own in exposure_features(predictor)
    ]


def encode_source(predictor: Predictor, source: Source) -> dict[str, np.ndarray]:
    """All of a source's rows, as the model's inputs."""
    inputs = model_inputs(predictor)
    names = [given.feature.name for given in inputs]
    source.require([own.name for own in exposure_features(predictor)], "exposure")
    categories = {given.feature.name for given in inputs if given.feature.is_category}
    parts = {given.name: [np.empty(0, given.dtype)] for given in inputs}
    for piece in source.pieces(_CHUNK_ROWS, 1):
        if dask.is_dask_collection(piece):
            piece = piece.compute()
        for chunk in piece.chunks(names, categories, _CHUNK_ROWS):
            for given in inputs:
                parts[given.name].append(given.encode(chunk[given.feature.name]))
    return {name: np.concatenate(arrays) for name, arrays in parts.items()}
