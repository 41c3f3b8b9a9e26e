"""Judges any model on labelled rows."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dtree.estimators.base import Model, StorageOptions
from dtree.estimators.by_class import class_priors
from dtree.estimators.parameters import BY_CLASS, NONE, one_of
from dtree.predict.classes import class_index, factors_to, rarest_class
from dtree.predict.labelled import summarise_rows
from dtree.predict.reweighted import own_weights


class Evaluation(Model):
    def evaluate(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        pos_label: Any = None,
        priors: Any = "auto",
        storage_options: StorageOptions = None,
    ) -> Any:
        """Score the model, and the null model, in one pass over labelled rows.

        Parameters
        ----------
        X, y, sample_weight, storage_options
            As for `fit`. Rows with no target, or a weight of 0, are left out. The weights are by
            default the column that the fit's were, if any; False asks for none.
        pos_label
            The class that rates, ROC and lift are about; by default, the rarest in training.
        priors
            The classes' shares of the population, to which these rows are reweighted: "auto" for
            the model's `priors` if it has any, others as for that parameter, or None.

        Returns
        -------
        A `ClassificationAssessment` or `RegressionAssessment`: numbers and DataFrames as
        attributes, which print as a report.
        """
        from dtree.evaluation import measures, tally

        predictor = self._predictor
        target = y if isinstance(y, str) else self.target_name_
        positive, shares = self._positive_class(pos_label), self._population(priors)
        rows = self._open_labelled(X, y, sample_weight, storage_options)
        summarise = partial(summarise_rows, predictor, *rows)
        result: Any
        if positive is None:
            sums = summarise(tally.tally_errors, tally.add_up)
            result = measures.assess_errors(predictor, sums, target)
        else:
            counts = summarise(tally.tally_classes, tally.merge_classes)
            if shares is not None:
                factors = factors_to(shares, counts.node_weights.sum(axis=0))
                counts.node_weights = counts.node_weights * factors
                if counts.scores is not None:  # Sums over all classes cannot be reweighted after.
                    again = partial(tally.tally_classes, factors=factors)
                    counts = summarise(again, tally.merge_classes)
            result = measures.assess_classes(
                predictor, counts, target, positive, shares, self._null_scores()
            )
        source, _, weight, _ = rows
        return replace(result, weight_name=weight if weight in source.names else None)

    def _null_scores(self) -> np.ndarray:
        """The roots' answer, unless `class_weight` has moved it from the classes' real shares."""
        from dtree.evaluation.tally import null_scores

        model = getattr(self, "estimators_", [self])[0]
        if getattr(model, "class_weight", None) is not None and hasattr(self, "class_shares_"):
            return self.class_shares_
        return null_scores(self._predictor)

    def _population(self, priors: Any) -> np.ndarray | None:
        (BY_CLASS | one_of("auto", "equal") | NONE).check("priors", priors)
        if priors is None or one_of("auto").accepts(priors):
            return priors and self._priors()
        if (classes := self._predictor.classes) is None:
            raise ValueError("priors needs a classifier.")
        return class_priors(priors, classes.tolist())

    def _positive_class(self, pos_label: Any = None) -> int | None:
        """The index of the class that rates are about; None for a regressor."""
        if (classes := self._predictor.classes) is None:
            if pos_label is not None:
                raise ValueError("pos_label needs a classifier.")
            return None
        if pos_label is not None:
            return class_index(classes, pos_label)
        if hasattr(self, "positive_class_"):
            return self.positive_class_
        # A file of format 1 may not say, but its roots hold the training rows' weights.
        from dtree.evaluation.tally import null_scores

        predictor = getattr(self, "estimators_", [self])[0]._predictor
        return rarest_class(null_scores(predictor) if predictor.link else own_weights(predictor, 0))
