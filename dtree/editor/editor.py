"""The editor that `model.edit(X, y)` returns."""

import difflib
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, Self

import pandas as pd

from dtree.editor import surgery, values
from dtree.editor.fork import Fork
from dtree.editor.session import Session
from dtree.engine.progress import reporting
from dtree.extras import require_extra
from dtree.grow.planning import Settings
from dtree.report.conditions import branch_texts
from dtree.tree.tree import Tree


class Editor:
    """Changes a tree step by step. Every step recounts the rows of its node.

    Nodes have the numbers that `print(editor)` shows. They are in preorder, so a step that adds or
    removes nodes renumbers the later ones. Steps return the editor, and one that fails changes
    nothing.
    """

    def __init__(
        self, session: Session, tree: Tree, make_model: Callable[[Tree, bool], Any], verbose: Any
    ) -> None:
        self._session, self._make_model, self._verbose = session, make_model, verbose
        self._done = [("", session.restore_medians(session.recount(tree, 0, tree)))]
        self._undone: list[tuple[str, Tree]] = []

    @property
    def _tree(self) -> Tree:
        return self._done[-1][1]

    @property
    def model(self) -> Any:
        """The tree as it stands, as an ordinary model, which later steps leave alone.

        Any validation rows are counted anew, in one pass, so that it can be pruned by them.
        """
        return self._make_model(surgery.routable(self._tree), True)

    @property
    def history(self) -> list[str]:
        """The steps that `undo` can take back, the first one first."""
        return [step for step, _ in self._done[1:]]

    def __repr__(self) -> str:
        return str(self._make_model(surgery.routable(self._tree), False).to_text())

    def candidates(self, node: int = 0, *, branches: int | None = None) -> pd.DataFrame:
        """The best split of a node on each feature that gains anything, by falling worth.

        Above 100,000 rows, all but the first are the best among bin edges; `split` finds the exact
        one. `branches` is the most that a split may have; by default, as for the model.
        """
        tree, node = self._tree, self._node(node)
        settings = self._settings(branches).replace(n_ranked=len(tree.features), max_surrogates=0)
        stump = self._session.best_split(tree, node, None, settings)
        splits = stump.splits
        return pd.DataFrame(
            {
                "feature": [tree.features[i].name for i in splits["feature"]],
                "split": [" | ".join(branch_texts(stump, split)) for split in splits],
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
        require_extra("matplotlib", "plot")
        from dtree.editor.plotting import plot_worth

        table, tree, index = self.worth(node, feature), self._tree, self._feature(feature)
        marked = None
        if tree.split_feature[node] == index:
            marked = values.values_at(tree.features[index], *tree.parts_of(tree.splits_of(node)[0]))
        return plot_worth(table, tree.features[index], marked, f"Node {node}", ax)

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
            found, children = surgery.loose_splits(stump, 0), surgery.branches_of(stump, 0)
            fork = Fork(tree, node, found[0], children)
            if missing is None:  # The search has counted the rows already.
                splits = surgery.with_rivals(found, surgery.loose_splits(tree, node))
                branch = surgery.join(surgery.leaf(stump, 0), splits, children)
                return self._commit(f"split {node} on {fork.feature.name}", node, branch)
        elif index is None:
            raise ValueError("Name the feature that the cuts or groups are for.")
        else:
            fork = Fork.by_hand(tree, node, index, cuts, groups, self._session.usual_missing)
        if missing is not None:
            fork = fork.send_missing(missing, self._session.plan.spreads)
        if len(fork.children) < 2:
            raise ValueError("A split needs two branches. To part off nulls, give missing='own'.")
        return self._apply(f"split {node} on {fork.feature.name}", fork, surrogates=missing is None)

    def move_cut(self, node: int, to: Any, *, index: int | None = None) -> Self:
        """Move a cut-off, keeping the splits below. `index` counts from 0, if there are several."""
        fork = self._fork(node).move_cut(to, index)
        return self._apply(f"move a cut-off of {node} to {to}", fork)

    def add_cut(self, node: int, at: Any) -> Self:
        """Divide a branch in two. Each half gets a copy of the splits that were below it."""
        fork = self._fork(node).add_cut(at, self._session.usual_missing)
        return self._apply(f"add a cut-off to {node} at {at}", fork)

    def remove_cut(self, node: int, *, index: int | None = None) -> Self:
        """Join the two branches that a cut-off parts. They keep the heavier one's splits."""
        step, fork = f"remove a cut-off of {node}", self._fork(node).remove_cut(index)
        if len(fork.children) > 1:
            return self._apply(step, fork)
        return self._commit(step, node, self._session.recount(self._tree, node, fork.children[0]))

    def send_missing(self, node: int, to: int | str) -> Self:
        """Say where a node sends rows with no value, or an unseen level. Its surrogates go.

        `to` is a branch, counting from 0; "own", a new last branch; "best", the branch where they
        gain most; "majority", the heaviest; "stop", to keep them in the node; or, in a model with
        missing="fractional", "fractional".
        """
        fork = self._fork(node).send_missing(to, self._session.plan.spreads)
        if len(fork.children) < 2:
            raise ValueError(f"Node {node} only parts off missing values. Collapse it instead.")
        return self._apply(f"send missing values of {node} to {to}", fork, surrogates=False)

    def grow(self, node: int = 0, *, features: Sequence[str] | None = None, **limits: Any) -> Self:
        """Grow the tree automatically from a node, in place of all that is below it.

        `limits` replace the model's parameters, such as `min_samples_leaf`. If they include
        `max_depth` or `max_leaf_nodes`, those count from the node; the model's own hold for the
        whole tree. The new splits are not pruned.
        """
        tree, node = self._tree, self._node(node)
        settings = self._session.settings_below(tree, node, limits)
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
        self._done.append(
            (step, self._session.restore_medians(surgery.graft(self._tree, node, branch)))
        )
        self._undone.clear()
        return self

    def _apply(self, step: str, fork: Fork, surrogates: bool = True) -> Self:
        """Count a fork's rows. It needs no surrogates if missing values have their own branch."""
        surrogates &= fork.missing != fork.n_known
        branch = self._session.recount(self._tree, fork.node, fork.joined(), surrogates)
        return self._commit(step, fork.node, branch)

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

    def _settings(self, branches: int | None) -> Settings:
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

    def _fork(self, node: int) -> Fork:
        return Fork.at(self._tree, self._node(node))
