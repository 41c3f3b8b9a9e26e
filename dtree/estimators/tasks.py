"""What a model does as a classifier, or as a regressor."""

from typing import Any, Self

import numpy as np

from dtree.data.objective import POWERS, Objective
from dtree.engine.dataset import Dataset
from dtree.estimators.arguments.by_class import class_weights
from dtree.estimators.arguments.parameters import (
    BY_CLASS,
    COLUMN,
    NONE,
    PROBABILITY,
    Rule,
    fixed,
    integer,
    number,
    one_of,
    param,
)
from dtree.estimators.base import Model, StorageOptions
from dtree.estimators.bases import ClassifierMixin, RegressorMixin
from dtree.grow.plan import Sample
from dtree.grow.planning import weigh
from dtree.predict.labelled import count_hits, summarise_rows
from dtree.predict.predictor import Predictor
from dtree.predict.thresholds import Threshold
from dtree.tree.checking import require
from dtree.tree.labels import plain_labels


class Classifier(ClassifierMixin, Model):
    class_weight: Any = param(
        None,
        BY_CLASS | one_of("balanced") | NONE,
        "Multiplies the weight of each class's rows. A list is in the order of `classes_`; "
        "'balanced' is inversely proportional to the class's size.",
    )

    threshold_: float = fixed()  # If `with_threshold` set one,
    threshold_class_: int = fixed()  # on the probability of this class.

    def predict_proba(self, X: Any, *, storage_options: StorageOptions = None) -> Any:
        """Each row's probability of each of `classes_`, as `predict` would return it."""
        return self._run("scores", X, storage_options)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on labelled rows, given as for `fit`."""
        rows = self._open_labelled(X, y, sample_weight, None)
        right, total = summarise_rows(self._predictor, *rows, count_hits, sum, unseen_classes=True)
        return float(right / total)

    def cutoffs(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        *,
        thresholds: Any = None,
        gain: float | None = None,
        loss: float | None = None,
        pos_label: Any = None,
        storage_options: StorageOptions = None,
    ) -> Any:
        """A DataFrame of what each threshold on the probability of `pos_label` would do.

        Rows at or above it are flagged, and the rest accepted. The columns are `threshold`, the
        share `accepted`, the `bad_rate` among those, the `capture` of all positives by the flagged
        rows, their `precision`, the `false_positive_rate` and, if it is known, `profit`.

        Parameters
        ----------
        X, y, sample_weight, pos_label, storage_options
            As for `evaluate`. With no rows, a single tree gives its training rows' figures.
        thresholds
            By default, one for each distinct probability or, of many, about one for every 2% of
            the rows, and the most profitable.
        gain, loss
            What accepting a row earns if it is negative, and costs if it is positive. By default,
            profit follows the model's `loss_matrix`, if it has one and two classes.
        """
        from dtree.estimators.methods.deciding import cutoff_table

        rows = X, y, sample_weight
        return cutoff_table(self, rows, thresholds, gain, loss, pos_label, storage_options)

    def with_threshold(self, threshold: float | None, *, pos_label: Any = None) -> Self:
        """A new model that predicts `pos_label` wherever its probability is at least `threshold`.

        Other rows get the best of the other classes. `predict`, `evaluate`, the printed tree and
        every export obey it, and it lasts through `prune`, `edit` and `save`. None removes it.
        """
        (PROBABILITY | NONE).check("threshold", threshold)
        positive = self._positive_class(pos_label)
        if threshold is None:
            return self._with_state(threshold_=None, threshold_class_=None)
        if len(self.classes_) < 2:
            raise ValueError("A threshold needs a model with at least two classes.")
        return self._with_state(threshold_=float(threshold), threshold_class_=positive)

    @property
    def _predictor(self) -> Predictor:
        predictor = super()._predictor
        if hasattr(self, "threshold_"):
            predictor.threshold = Threshold(self.threshold_class_, self.threshold_)
        return predictor

    def _positive_class(self, pos_label: Any = None) -> int | None:
        if pos_label is None and hasattr(self, "threshold_"):
            return self.threshold_class_
        return super()._positive_class(pos_label)

    def _check_state(self) -> None:
        if hasattr(self, "threshold_"):
            require(integer(0, len(self.classes_) - 1).accepts(self.threshold_class_), "threshold")
            require(PROBABILITY.accepts(self.threshold_), "threshold")
        super()._check_state()

    def _class_weights(self, dataset: Dataset) -> np.ndarray | None:
        if self.class_weight is None:
            return None
        if isinstance(self.class_weight, str):
            # scikit-learn's random forests balance the weights, and its other models the rows.
            by_weight = self._balances_weights and dataset.schema.request.weight
            sizes = weigh(dataset, Sample()) if by_weight else dataset.schema.class_rows
            mean = sizes[sizes > 0].mean()
            return mean / np.where(sizes > 0, sizes, mean)
        return class_weights(self.class_weight, plain_labels(self.classes_).tolist())


class Regressor(RegressorMixin, Model):
    power: float = param(
        1.5, number(1, 2), "For 'tweedie': 1 is the Poisson deviance, and 2 the Gamma."
    )
    quantile: float = param(
        0.5,
        Rule(lambda v: number(0, 1).accepts(v) and 0 < v < 1, "a number between 0 and 1"),
        "For 'quantile': the share of the targets that a prediction is to be above.",
    )
    exposure: str | None = param(
        None,
        COLUMN | NONE,
        "For 'poisson', 'gamma' and 'tweedie': the column, such as years insured, that the target "
        "is in proportion to. The model learns a rate, and predicts it times the row's exposure.",
    )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² on labelled rows, given as for `fit`; with an exposure, the deviance's D²."""
        assessment = self.evaluate(X, y, sample_weight)
        return assessment.d2 if self._objective.exposure else assessment.r2

    def _check_state(self) -> None:
        for name in ("power", "quantile", "exposure", "prior_events"):  # Predictions read these.
            if parameter := type(self)._parameters.get(name):
                parameter.rule.check(name, getattr(self, name))
        super()._check_state()

    @property
    def _objective(self) -> Objective:
        name = getattr(self, "loss", None) or getattr(self, "criterion", "")
        power, events = POWERS.get(name, 0.0), getattr(self, "prior_events", 0.0)
        if self.exposure is not None and name not in POWERS:
            raise ValueError(f"exposure needs 'poisson', 'gamma' or 'tweedie', not {name!r}.")
        if events and name != "poisson":
            raise ValueError(f"prior_events needs criterion='poisson', not {name!r}.")
        quantile = float(self.quantile) if name == "quantile" else 0.5
        power = float(self.power) if power is None else power
        return Objective(name, power, quantile, self.exposure, float(events))
