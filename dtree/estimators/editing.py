"""Changes a fitted tree by hand."""

from functools import partial
from typing import Any

from dtree.data.request import Request
from dtree.engine.dataset import Dataset
from dtree.engine.loading import load
from dtree.engine.progress import reporting
from dtree.estimators.assessing import Assessing
from dtree.estimators.base import StorageOptions
from dtree.grow.plan import Sample
from dtree.grow.settings import Settings

# The parameters that one step may replace. Others would change what the nodes' counts mean.
_LIMITS = (
    "max_depth", "max_leaf_nodes", "max_branches", "max_features", "min_samples_split",
    "min_samples_leaf", "min_weight_fraction_leaf", "min_impurity_decrease",
    "min_relative_decrease", "min_logworth",
)  # fmt: skip


class Editing(Assessing):
    def edit(
        self, X: Any, y: Any, sample_weight: Any = None, *, storage_options: StorageOptions = None
    ) -> Any:
        """An `Editor` that starts from this tree, with its counts taken from these rows.

        The rows are given as for `fit`, and need not be the training rows. They are read once, and
        stay encoded for as long as the editor lives. This model is never changed.

        Examples
        --------
        >>> import dtree
        >>> table = {"age": [4, 9, 30, 41], "saved": ["yes", "yes", "no", "no"]}
        >>> editor = dtree.DecisionTreeClassifier().fit(table, "saved").edit(table, "saved")
        >>> editor.move_cut(0, 18).model.nodes()["condition"].tolist()
        ['all rows', 'age < 18 or missing', 'age >= 18']
        """
        from dtree.editor.editor import Editor
        from dtree.editor.features import retype
        from dtree.editor.session import Session

        dataset = self._load_for_editing(X, y, sample_weight, storage_options)
        weighing = self._editing_rules(dataset)[1]
        model = self._with_state(**weighing)
        session = Session(
            dataset,
            lambda **limits: model._editing_rules(dataset, **limits)[0],
            self._seed(),
            medians=self.criterion == "absolute_error",
        )
        tree = retype(self.tree_, dataset.schema.features)
        return Editor(session, tree, model._with_tree, self.verbose)

    def _load_for_editing(
        self, X: Any, y: Any, sample_weight: Any, storage_options: StorageOptions
    ) -> Dataset:
        from dtree.editor.features import widen

        predictor = self._predictor
        source, target, weight, runner = self._open_labelled(X, y, sample_weight, storage_options)
        fitted = {feature.name: feature for feature in predictor.features}
        for name, role in ((target, "target"), (weight, "weight")):
            if name in fitted:
                raise ValueError(f"Column {name!r} is a feature, and cannot be the {role}.")
        request = Request(
            tuple(fitted),
            target,
            predictor.classes is not None,
            weight,
            categorical=frozenset(name for name in fitted if fitted[name].is_category),
            # Filling in values would hide the rows that the tree's splits route as missing.
            missing="learn" if self.missing == "impute" else self.missing,
            widen=partial(widen, fitted),
        )
        with reporting(self.verbose) as progress:
            dataset = load(source, request, runner, progress)
        found = list(dataset.schema.target.levels)
        if predictor.classes is not None and found != (known := predictor.classes.tolist()):
            odd = next((c for c in found + known if (c in found) != (c in known)), None)
            cause = "has the new class" if odd in found else "has no row of the class"
            raise ValueError(
                f"The target in {source.origin} {cause} {odd!r}. "
                "A tree is edited on rows that have the same classes as it has."
            )
        return dataset

    def _editing_rules(self, dataset: Dataset, **limits: Any) -> tuple[Settings, dict[str, Any]]:
        """How this model would grow on the data, and the state that weighs its classes there."""
        allowed = [name for name in _LIMITS if name in self.get_params(deep=False)]
        if unknown := [name for name in limits if name not in allowed]:
            raise TypeError(f"A step cannot set {unknown[0]}. It can set {', '.join(allowed)}.")
        model = self._with_state().set_params(**limits)
        model._check_parameters()
        return model._weighing(dataset, model._settings(dataset), Sample())
