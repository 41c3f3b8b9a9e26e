"""A split while it is being shaped on the page, as a rule: `cuts` or `groups`, and `missing`.

Cut-offs travel as text and levels as their places, since JavaScript's numbers cannot hold them all.
"""

from contextlib import suppress
from decimal import Decimal, InvalidOperation
from itertools import pairwise
from typing import Any

import numpy as np

from dtree.editor import values
from dtree.editor.fork import Fork
from dtree.editor.rounding import round_keys
from dtree.editor.rows.profiles import positions, profile
from dtree.editor.rows.searching import as_level_sets
from dtree.editor.web.overview import Overview, figures
from dtree.report.conditions import threshold_text
from dtree.tree.branches import has_levels, levels_of
from dtree.tree.tree import HALF, SPREAD, STAY, SURROGATE, WHOLE, Tree

_STOPS_IN_A_BIN = 5


class Drafting:
    """One feature at one node of one version."""

    def __init__(self, editor: Any, overview: Overview, node: int, index: int) -> None:
        self.editor, self.overview, self.node, self.index = editor, overview, node, index
        self.tree: Tree = editor._tree
        self.feature = self.tree.features[index]
        self.profile = profile(editor._session, self.tree, node, index)

    def _text(self, key: int, tag: int = WHOLE) -> str:
        if self.feature.kind == "ordered":
            return str(self.feature.levels[key])
        return threshold_text(self.feature, int(key), tag == HALF)

    def _value(self, text: str) -> Any:
        feature, text = self.feature, str(text)
        if feature.kind == "ordered":
            return next((level for level in feature.levels if str(level) == text), text)
        if feature.kind in ("float", "integer", "boolean"):
            with suppress(InvalidOperation):
                if (number := Decimal(text)).is_finite() and abs(number.adjusted()) < 400:
                    return number
        return text

    def _places(self, keys: Any) -> np.ndarray:
        return positions(self.tree, self.index, self.profile, np.array(keys, np.int64))

    def chart(self) -> dict[str, Any]:
        found, feature, overview = self.profile, self.feature, self.overview
        chart = figures(found.train, found.held, overview.positive)
        chart |= {"kind": feature.kind, "risk": overview.risk(chart["rate"])}
        if feature.kind == "nominal":
            return chart | {
                "keys": found.keys,
                "levels": [str(feature.levels[k]) for k in found.keys],
            }
        bounds = [found.span[0], *found.keys.tolist(), found.span[1]]
        stops = set(bounds[1:-1])
        for low, high in pairwise(bounds):
            stops.update(round_keys(feature, low, high, _STOPS_IN_A_BIN).tolist())
        keys = sorted(stops)
        curve = self.editor._session.score_edges(self.tree, self.node, self.index)
        one_each = has_levels(feature) and len(found.keys) == found.span[1] - found.span[0]
        return chart | {
            "edges": list(map(self._text, found.keys)),
            "names": [str(levels_of(feature)[key]) for key in bounds[:-1]] if one_each else None,
            "stops": list(zip(self._places(keys), map(self._text, keys), strict=True)),
            "worth": list(zip(self._places(curve["keys"]), curve["worth"], strict=True)),
        }

    def present_rule(self) -> dict[str, Any] | None:
        if self.tree.split_feature[self.node] != self.index:
            return None
        fork = Fork.at(self.tree, self.node)
        missing: Any = {STAY: "stop", SPREAD: "fractional"}.get(fork.missing, fork.missing)
        if len(self.tree.splits_of(self.node, SURROGATE)):
            missing = None
        return self._rule_of(fork, missing)

    def best_rule(self, branches: int | None, logworth: bool) -> dict[str, Any]:
        settings = self.editor._settings(branches, logworth).replace(max_surrogates=0)
        stump = self.editor._session.best_split(self.tree, self.node, [self.index], settings)
        return self.rule_from(as_level_sets(stump) if stump.n_nodes > 1 else None)

    def rule_from(self, stump: Tree | None) -> dict[str, Any]:
        """What a search found or, if it found nothing, a rule to start from."""
        if stump is not None:
            return self._rule_of(Fork.at(stump, 0), None)
        keys = self.profile.keys.tolist()
        if self.feature.kind == "nominal":
            return {"groups": [keys[:1], keys[1:]], "missing": None}
        return {"cuts": list(map(self._text, keys[len(keys) // 2 :][:1])), "missing": None}

    def _rule_of(self, fork: Fork, missing: Any) -> dict[str, Any]:
        _, keys, tags = fork.split
        missing = "own" if fork.missing == fork.n_known else missing
        if self.feature.kind == "nominal":
            return {"groups": [keys[tags == b] for b in range(fork.n_known)], "missing": missing}
        return {"cuts": list(map(self._text, keys, tags)), "missing": missing}

    def arguments(self, rule: dict[str, Any]) -> dict[str, Any]:
        """For `Editor.split`."""
        if self.feature.kind != "nominal":
            return {"cuts": list(map(self._value, rule["cuts"])), "missing": rule["missing"]}
        levels, groups, missing = self.feature.levels, rule["groups"], rule["missing"]
        if not all(groups):
            raise ValueError(f"Branch {groups.index([]) + 1} has no levels. Move some to it.")
        named = [[levels[key] for key in sorted(group)] for group in groups]
        others = "missing" if sum(map(len, groups)) < len(levels) else None
        return {"groups": named, "others": others, "missing": missing}

    def preview(self, rule: dict[str, Any]) -> dict[str, Any]:
        given, overview = self.arguments(rule), self.overview
        _, conditions, train, held = self.editor._try(self.node, self.index, **given)
        keys = [values.cut_of(self.feature, cut)[0] for cut in given.get("cuts", ())]
        return figures(train, held, overview.positive) | {
            "conditions": conditions,
            "risk": overview.risk(train.rate(overview.positive)),
            "flags": overview.flags(train, held),
            "places": self._places(keys) if keys else [],
        }
