"""The editor that `model.edit(X, y)` returns."""

import difflib
from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

from dtree.editor import surgery, values
from dtree.editor.session import Session
from dtree.editor.surgery import BEST, Rule
from dtree.engine.progress import reporting
from dtree.report.conditions import value_conditions
from dtree.tree.tree import HEAVIEST, SPREAD, STAY, Tree

_MISSING = {"best": BEST, "majority": HEAVIEST, "stop": STAY, "fractional": SPREAD}


class Editor:
    """Changes a tree step by step. Every step recounts the rows that it moves.

    Nodes have the numbers that `print(editor)` shows. They are in preorder, so a step that adds or
    removes nodes renumbers the later ones. Steps return the editor, and one that fails changes
    nothing.
    """

    def __init__(
        self, session: Session, tree: Tree, make_model: Callable[[Tree], Any], verbose: Any
    ) -> None:
        self._session, self._make_model, self._verbose = session, make_model, verbose
        self._done = [("", session.finish(session.recount(tree, 0, tree)))]
        self._undone: list[tuple[str, Tree]] = []

    @property
    def _tree(self) -> Tree:
        return self._done[-1][1]

    @property
    def model(self) -> Any:
        """The tree as it stands, as an ordinary model, which later steps leave alone."""
        return self._make_model(surgery.routable(self._tree))

    @property
    def history(self) -> list[str]:
        """The steps that `undo` can take back, the first one first."""
        return [step for step, _ in self._done[1:]]

    def __repr__(self) -> str:
        return str(self.model.to_text())

    def candidates(self, node: int = 0, *, branches: int | None = None) -> pd.DataFrame:
        """The best split of a node on each feature that gains anything, by falling worth.

        Above 100,000 rows, all but the first are the best among bin edges; `split` finds the exact
        one. `branches` is the most that a split may have; by default, as for the model.
        """
        tree, node = self._tree, self._node(node)
        settings = replace(
            self._settings(branches), max_competitors=len(tree.features), max_surrogates=0
        )
        stump = self._session.best_split(tree, node, None, settings)
        splits = stump.splits
        return pd.DataFrame(
            {
                "feature": [tree.features[i].name for i in splits["feature"]],
                "split": [
                    " | ".join(text or "missing" for text in value_conditions(stump, split))
                    for split in splits
                ],
                "worth": splits["worth"],
                "gain": splits["gain"],
                "branches": splits["n_branches"].astype(int),
                "missing_rows": stump.rows[0] - splits["rows"],
            }
        )

    def worth(self, node: int, feature: str) -> pd.DataFrame:
        """The worth of a two-way split at each edge of a feature's bins, which are 255 at most."""
        tree, node, index = self._tree, self._node(node), self._feature(feature)
        if tree.features[index].kind in ("nominal", "empty"):
            raise ValueError(f"{feature!r} has no order, and so no cut-offs.")
        found = self._session.score_edges(tree, node, index)
        cuts = values.values_at(tree.features[index], found.pop("keys"), found.pop("tags"))
        return pd.DataFrame({"cut": cuts} | found)

    def plot_worth(self, node: int, feature: str, ax: Any = None) -> Any:
        """Draw `worth` against the cut-off, and mark the node's own. Needs matplotlib."""
        import matplotlib.pyplot as plt

        def plotted(cuts: Any) -> Any:
            if own.kind == "ordered":
                return [own.levels.index(level) for level in cuts]
            return cuts / np.timedelta64(1, "s") if in_seconds else cuts

        table, tree, index = self.worth(node, feature), self._tree, self._feature(feature)
        own, ax = tree.features[index], ax or plt.subplots(layout="constrained")[1]
        in_seconds = own.kind in ("duration", "time")
        ax.plot(plotted(table["cut"]), table["worth"], marker="." if len(table) < 50 else None)
        if tree.split_feature[node] == index:
            for cut in plotted(values.values_at(own, *surgery.rules_of(tree, node)[0][1:])):
                ax.axvline(cut, color="grey", linestyle="--")
        if own.kind == "ordered":
            ax.set_xticks(range(len(own.levels)), map(str, own.levels), parse_math=False)
        ax.set_xlabel(f"cut-off of {feature}" + " (s)" * in_seconds, parse_math=False)
        ax.set(ylabel="worth", title=f"Node {node}")
        return ax

    def split(
        self,
        node: int,
        feature: str | None = None,
        cuts: Any = None,
        *,
        groups: Sequence[Any] | None = None,
        branches: int | None = None,
        missing: int | str | None = None,
    ) -> Self:
        """Give a node a new split, in place of all that is below it.

        Parameters
        ----------
        feature
            By default, the best one.
        cuts
            One cut-off or several; values below a cut-off go to an earlier branch than it does.
        groups
            Lists of levels, one for each branch. The levels left over make a last branch.
        branches
            With neither of those, dtree finds the rule, with at most this many branches.
        missing
            As for `send_missing`; by default, as the model's `missing` has it.
        """
        tree, node = self._tree, self._node(node)
        index = None if feature is None else self._feature(feature)
        if sum(given is not None for given in (cuts, groups, branches)) > 1:
            raise ValueError("Give only one of cuts, groups and branches.")
        if cuts is None and groups is None:
            stump = self._found_split(node, index, branches)
            rules, children = surgery.rules_of(stump, 0), surgery.branches_of(stump, 0)
            step = f"split {node} on {tree.features[rules[0].get('feature')].name}"
            if missing is not None:
                return self._replace(step, node, *self._rerouted(node, rules[0], children, missing))
            rules = surgery.with_rivals(rules, surgery.rules_of(tree, node))
            return self._commit(step, node, surgery.join(surgery.leaf(stump, 0), rules, children))
        if index is None:
            raise ValueError("Name the feature that the cuts or groups are for.")
        if groups is None:
            keys, tags = values.cuts_of(tree.features[index], cuts)
            n_branches = len(keys) + 1
        else:
            keys, tags, n_branches = values.groups_of(tree.features[index], groups)
        rule = Rule.new(index, keys, tags, n_branches, self._usual_missing)
        children = [surgery.leaf(tree, node)] * n_branches
        if missing is not None:
            rule, children = self._rerouted(node, rule, children, missing)
        if len(children) < 2:
            raise ValueError("A split needs two branches. To part off nulls, give missing='own'.")
        return self._replace(f"split {node} on {feature}", node, rule, children, missing is None)

    def move_cut(self, node: int, to: Any, *, index: int | None = None) -> Self:
        """Move a cut-off, keeping the splits below. `index` counts from 0, if there are several."""
        rule, children = self._cut_split(node)
        index, keys, tags = self._cut_index(rule, index), rule.keys.copy(), rule.tags.copy()
        keys[index], tags[index] = values.cut_of(self._tree.features[rule.get("feature")], to)
        if (keys[1:] <= keys[:-1]).any():
            raise ValueError(f"A cut-off cannot move to {to!r}, onto or past its neighbour.")
        rule = rule._replace(keys=keys, tags=tags)
        return self._replace(f"move a cut-off of {node} to {to}", node, rule, children, True)

    def add_cut(self, node: int, at: Any) -> Self:
        """Divide a branch in two. Each half gets a copy of the splits that were below it."""
        rule, children = self._cut_split(node)
        key, tag = values.cut_of(self._tree.features[rule.get("feature")], at)
        if key in rule.keys:
            raise ValueError(f"Node {node} has a cut-off at {at!r} already.")
        index, missing = int(np.searchsorted(rule.keys, key)), rule.get("missing")
        missing = self._usual_missing if missing == index else missing + (missing > index)
        keys, tags = np.insert(rule.keys, index, key), np.insert(rule.tags, index, tag)
        rule = Rule(rule.record, keys, tags).changed(missing=missing)
        children.insert(index, children[index])
        return self._replace(f"add a cut-off to {node} at {at}", node, rule, children, True)

    def remove_cut(self, node: int, *, index: int | None = None) -> Self:
        """Join the two branches that a cut-off parts. They keep the heavier one's splits."""
        rule, children = self._cut_split(node)
        index, missing = self._cut_index(rule, index), rule.get("missing")
        children[index : index + 2] = [max(children[index : index + 2], key=lambda t: t.weight[0])]
        step = f"remove a cut-off of {node}"
        if len(children) == 1:
            return self._commit(step, node, self._session.recount(self._tree, node, children[0]))
        rule = Rule(rule.record, np.delete(rule.keys, index), np.delete(rule.tags, index))
        rule = rule.changed(missing=missing - (missing > index))
        return self._replace(step, node, rule, children, True)

    def send_missing(self, node: int, to: int | str) -> Self:
        """Say where a node sends rows with no value, or an unseen level. Its surrogates go.

        `to` is a branch, counting from 0; "own", a new last branch; "best", the branch where they
        gain most; "majority", the heaviest; "stop", to keep them in the node; or, in a model with
        missing="fractional", "fractional".
        """
        rule, children = self._rerouted(node, *self._split_of(node), to)
        if len(children) < 2:
            raise ValueError(f"Node {node} only parts off missing values. Collapse it instead.")
        return self._replace(f"send missing values of {node} to {to}", node, rule, children)

    def grow(self, node: int = 0, *, features: Sequence[str] | None = None, **limits: Any) -> Self:
        """Grow the tree automatically from a node, in place of all that is below it.

        `limits` replace the model's parameters, such as `min_samples_leaf`. If they include
        `max_depth` or `max_leaf_nodes`, those count from the node; the model's own hold for the
        whole tree. The new splits are not pruned.
        """
        tree, node, settings = self._tree, self._node(node), self._session.settings(**limits)
        elsewhere = tree.is_leaf.sum() - tree.is_leaf[node : node + tree.size[node]].sum()
        for name, spent, least in (
            ("max_depth", tree.depth[node], 1),
            ("max_leaf_nodes", elsewhere, 2),
        ):
            if name not in limits and (limit := getattr(settings, name)):
                if limit - spent < least:
                    raise ValueError(
                        f"The model's {name}={limit} leaves no room below node {node}. "
                        f"Give {name}, counted from the node."
                    )
                settings = replace(settings, **{name: int(limit - spent)})  # type: ignore[arg-type]
        chosen = None if features is None else list(map(self._feature, values.as_list(features)))
        if chosen == []:
            raise ValueError("Give at least one feature to grow on.")
        with reporting(self._verbose) as progress:
            branch = self._session.grow(tree, node, chosen, settings, progress)
        return self._commit(f"grow {node}", node, branch)

    def collapse(self, node: int) -> Self:
        """Make a node a leaf."""
        return self._commit(f"collapse {node}", node, surgery.leaf(self._tree, self._node(node)))

    def undo(self) -> Self:
        """Take back the last step."""
        if len(self._done) == 1:
            raise ValueError("There is no step to undo.")
        self._undone.append(self._done.pop())
        return self

    def redo(self) -> Self:
        """Take again the step that was last undone."""
        if not self._undone:
            raise ValueError("There is no step to redo.")
        self._done.append(self._undone.pop())
        return self

    def _commit(self, step: str, node: int, branch: Tree) -> Self:
        self._done.append((step, self._session.finish(surgery.graft(self._tree, node, branch))))
        self._undone.clear()
        return self

    def _replace(
        self, step: str, node: int, rule: Rule, children: list[Tree], surrogates: bool = False
    ) -> Self:
        """Put a split and its branches in a node's place, and count their rows."""
        if len(children) > values.MAX_BRANCHES:
            raise ValueError(f"A split can have at most {values.MAX_BRANCHES:,} branches.")
        tree, rule = self._tree, rule.changed(n_branches=len(children), gain=np.nan)
        rules = surgery.with_rivals([rule], surgery.rules_of(tree, node))
        branch = surgery.join(surgery.leaf(tree, node), rules, children)
        surrogates &= rule.get("missing") != _own_branch(tree, rule)
        return self._commit(step, node, self._session.recount(tree, node, branch, surrogates))

    def _found_split(self, node: int, feature: int | None, branches: int | None) -> Tree:
        tree, features = self._tree, None if feature is None else [feature]
        stump = self._session.best_split(tree, node, features, self._settings(branches))
        if stump.n_nodes == 1:
            on = "" if feature is None else f" on {tree.features[feature].name!r}"
            raise ValueError(
                f"There is no split of node {node}{on}: its {tree.rows[node]:,} rows are too few, "
                "or too alike, for the criterion. Give cuts or groups to split it anyway."
            )
        return stump

    def _rerouted(
        self, node: int, rule: Rule, children: list[Tree], to: int | str
    ) -> tuple[Rule, list[Tree]]:
        """The split with another way for missing values, and its branches."""
        n_known = _own_branch(self._tree, rule)
        if to == "own":
            blank = surgery.leaf(self._tree, node)
            return rule.changed(missing=n_known), [*children, blank][: n_known + 1]
        if to == "fractional" and not self._session.plan.spreads:
            raise ValueError("Only a model with missing='fractional' can share out rows.")
        if isinstance(to, str) and to in _MISSING:
            return rule.changed(missing=_MISSING[to]), children[:n_known]
        if not isinstance(to, Integral) or not 0 <= int(to) < len(children):
            raise ValueError(
                f"Missing values can go to a branch from 0 to {len(children) - 1}, 'own', "
                f"{', '.join(map(repr, _MISSING))}; not to {to!r}."
            )
        return rule.changed(missing=to), children[: max(n_known, int(to) + 1)]

    @property
    def _usual_missing(self) -> int:
        rules = self._session.plan.rules
        return BEST if rules.learn_missing else rules.fallback

    def _settings(self, branches: int | None) -> Any:
        return self._session.settings(**{} if branches is None else {"max_branches": branches})

    def _node(self, node: int) -> int:
        if not isinstance(node, Integral) or not 0 <= node < self._tree.n_nodes:
            raise ValueError(f"There is no node {node!r}: they are 0 to {self._tree.n_nodes - 1}.")
        return int(node)

    def _feature(self, name: str) -> int:
        names = [feature.name for feature in self._tree.features]
        if name not in names:
            close = difflib.get_close_matches(str(name), names, n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise ValueError(f"{name!r} is not one of the model's features.{hint}")
        return names.index(name)

    def _split_of(self, node: int) -> tuple[Rule, list[Tree]]:
        if self._tree.is_leaf[self._node(node)]:
            raise ValueError(f"Node {node} is a leaf. Split it first.")
        return surgery.rules_of(self._tree, node)[0], surgery.branches_of(self._tree, node)

    def _cut_split(self, node: int) -> tuple[Rule, list[Tree]]:
        rule, children = self._split_of(node)
        if (feature := self._tree.features[rule.get("feature")]).kind == "nominal":
            raise ValueError(
                f"Node {node} splits {feature.name!r} by groups of levels, and has no cut-off."
            )
        return rule, children

    @staticmethod
    def _cut_index(rule: Rule, index: int | None) -> int:
        if index is None and len(rule.keys) == 1:
            return 0
        if not isinstance(index, Integral) or not 0 <= index < len(rule.keys):
            raise ValueError(
                f"The node has {len(rule.keys)} cut-offs. Say which, with an index counted from 0."
            )
        return int(index)


def _own_branch(tree: Tree, rule: Rule) -> int:
    """The number of branches that take known values. One for missing values alone follows them."""
    nominal = tree.features[rule.get("feature")].kind == "nominal"
    return int(rule.tags.max()) + 1 if nominal else len(rule.keys) + 1
