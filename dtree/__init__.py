"""Exact, readable decision trees on Dask."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Imported on first use, so that `dtree --help` and Dask workers do not load scikit-learn.
_HOMES = {
    "DecisionTreeClassifier": "dtree.estimators.trees",
    "DecisionTreeRegressor": "dtree.estimators.trees",
    "C45Classifier": "dtree.estimators.quinlan",
    "ID3Classifier": "dtree.estimators.quinlan",
    "BaggingClassifier": "dtree.estimators.forests",
    "BaggingRegressor": "dtree.estimators.forests",
    "RandomForestClassifier": "dtree.estimators.forests",
    "RandomForestRegressor": "dtree.estimators.forests",
    "ExtraTreesClassifier": "dtree.estimators.forests",
    "ExtraTreesRegressor": "dtree.estimators.forests",
    "GradientBoostingClassifier": "dtree.estimators.boosting",
    "GradientBoostingRegressor": "dtree.estimators.boosting",
    "compare": "dtree.evaluation.comparison",
    "train_test_split": "dtree.evaluation.splitting",
    "load": "dtree.estimators.saving",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "datasets":
        return import_module("dtree.datasets")
    if name not in _HOMES:
        raise AttributeError(f"module 'dtree' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "datasets", "__version__"]
