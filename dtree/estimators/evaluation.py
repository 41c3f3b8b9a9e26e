"""Judges any model on labelled rows."""

from typing import Any

from dtree.estimators.base import Model, StorageOptions
from dtree.predict.classes import class_index


class Evaluation(Model):
    def evaluate(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        pos_label: Any = None,
        storage_options: StorageOptions = None,
    ) -> Any:
        """Score the model, and the null model, in one pass over labelled rows.

        Parameters
        ----------
        X, y, sample_weight, storage_options
            As for `fit`. Rows with no target, or a weight of 0, are left out.
        pos_label
            The class that rates, ROC and lift are about; by default, the rarest in these rows.

        Returns
        -------
        A `ClassificationAssessment` or `RegressionAssessment`: numbers and DataFrames as
        attributes, which print as a report.
        """
        from dtree.evaluation import measures, tally

        predictor, rows = self._predictor, (X, y, sample_weight, storage_options)
        target = y if isinstance(y, str) else self.target_name_
        positive = None if pos_label is None else self._positive_class(pos_label)
        if predictor.classes is None:
            sums = self._summarise(*rows, tally.tally_errors, tally.add_up)
            return measures.assess_errors(predictor, sums, target)
        counts = self._summarise(*rows, tally.tally_classes, tally.merge_classes)
        return measures.assess_classes(predictor, counts, target, positive)

    def _positive_class(self, pos_label: Any = None) -> int | None:
        """The index of the class that rates are about, if one is given."""
        if pos_label is None:
            return None
        if (classes := self._predictor.classes) is None:
            raise ValueError("pos_label needs a classifier.")
        return class_index(classes, pos_label)
