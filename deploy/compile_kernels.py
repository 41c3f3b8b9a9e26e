"""Fills the kernel cache by fitting each kind of model, so that workers start at full speed."""

import tempfile
from pathlib import Path

import dask
import numpy as np
import pyarrow.parquet as pq

import dtree
from dtree.data.schema import SMALL_TABLE
from dtree.datasets import make_loans

TREE_OPTIONS = [
    {"cv": 2},
    {"max_bins": 256},
    {"max_leaf_nodes": 8},
    {"missing": "surrogate"},
    {"missing": "fractional"},
    {"criterion": "logworth", "max_branches": 3},
]


def fit_every_model(data: Path) -> None:
    for name in dtree.__all__:
        if not name.endswith(("Classifier", "Regressor")):
            continue
        for target in ["status", "housing"] if name.endswith("Classifier") else ["amount"]:
            kind = getattr(dtree, name)
            known = kind().get_params()
            small = {"n_estimators": 2, "max_depth": 6}
            base = {key: value for key, value in small.items() if key in known}
            if name == "ID3Classifier":
                base["features"] = ["purpose", "region"]
            for options in [{}, *TREE_OPTIONS * name.startswith("DecisionTree")]:
                for weight in (None, "weight"):
                    model = kind(**base | options).fit(data, target, weight)
                model.predict(data).compute()
                model.shap_values(make_loans(10))
                model.decision_path(make_loans(10))
    for loss in ("tweedie", "quantile"):
        rules = {"max_depth": 3, "monotonic_cst": {"income": 1}}
        dtree.DecisionTreeRegressor(criterion=loss, cv=2, **rules).fit(data, "amount")
        dtree.GradientBoostingRegressor(loss=loss, n_estimators=2, **rules).fit(data, "amount")


def main() -> None:
    loans = make_loans(SMALL_TABLE + 10_000)
    loans = loans.append_column("weight", [np.linspace(0.5, 2, len(loans), dtype=np.float32)])
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "loans.parquet")
        pq.write_table(loans[:2000], data)
        fit_every_model(data)
        pq.write_table(loans, data)
        fit_every_model(data)
        # Too little memory to hold the rows, which are then passed over a level at a time.
        with dask.config.set({"dtree.memory-limit": "1MB"}):
            fit_every_model(data)


if __name__ == "__main__":
    main()
