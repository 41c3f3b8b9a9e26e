"""Each row's largest Shapley values, as sentences about the row's own values."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dtree.data.columns.column import Column, is_missing
from dtree.data.columns.text_values import as_values
from dtree.data.sources.source import Chunk
from dtree.explain.shapley import Explainer, fields
from dtree.report.conditions import threshold_text
from dtree.tree.features import Feature

# What ranks the reasons in each direction.
DIRECTIONS: dict[str, np.ufunc] = {"raises": np.positive, "lowers": np.negative, "both": np.abs}
_PARTS = {"reason": object, "feature": object, "effect": np.float64}


@dataclass(eq=False, kw_only=True)
class Reasoner(Explainer):
    """A predictor with the method `reasons` as well."""

    top: int
    direction: str
    wording: list[str]  # What each feature is called in a sentence.
    details: bool

    @cached_property
    def _reasons_table(self) -> np.dtype:
        parts = list(_PARTS) if self.details else ["reason"]
        names = [f"{part}_{rank + 1}" for rank in range(self.top) for part in parts]
        return fields(names, [_PARTS[part] for part in parts] * self.top)

    @property
    def held_bytes(self) -> int:
        return self.top * (120 + 2 * max(map(len, self.wording)))

    def empty(self, method: str) -> np.ndarray:
        return np.empty(0, self._reasons_table) if method == "reasons" else super().empty(method)

    def reasons(self, chunk: Chunk, n_rows: int) -> np.ndarray:
        out, columns = np.empty(n_rows, self._reasons_table), self.shapley.columns
        for rank in range(self.top * self.details):
            out[f"effect_{rank + 1}"] = np.nan
        names = np.array([self.names[i] for i in columns], object)
        for rows, slab, values, _ in self.slabs(chunk, n_rows):
            sizes = DIRECTIONS[self.direction](values)
            for rank in range(1, min(self.top, len(columns)) + 1):
                best = sizes.argmax(axis=1)
                found = np.flatnonzero(sizes[np.arange(len(best)), best] > 0)
                best, own = best[found], out[rows]
                sizes[found, best], effects = 0, values[found, best]
                own[f"reason_{rank}"][found] = self._sentences(slab, found, columns[best], effects)
                if self.details:
                    own[f"feature_{rank}"][found] = names[best]
                    own[f"effect_{rank}"][found] = effects
        return out

    def _sentences(
        self, chunk: Chunk, rows: np.ndarray, features: np.ndarray, effects: np.ndarray
    ) -> np.ndarray:
        sentences = np.empty(len(rows), object)
        for i in np.unique(features).tolist():
            feature, own = self.features[i], features == i
            column = as_values(chunk[feature.name].take(rows[own]), feature)
            distinct, places = np.unique(column.values, return_inverse=True)
            texts = value_texts(column._replace(values=distinct), feature)
            said = [f"{self.wording[i]} is {text}" for text in texts]
            sentences[own] = np.array(said, object)[places]
        if self.direction == "both":
            endings = [f", which {verb} the prediction" for verb in ("lowers", "raises")]
            sentences += np.array(endings, object)[(effects > 0).astype(int)]
        return sentences


def value_texts(column: Column, feature: Feature) -> list[str]:
    """A column's values as people write them. `feature` is what the model takes it for."""
    missing = is_missing(column.values)
    known, own = column.values[~missing], column.feature
    if column.dictionary is not None:
        texts = list(map(_level_text, column.dictionary.take(known).to_pylist()))
    elif own.kind == "boolean" or (feature.kind == "boolean" and np.isin(known, (0, 1)).all()):
        texts = ["true" if value else "false" for value in known.tolist()]
    elif own.kind == "float":
        # By way of text, a float32 keeps only the digits that it has.
        numbers = known.astype(str).astype(float) if known.itemsize < 8 else known
        texts = list(map(_number_text, numbers.tolist()))
    elif own.kind == "duration":
        spans = known.astype(f"m8[{own.unit}]").astype("m8[us]").tolist()
        texts = [f"{'-' * (span.days < 0)}{abs(span)}".removesuffix(", 0:00:00") for span in spans]
    else:
        texts = [threshold_text(own, key, False) for key in known.tolist()]
        if own.kind == "timestamp":
            texts = [text.removesuffix(" 00:00:00") for text in texts]
    out = np.full(len(missing), "missing", object)
    out[~missing] = texts
    return out.tolist()


def _level_text(level: Any) -> str:
    if isinstance(level, str):
        return f'"{level}"' if level.strip() in ("", "missing") else level
    return str(level).lower() if isinstance(level, bool) else str(level).removesuffix(".0")


def _number_text(value: float) -> str:
    """Six significant digits, or more to keep an amount's cents."""
    if 1e4 <= abs(value) < 1e16:
        return f"{value:.2f}".removesuffix(".00")
    return f"{value + 0.0:.6g}"
