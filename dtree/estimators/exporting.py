"""Writes any model in other systems' languages, and as a report."""

import os
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from dtree.estimators.base import StorageOptions
from dtree.estimators.evaluation import Evaluation
from dtree.extras import require_extra
from dtree.predict.classes import has_rare_class
from dtree.tree.atomic import replacing
from dtree.tree.labels import plain_labels

REPORTED_LEAVES = 2000


class Exporting(Evaluation):
    def to_sql(
        self,
        dialect: str = "duckdb",
        output: str | None = None,
        *,
        label: Any = None,
        columns: Mapping[str, str] | None = None,
        table: str | None = None,
    ) -> str:
        """One SQL expression that sends every row where `predict` does.

        A model that the dialect cannot express exactly raises a ValueError with the reason.

        Parameters
        ----------
        dialect
            "duckdb", "postgres", "sqlite", "spark", "bigquery" or "snowflake".
        output
            "prediction"; "probability", of the class `label`; or "leaf", the node that `apply`
            gives for a single tree. By default it is the prediction, with a warning if a class is
            so rare that every row gets the same one.
        columns
            The database's names for the features that it calls something else.
        table
            A table's name or alias, to qualify the columns with.

        Examples
        --------
        >>> from dtree import DecisionTreeClassifier
        >>> table = {"deck": ["A", "A", "C"], "saved": ["yes", "yes", "no"]}
        >>> print(DecisionTreeClassifier().fit(table, "saved").to_sql("postgres"))
        CASE
          WHEN "deck" <> 'C' OR "deck" IS NULL THEN 'yes'
          ELSE 'no'
        END
        """
        from dtree.export.sql import to_sql

        if output is None and (positive := self._never_predicted()) is not None:
            rare = plain_labels(self.classes_).tolist()[positive]
            warnings.warn(
                "The model predicts the same class for every row, and so does this SQL. To rank "
                f"the rows, give output='probability', label={rare!r}.",
                stacklevel=2,
            )
        output = "prediction" if output is None else output
        return to_sql(self._predictor, dialect, output, label, columns, table)

    def _never_predicted(self) -> int | None:
        """The positive class, if it is rare and the splits move its probability but no decision."""
        from dtree.evaluation.tally import null_scores
        from dtree.export.decisions import always_decides_alike

        predictor = self._predictor
        if predictor.classes is None or predictor.n_leaves == len(predictor.trees):
            return None
        hidden = has_rare_class(null_scores(predictor)) and always_decides_alike(predictor)
        return self._positive_class() if hidden else None

    def to_onnx(self, path: str | os.PathLike[str] | None = None) -> Any:
        """The model as an `onnx.ModelProto`, also written to `path` if one is given.

        It takes a vector for each feature that it reads, as `onnx_inputs` makes them, and gives
        `prediction`, a classifier's `probabilities`, and `leaf`.
        """
        require_extra("onnx", "onnx")
        from dtree.export.onnx_graph import to_onnx

        graph = to_onnx(self._predictor, type(self).__name__)
        if path is not None:
            with replacing(path, "onnx") as draft:
                draft.write_bytes(graph.SerializeToString())
        return graph

    def onnx_inputs(self, X: Any) -> dict[str, np.ndarray]:
        """A table's rows, all in memory, as the arrays that the model of `to_onnx` takes."""
        from dtree.export.onnx_inputs import encode_source

        source = self._open(X, None)[0]
        source.require([feature.name for feature in self._predictor.read], "feature")
        return encode_source(self._predictor, source)

    def to_html(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        *,
        path: str | os.PathLike[str] | None = None,
        pos_label: Any = None,
        title: str | None = None,
        max_leaves: int | None = REPORTED_LEAVES,
        storage_options: StorageOptions = None,
    ) -> str:
        """The model's report as one offline page, also written to `path` if one is given.

        Parameters
        ----------
        X, y, sample_weight, pos_label, storage_options
            Rows to judge the model on, as for `evaluate`. The page holds only their totals.
        max_leaves
            Only the top of a larger tree is listed, and its subtrees are plotted up to this size.
            None takes all of it.
        """
        from dtree.report.page import Findings, report_html

        if (X is None) != (y is None) or (X is None and sample_weight is not None):
            raise ValueError("Give both X and y, or no rows at all. A file to write goes in path=.")
        model: Any = self
        chosen = {
            name: value
            for name, parameter in self._parameters.items()
            if repr(value := getattr(self, name)) != repr(parameter.default)
        }
        findings = Findings(
            self._predictor, type(self).__name__, self.target_name_, chosen, model.importance()
        )
        rows = {"X": X, "y": y, "sample_weight": sample_weight, "storage_options": storage_options}
        if X is not None:
            findings.assessment = self.evaluate(**rows, pos_label=pos_label)
        findings.positive = self._positive_class(pos_label)
        if not self._predictor.is_ensemble:
            findings.cp_table = model.cp_table()
            findings.subtrees = model.subtrees(**rows, max_leaves=max_leaves)
        page = report_html(findings, title, max_leaves)
        if path is not None:
            with replacing(path, "html") as draft:
                draft.write_bytes(page.encode())
        return page
