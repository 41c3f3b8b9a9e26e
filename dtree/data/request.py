"""The columns that a fit reads, and how."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from dtree.data.csv.types import Options
from dtree.data.levels import LevelCounts, is_ranked
from dtree.data.objective import Objective
from dtree.tree.features import Feature


@dataclass(frozen=True)
class Request:
    """What a fit needs from a source."""

    features: tuple[str, ...]
    target: str
    classify: bool
    weight: str | None = None  # With an exposure and no other weights, this is the exposure.
    objective: Objective = field(default_factory=Objective)
    target_label: str | None = None  # The target's own name, if it was given apart.
    monotonic: frozenset[str] = frozenset()  # Constrained features, from which nothing is derived.
    # Other columns that are not features, such as folds, by role. They are read as categories.
    extras: dict[str, str] = field(default_factory=dict)
    categorical: frozenset[str] = frozenset()
    max_bins: int | None = None
    bins_hold_classes: bool = True  # Whether a bin has stats for each class, or only gradients.
    missing: str = "learn"
    fill_values: Any = None  # For missing="impute": a constant, or constants by feature name.
    # A category with more levels keeps all that recur, and no bins: it is ranked before growth.
    max_exact_levels: int | None = None
    recurring: frozenset[str] = frozenset()  # Categories that keep such levels, and their bins.
    date_parts: frozenset[str] = frozenset()  # Features that get them, if they prove to be dates.
    # Sets of columns that distances are measured in, with each one's scale if it is given.
    spaces: tuple[dict[str, float | None], ...] = ()
    keep_unused_levels: bool = False
    keep_raw: bool = False  # Even when only bin edges are searched.
    # Widens a feature as scanned, for one to the type and levels that a fitted tree also needs.
    widen: Callable[[Feature], Feature] | None = None
    # Columns of plain text that may spell numbers or dates, and those that are known to.
    text: frozenset[str] = frozenset()
    read_as: dict[str, Feature] = field(default_factory=dict)
    text_options: Options = field(default_factory=Options.configured)

    def __post_init__(self) -> None:
        object.__setattr__(self, "weight", self.weight or self.objective.exposure)

    def ranks(self, name: str, levels: LevelCounts) -> bool:
        return name in self.features and is_ranked(levels, self.max_exact_levels)

    @property
    def names(self) -> list[str]:
        others = [self.target, self.weight, self.objective.exposure, *self.extras.values()]
        return list(dict.fromkeys([*self.features, *filter(None, others)]))

    @property
    def categories(self) -> frozenset[str]:
        return self.categorical | {*self.extras.values(), *[self.target] * self.classify}
