"""Exact, readable decision trees on Dask."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dtree import datasets as datasets
    from dtree.estimators.base import LeakWarning as LeakWarning
    from dtree.estimators.base import SetAsideWarning as SetAsideWarning
    from dtree.estimators.boosting import GradientBoostingClassifier as GradientBoostingClassifier
    from dtree.estimators.boosting import GradientBoostingRegressor as GradientBoostingRegressor
    from dtree.estimators.forests import BaggingClassifier as BaggingClassifier
    from dtree.estimators.forests import BaggingRegressor as BaggingRegressor
    from dtree.estimators.forests import ExtraTreesClassifier as ExtraTreesClassifier
    from dtree.estimators.forests import ExtraTreesRegressor as ExtraTreesRegressor
    from dtree.estimators.forests import RandomForestClassifier as RandomForestClassifier
    from dtree.estimators.forests import RandomForestRegressor as RandomForestRegressor
    from dtree.estimators.methods.changes import diff as diff
    from dtree.estimators.methods.saving import load as load
    from dtree.estimators.quinlan import C45Classifier as C45Classifier
    from dtree.estimators.quinlan import ID3Classifier as ID3Classifier
    from dtree.estimators.trees import DecisionTreeClassifier as DecisionTreeClassifier
    from dtree.estimators.trees import DecisionTreeRegressor as DecisionTreeRegressor
    from dtree.evaluation.comparison import compare as compare
    from dtree.evaluation.splitting.train_test import train_test_split as train_test_split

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
    "diff": "dtree.estimators.methods.changes",
    "train_test_split": "dtree.evaluation.splitting.train_test",
    "load": "dtree.estimators.methods.saving",
}
__all__ = list(_HOMES)
_HOMES |= dict.fromkeys(["LeakWarning", "SetAsideWarning"], "dtree.estimators.base")


def _import(name: str) -> Any:
    if name == "datasets":
        return import_module("dtree.datasets")
    if name not in _HOMES:
        raise AttributeError(f"module 'dtree' has no attribute {name!r}")
    if name.endswith(("Classifier", "Regressor")):
        # Importing scikit-learn leaves the other cores a second in which to compile.
        import_module("dtree.native.ahead").expect_any_fit()
    return getattr(import_module(_HOMES[name]), name)


if not TYPE_CHECKING:  # Or a misspelled name would pass.
    __getattr__ = _import


def __dir__() -> list[str]:
    return [*_HOMES, "datasets", "__version__"]
