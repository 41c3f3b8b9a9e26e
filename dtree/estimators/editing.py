"""Changes a fitted tree by hand."""

from functools import partial
from typing import Any

import numpy as np

from dtree.data.columns import to_column
from dtree.data.conforming import conform
from dtree.data.request import Request
from dtree.data.roles import Roles
from dtree.data.source import Source
from dtree.engine.dataset import Dataset, Shard
from dtree.engine.loading import load
from dtree.engine.progress import reporting
from dtree.estimators.assessing import Assessing, validation_state
from dtree.estimators.base import StorageOptions
from dtree.estimators.labels import as_column
from dtree.grow.plan import Sample
from dtree.grow.settings import Settings
from dtree.predict.classes import as_feature
from dtree.pruning.folds import Fold, Training, validation_fold
from dtree.pruning.held_out import held_out_statistics
from dtree.tree.labels import plain_labels
from dtree.tree.tree import Tree

# The parameters that one step may replace. Others would change what the nodes' counts mean.
_LIMITS = (
    "max_depth", "max_leaf_nodes", "max_branches", "max_features", "min_samples_split",
    "min_samples_leaf", "min_weight_fraction_leaf", "min_impurity_decrease",
    "min_relative_decrease", "min_logworth",
)  # fmt: skip


def _check_classes(found: Any, known: np.ndarray, origin: str) -> None:
    places = conform(to_column("y", found, origin, as_category=True), as_feature(known, "y"))
    if np.array_equal(places, np.arange(len(known))):
        return
    if places.min() < 0:
        cause = f"has the new class {plain_labels(found).tolist()[places.argmin()]!r}"
    elif len(absent := np.delete(known, places)):
        cause = f"has no row of the class {absent.tolist()[0]!r}"
    else:
        cause = "has the classes in another type"
    raise ValueError(
        f"The target in {origin} {cause}. "
        "A tree is edited on rows that have the same classes as it has."
    )


class Editing(Assessing):
    def edit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        storage_options: StorageOptions = None,
    ) -> Any:
        """An `Editor` that starts from this tree, with its counts taken from these rows.

        The rows are given as for `fit`, and need not be the training rows. They are read once, and
        stay encoded for as long as the editor lives. This model is never changed. Rows that its
        `validation` holds out stay out of the counts and the searches.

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

        dataset = self._load_for_editing(X, y, sample_weight, groups, storage_options)
        sample = self._training_rows(dataset)
        settings, weighing = self._editing_rules(dataset, sample)
        model = self._with_state(**weighing)

        def make_model(tree: Tree, validated: bool) -> Editing:
            if not (validated and isinstance(sample, Training)):
                return model._with_tree(tree)
            (rows,) = held_out_statistics(dataset, [tree], [sample], settings.class_weights)
            return model._with_tree(tree, **validation_state(rows if rows.reached.any() else None))

        session = Session(
            dataset,
            lambda **limits: model._editing_rules(dataset, sample, **limits)[0],
            sample,
            medians=self.criterion == "absolute_error",
        )
        tree = retype(self.tree_, dataset.schema.features)
        return Editor(session, tree, make_model, self.verbose)

    def _training_rows(self, dataset: Dataset) -> Sample:
        """A table with no row marked for validation is taken to be training rows alone."""
        seed = getattr(self, "validation_seed_", self._seed())
        validation, marks = (
            getattr(self, "validation", None),
            dataset.schema.extras.get("validation"),
        )
        if isinstance(validation, str) and (marks is None or set(marks.levels) <= {False}):
            return Sample(seed)
        if (fold := validation_fold(validation, dataset, seed)) is None:
            return Sample(seed)
        sample = Training(seed, Sample(seed), fold)
        if not dataset.reduce(_count_trained, sum, fold):
            raise ValueError(f"validation={validation!r} leaves no rows to train on.")
        return sample

    def _holding_columns(self, source: Source, groups: Any) -> dict[str, str]:
        """The columns that tell which rows are held out, by role."""
        validation = getattr(self, "validation", None)
        if isinstance(validation, str):
            return {"validation": validation} if validation in source.names else {}
        if validation is None or (groups is None and not hasattr(self, "group_name_")):
            return {}
        group = Roles(source).assign(
            "group", as_column(self.group_name_ if groups is None else groups)
        )
        if group is None:
            raise ValueError("The fit held out whole groups. Give groups, to hold out the same.")
        return {"group": group}

    def _load_for_editing(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, storage_options: StorageOptions
    ) -> Dataset:
        from dtree.editor.features import widen

        predictor = self._predictor
        source, target, weight, runner = self._open_labelled(
            X, y, sample_weight, storage_options, every_feature=True
        )
        fitted = {feature.name: feature for feature in predictor.features}
        for name, role in ((target, "target"), (weight, "weight")):
            if name in fitted:
                raise ValueError(f"Column {name!r} is a feature, and cannot be the {role}.")
        request = Request(
            tuple(fitted),
            target,
            predictor.classes is not None,
            weight,
            extras=self._holding_columns(source, groups),
            categorical=frozenset(name for name in fitted if fitted[name].is_category),
            # Filling in values would hide the rows that the tree's splits route as missing.
            missing="learn" if self.missing == "impute" else self.missing,
            widen=partial(widen, fitted),
            read_as={
                name: own
                for name, own in fitted.items()
                if not own.is_category and own.kind != "empty"
            },
        )
        with reporting(self.verbose) as progress:
            dataset = load(source, request, runner, progress)
        if predictor.classes is not None:
            _check_classes(dataset.schema.classes, predictor.classes, source.origin)
        return dataset

    def _editing_rules(
        self, dataset: Dataset, sample: Sample, **limits: Any
    ) -> tuple[Settings, dict[str, Any]]:
        """How this model would grow on the data, and the state that weighs its classes there."""
        allowed = [name for name in _LIMITS if name in self.get_params(deep=False)]
        if unknown := [name for name in limits if name not in allowed]:
            raise TypeError(f"A step cannot set {unknown[0]}. It can set {', '.join(allowed)}.")
        model = self._with_state().set_params(**limits)
        model._check_parameters()
        return model._weighing(dataset, model._settings(dataset), sample)


def _count_trained(shard: Shard, fold: Fold) -> int:
    encoded = shard.block.encoded.part(shard.start, shard.stop)
    return int((encoded.used & fold.trained(encoded, shard.block.start + shard.start)).sum())
