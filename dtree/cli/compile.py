"""`dtree compile`."""

import os
import tempfile
import warnings
from pathlib import Path
from typing import Any

import click
import dask
import numpy as np
import pyarrow.parquet as pq

import dtree
from dtree import criteria, losses
from dtree.data.schema import SMALL_TABLE
from dtree.datasets import make_loans
from dtree.native.ahead import expect_usual
from dtree.native.cache import FOLDER
from dtree.native.routines import compile_callees

_SMALL = {"n_estimators": 2, "max_depth": 3}
_CHOICES = {
    "DecisionTreeClassifier": criteria.CLASSIFICATION,
    "DecisionTreeRegressor": criteria.REGRESSION,
    "GradientBoostingRegressor": losses.REGRESSION,
}
_TREE_OPTIONS: list[dict[str, Any]] = [
    {"cv": 2},
    {"max_bins": 256},
    {"max_leaf_nodes": 8},
    {"missing": "surrogate"},
    {"missing": "fractional"},
    {"criterion": "logworth", "max_branches": 3},
    {
        "max_terms": 2,
        "n_candidates": 2,
        "max_depth": 2,
        "distance_features": ["income", "credit_score"],
    },
]


def _fit_kinds(data: Path, is_small: bool) -> None:
    """Kernels compile for each kind of search, and not for each weighting or number of classes."""
    for name in (own for own in dtree.__all__ if own.endswith(("Classifier", "Regressor"))):
        kind, target = getattr(dtree, name), "status" if name.endswith("Classifier") else "amount"
        known = kind().get_params()
        base: dict[str, Any] = {k: v for k, v in _SMALL.items() if k in known}
        base |= {"features": ["purpose", "region"]} if name == "ID3Classifier" else {}
        choices = [{}, *_TREE_OPTIONS * name.startswith("DecisionTree")]
        if name.startswith(("DecisionTree", "GradientBoosting")):
            key = "criterion" if "criterion" in known else "loss"
            choices += [{key: own} for own in _CHOICES.get(name, ())]
            choices.append({"max_depth": known["max_depth"]})
        for options in choices:
            model = kind(**base | options).fit(data, target, "weight" if options else None)
        if name == "GradientBoostingClassifier":
            kind(**base).fit(data, "housing")
        _use(kind(**base).fit(data, target) if choices[1:] else model, data, target, is_small)


def _use(model: Any, data: Path, target: str, is_small: bool) -> None:
    model.predict(data).compute()
    if is_small:
        model.reasons(rows := pq.read_table(data)[:300])
        model.decision_path(rows)
        model.to_html(rows, target)
        model.monitor(rows)
    if type(model).__name__.startswith("DecisionTree"):
        editor = model.edit(data, target)
        editor.collapse(0)
        editor.candidates(0)
        editor.split(0, "income")


@click.command()
def command() -> None:
    """Compile every kernel into the cache, for an image or a read-only install."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    if not os.access(FOLDER, os.W_OK):
        raise PermissionError(f"Cannot write to {FOLDER}. Set NUMBA_CACHE_DIR to another folder.")
    expect_usual()
    loans = make_loans(SMALL_TABLE + 10_000)
    loans = loans.append_column("weight", [np.linspace(0.5, 2, len(loans), dtype=np.float32)])
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        pq.write_table(loans[:2000], data := Path(folder, "loans.parquet"))
        _fit_kinds(data, is_small=True)
        pq.write_table(loans, data)
        _fit_kinds(data, is_small=False)
        # Too little memory to hold the rows, which are then passed over a level at a time.
        with dask.config.set({"dtree.memory-limit": "1MB"}):
            _fit_kinds(data, is_small=False)
    compile_callees()
    click.echo(f"The kernels are in {FOLDER}.")
