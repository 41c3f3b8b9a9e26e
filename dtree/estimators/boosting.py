"""Gradient-boosted trees."""

from typing import Any

import numpy as np

from dtree import losses
from dtree.criteria.newton import Newton
from dtree.data.sources.roles import Roles
from dtree.derive.preparing import prepare
from dtree.engine.dataset import Dataset
from dtree.engine.progress import Progress
from dtree.ensemble.boosting.rounds import Boosting, boost
from dtree.estimators.ensemble import Ensemble
from dtree.estimators.growth import Growth
from dtree.estimators.parameters import (
    FRACTION,
    HELD_OUT,
    NONE,
    features_to_draw,
    fixed,
    integer,
    named_in,
    number,
    one_of,
    param,
)
from dtree.estimators.tasks import Classifier, Regressor
from dtree.grow.plan import Sample
from dtree.losses.base import Loss
from dtree.predict.predictor import Predictor
from dtree.pruning.folds import Training, validation_fold
from dtree.splits.settings import Settings

# Of a leaf, in rows: below it, a Newton step is mostly noise.
_LEAST_CURVATURE = 1e-3


class GradientBoosting(Ensemble):
    n_estimators: int = param(100, integer(1, 100_000), "The most rounds of boosting.")
    learning_rate: float = param(0.1, number(0, 1), "The share of each tree's step that is taken.")
    l2_regularization: float = param(
        1.0, number(0), "The penalty on the square of a leaf's step, in rows."
    )
    subsample: float = param(
        1.0, FRACTION | one_of(1), "The share of the rows drawn for each round."
    )
    validation: Any = param(
        None,
        HELD_OUT,
        "Rows to hold out and stop early by: a fraction, or where a column is true.",
    )
    n_iter_no_change: int | str | None = param(
        "auto",
        integer(1) | one_of("auto") | NONE,
        "Stop after this many rounds without improvement on the validation rows, by default a "
        "tenth of all, and keep the best. 'auto' is 10 if validation is given, and otherwise None.",
    )
    tol: float = param(1e-7, number(0, 1), "The relative drop in loss that counts as improvement.")
    max_depth: int = param(6, integer(1, 30), "The most splits from a tree's root to a leaf.")
    min_samples_leaf: int = param(20, integer(1), "The fewest rows in a leaf.")
    max_features: Any = Growth._parameters["max_features"]
    max_bins: int = param(
        256, integer(3, 2**16), "The bins whose edges are searched, one being for missing values."
    )
    missing: str = param(
        "learn",
        one_of("learn", "impute", "drop"),
        "What a split does with a row that has no value: send it to the best branch; fill in the "
        "mean or mode; or leave it out of fitting.",
    )

    loss: str = fixed()
    base_: np.ndarray = fixed()  # The scores before any tree.
    validation_loss_: np.ndarray = fixed()  # Before the first round and after each, if validated.

    def _request_options(self, roles: Roles) -> dict[str, Any]:
        if not isinstance(self.validation, str):
            return {}
        return {"extras": {"validation": roles.assign("validation", self.validation)}}

    def _loss(self) -> type[Loss]:
        if not hasattr(self, "classes_"):
            return losses.REGRESSION[self.loss]
        if len(self.classes_) == 1:
            raise ValueError(f"The target has only one class, {self.classes_.tolist()[0]!r}.")
        return losses.CLASSIFICATION[self.loss].for_classes(len(self.classes_))

    def _fit(self, dataset: Dataset, progress: Progress) -> None:
        seed, validation = self._seed(), self.validation
        if validation is None and self.n_iter_no_change not in ("auto", None):
            validation = 0.1
        fold = validation_fold(validation, dataset, seed)
        table = prepare(
            dataset, Training(seed, fold=fold) if fold else Sample(seed), for_ensemble=True
        )
        dataset = table.dataset
        settings = Settings(
            criterion=Newton(l2=self.l2_regularization),
            max_depth=self.max_depth,
            min_samples_leaf=min(self.min_samples_leaf, dataset.schema.n_used + 1),
            max_features=features_to_draw(self.max_features, len(dataset.schema.features)),
            class_weights=self._class_weights(dataset),
            min_weight_leaf=_LEAST_CURVATURE,
        )
        options = Boosting(
            self._loss()(),
            self.n_estimators,
            self.learning_rate,
            float(self.subsample),
            fold,
            10 if self.n_iter_no_change == "auto" else self.n_iter_no_change,  # type: ignore[arg-type]
            self.tol,
            seed,
        )
        self.base_, self.trees_, self.validation_loss_ = boost(dataset, settings, options, progress)
        self._restore(table)
        self.n_estimators_ = len(self.trees_) // len(self.base_)

    def _make_predictor(self) -> Predictor:
        classes, n_outputs = getattr(self, "classes_", None), len(self.base_)
        return Predictor(
            self.trees_,
            [tree.value for tree in self.trees_],
            classes,
            base=self.base_,
            first_output=[i % n_outputs for i in range(len(self.trees_))],
            link=self._loss().link,
            is_ensemble=True,
        )


class GradientBoostingClassifier(Classifier, GradientBoosting):
    """Boosted trees that lower the log loss. With over two classes, each has a tree in a round.

    {parameters}

    Examples
    --------
    >>> table = {"x": list(range(100)), "y": ["low"] * 50 + ["high"] * 50}
    >>> GradientBoostingClassifier().fit(table, "y").predict({"x": [10, 90]}).tolist()
    ['low', 'high']
    """

    loss: str = param("log_loss", named_in(losses.CLASSIFICATION), "The loss that boosting lowers.")


class GradientBoostingRegressor(Regressor, GradientBoosting):
    """Boosted trees that lower the squared or the absolute error.

    {parameters}
    """

    loss: str = param(
        "squared_error", named_in(losses.REGRESSION), "The loss that boosting lowers."
    )
