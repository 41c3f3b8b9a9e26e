"""The peers, each given its fastest way from parquet to a model, and the same cores."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.harness import N_CORES


def as_numbers(table: pa.Table) -> tuple[pa.Table, np.ndarray, list[str]]:
    """The features as numbers, the target, and which features are categories."""
    columns, categories = {}, []
    for name in table.column_names[:-1]:
        column = table[name]
        if pa.types.is_string(column.type) or pa.types.is_dictionary(column.type):
            column = column.dictionary_encode().combine_chunks()
            numbers = pc.utf8_split_whitespace(column.dictionary)  # "store 17" is level 17.
            column = pc.list_element(numbers, 1).cast(pa.int32()).take(column.indices)
            categories.append(name)
        elif pa.types.is_date(column.type):
            column = column.cast(pa.int32())
        elif pa.types.is_boolean(column.type):
            column = column.cast(pa.int8())
        columns[name] = column
    return pa.table(columns), table["y"].to_numpy(), categories


def as_matrix(table: pa.Table) -> np.ndarray:
    matrix = np.empty(table.shape, np.float32, order="F")
    for i, column in enumerate(table.columns):
        matrix[:, i] = column.to_numpy()
    return matrix


def read_numbers(folder: Path) -> tuple[pa.Table, np.ndarray, list[str]]:
    schema = pq.read_schema(next(folder.glob("*.parquet")))
    text = [field.name for field in schema if pa.types.is_string(field.type)]
    return as_numbers(pq.read_table(folder, read_dictionary=text))


def n_classes_of(y: np.ndarray) -> int:
    return 0 if y.dtype.kind == "f" else int(y.max()) + 1


def lightgbm(
    X: Any,
    y: np.ndarray,
    categories: list[str],
    names: list[str],
    rounds: int,
    depth: int,
    weights: np.ndarray | None = None,
    **options: Any,
) -> Any:
    import lightgbm

    parameters = {"max_depth": depth, "num_leaves": 2**depth, "num_threads": N_CORES, "verbose": -1}
    data = lightgbm.Dataset(
        X, y, weight=weights, feature_name=names, categorical_feature=categories
    )
    return lightgbm.train(parameters | options, data, rounds)


def xgboost(
    X: Any,
    y: np.ndarray,
    categories: list[str],
    names: list[str],
    rounds: int,
    depth: int,
    weights: np.ndarray | None = None,
    **options: Any,
) -> Any:
    import xgboost

    kinds = ["c" if name in categories else "q" for name in names]
    data = xgboost.QuantileDMatrix(
        X, y, weight=weights, feature_types=kinds, enable_categorical=True, nthread=N_CORES
    )
    return xgboost.train({"max_depth": depth, "nthread": N_CORES} | options, data, rounds)


def predict(booster: Any, table: pa.Table) -> np.ndarray:
    """The predictions of a LightGBM or XGBoost model."""
    return getattr(booster, "inplace_predict", booster.predict)(as_matrix(as_numbers(table)[0]))
