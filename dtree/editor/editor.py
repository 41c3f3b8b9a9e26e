"""The editor that `model.edit(X, y)` returns."""

import difflib
import itertools
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, wraps
from numbers import Integral
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from dtree.editor import automatic, surgery, values
from dtree.editor.assessing import Assessment, Tally, rate_columns, tally_of
from dtree.editor.breaches import Breach, breach_text, find_breaches
from dtree.editor.fork import Fork
from dtree.editor.history import Call, Version, replay_function
from dtree.editor.rows.profiles import profile
from dtree.editor.session import Session
from dtree.editor.surgery import NEW
from dtree.engine.progress import Progress, reporting
from dtree.extras import require_extra
from dtree.grow.planning import Settings
from dtree.report.conditions import branch_conditions, branch_texts, node_conditions
from dtree.report.text import counted
from dtree.tree.leaf_labels import LeafLabels, with_label
from dtree.tree.tree import Tree

_LEVELS_LISTED = 8
_Kind = TypeVar("_Kind", bound=type)


def _one_at_a_time(kind: _Kind) -> _Kind:
    """A page's requests come on other threads than the code that shares its editor."""

    def locked(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def call(self: Any, *args: Any, **options: Any) -> Any:
            with self._lock:
                return method(self, *args, **options)

        return call

    for name, method in list(vars(kind).items()):
        if callable(method) and not name.startswith("_"):
            setattr(kind, name, locked(method))
    return kind


@_one_at_a_time
class Editor:
    """Changes a tree step by step. Every step recounts the rows of its node.

    Nodes have the numbers that `print(editor)` shows. They are in preorder, so a step that adds or
    removes nodes renumbers the later ones; their `ids` stay. Steps return the editor, and one that
    fails changes nothing.
    """

    def __init__(
        self,
        session: Session,
        tree: Tree,
        labels: LeafLabels,
        make_model: Callable[[Tree, LeafLabels, bool], Any],
        verbose: Any,
    ) -> None:
        cross_fitted = lru_cache(8)(session.cross_fitted)

        def model_of(version: Version, validated: bool) -> Any:
            tree = surgery.routable(cross_fitted(version.tree))
            return make_model(tree, version.leaf_labels, validated)

        self._session, self._model_of, self._verbose = session, model_of, verbose
        self._assess = lru_cache(8)(lambda own: Assessment(session, own, model_of(own, False)))
        self._leaf_search = automatic.LeafSearch(session)
        self._fresh_ids = itertools.count(tree.n_nodes)
        tree = session.restore_medians(session.recount(tree, 0, tree))
        self._done = [Version(tree, np.arange(tree.n_nodes), labels)]
        self._undone: list[Version] = []
        self._progress: Progress | None = None  # In place of the terminal's, while a page asks.
        self._lock = threading.RLock()
        self._workbenches: dict[Any, Any] = {}
        self._listeners: list[Callable[[], None]] = []

    @property
    def _now(self) -> Version:
        return self._done[-1]

    @property
    def _tree(self) -> Tree:
        return self._now.tree

    @property
    def model(self) -> Any:
        """The tree as it stands, as an ordinary model, which later steps leave alone.

        Any validation rows are counted anew, in one pass, so that it can be pruned by them. Its
        `edits_` lists the steps of `history`, after those of any earlier editing.
        """
        model = self._model_of(self._now, True)
        return model._with_state(edits_=[*getattr(model, "edits_", ()), *self.history] or None)

    @property
    def history(self) -> list[str]:
        """The steps that `undo` can take back, the first one first."""
        return [version.step for version in self._done[1:]]

    @property
    def ids(self) -> list[int]:
        """Each node's id, which it keeps for as long as it is in the tree."""
        return self._now.ids.tolist()

    def node_with(self, id: int) -> int:
        """The present number of the node with this id."""
        if id not in self._now.numbers:
            raise ValueError(f"The tree has no node with the id {id!r}.")
        return self._now.numbers[id]

    def __repr__(self) -> str:
        breaches = map(breach_text, self._breaches())
        return "\n".join([self._model_of(self._now, False).to_text(), *breaches])

    def breaches(self) -> pd.DataFrame:
        """The nodes whose rows go against `monotonic_cst`, with the `feature` and the `problem`.

        The model keeps its constraints all the same: it pools or clips those nodes' predictions.
        """
        return pd.DataFrame(self._breaches(), columns=list(Breach._fields))

    def script(self) -> str:
        """Python source that defines `replay(editor)`, which takes the steps of `history`."""
        return replay_function([version.call for version in self._done[1:]])

    def serve(
        self, path: str | os.PathLike[str] | None = None, *, port: int = 0, browser: bool = True
    ) -> Any:
        """Open the editor in a browser, and return the server, with `url`, `wait()` and `stop()`.

        Save writes the model to `path`. Every step is kept in a draft beside it, from which a new
        editor carries on. With no path, nothing is written, and Save is a download.
        """
        from dtree.editor.web.server import Server

        server = Server(self._workbench(path), port)
        if browser:
            server.open_browser()
        return server

    def widget(self, path: str | os.PathLike[str] | None = None, *, height: int = 720) -> Any:
        """The page of `serve` as a notebook widget, which opens no port. Needs anywidget."""
        require_extra("anywidget", "notebook")
        from dtree.editor.web.widget import EditorWidget

        return EditorWidget(self._workbench(path), height)

    def _workbench(self, path: str | os.PathLike[str] | None) -> Any:
        from dtree.editor.web.workbench import Workbench

        if (key := path and os.path.realpath(path)) not in self._workbenches:
            self._workbenches[key] = Workbench(self, path)
        return self._workbenches[key]

    def nodes(self, *, pos_label: Any = None) -> pd.DataFrame:
        """Each node's id, condition, lock and label, and its training and validation rates."""
        now, found, labels = self._now, self._assess(self._now), self._now.leaf_labels
        return pd.DataFrame(
            {"id": now.ids, "condition": node_conditions(now.tree), "is_leaf": now.tree.is_leaf}
            | rate_columns(found.train, found.held, self._positive(pos_label))
            | {"locked": np.isin(now.ids, list(now.locked))}
            | {
                field: [labels.get(node, {}).get(field, "") for node in range(len(now.ids))]
                for field in ("name", "action")
            }
        ).rename_axis("node")

    def scores(self, *, pos_label: Any = None) -> pd.DataFrame:
        """A row for each measure: `train` and `validation`, and the same for the starting tree."""
        positive = self._positive(pos_label)
        columns: dict[str, Any] = {}
        for prefix, version in (("", self._now), ("start_", self._done[0])):
            found = self._assess(version)
            columns |= {prefix + side: found.scores(side, positive) for side in found.sides}
        return pd.DataFrame(columns)

    def subtrees(self) -> pd.DataFrame:
        """The error of the subtree that `prune_to` gives for each `n_leaves`."""
        return pd.DataFrame(self._assess(self._now).subtrees())

    def bins(self, node: int, feature: str, *, pos_label: Any = None) -> pd.DataFrame:
        """A node's rows and rate for each `level` of a feature, or from each round value `low`.

        The last row is of the missing values. The first range has no lower bound.
        """
        node, index = self._node(node), self._feature(feature)
        found, own = profile(self._session, self._tree, node, index), self._tree.features[index]
        if own.kind == "nominal":
            name, listed = "level", [own.levels[key] for key in found.keys]
        else:
            cuts = values.values_at(own, found.keys, np.zeros(len(found.keys)))
            name, listed = "low", [None, *cuts]
        return pd.DataFrame(
            {name: pd.Series([*listed, None], dtype=object)}
            | {"missing": np.arange(len(listed) + 1) == len(listed)}
            | rate_columns(found.train, found.held, self._positive(pos_label))
        )

    def preview(
        self, node: int, feature: str, cuts: Any = None, *, pos_label: Any = None, **rule: Any
    ) -> pd.DataFrame:
        """The branches that `split` would make, with their rows and rates. It changes nothing."""
        node = self._node(node)
        _, conditions, train, held = self._try(node, self._feature(feature), cuts, **rule)
        return pd.DataFrame(
            {"condition": conditions} | rate_columns(train, held, self._positive(pos_label))
        )

    def candidates(
        self, node: int = 0, *, branches: int | None = None, logworth: bool = False
    ) -> pd.DataFrame:
        """The best split of a node on each feature that gains anything, by falling worth.

        Above 100,000 rows, all but the first are the best among bin edges; `split` finds the exact
        one. `branches` is the most that a split may have; by default, as for the model. With
        `logworth`, that is the worth, whatever the model's criterion.
        """
        node = self._node(node)
        stumps = self._session.ranked_splits(self._tree, node, self._settings(branches, logworth))
        splits = np.concatenate([self._tree.splits[:0], *(own.splits for own in stumps)])

        def text(stump: Tree) -> str:
            many = stump.split_feature[0] in self._session.ranks.values()
            return " | ".join(
                branch_texts(stump, stump.splits[0], _LEVELS_LISTED if many else None)
            )

        return pd.DataFrame(
            {
                "feature": [self._tree.features[i].name for i in splits["feature"]],
                "split": list(map(text, stumps)),
                "worth": splits["worth"],
                "gain": splits["gain"],
                "branches": splits["n_branches"].astype(int),
                "missing_rows": self._tree.rows[node] - splits["rows"],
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
        others: str | None = None,
        keep_below: bool = False,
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
        others
            "missing" sends the levels that no group lists as missing values go.
        keep_below
            Change the rule of the node's own split: each subtree stays, under the branch most like
            the one that it had.
        """
        tree, node = self._tree, self._node(node)
        index = None if feature is None else self._feature(feature)
        cuts = None if cuts is None else values.as_list(cuts)
        groups = None if groups is None else list(map(values.as_list, values.as_list(groups)))
        fork, stump = self._new_fork(node, index, cuts, groups, branches, missing, others)
        step, own = f"split {node} on {fork.feature.name}", fork.feature
        call = Call.of(
            "split", node, *[own.name] * (index is not None),
            cuts=cuts and [values.spelled(own, cut) for cut in cuts],
            groups=groups and [[values.spelled(own, level) for level in one] for one in groups],
            branches=branches, missing=missing, others=others, keep_below=keep_below or None,
        )  # fmt: skip
        if keep_below:
            step, fork = f"change the rule of {node} on {own.name}", fork.keeping_subtrees()
        elif stump is not None and missing is None:  # The search has counted the rows already.
            found, children = surgery.loose_splits(stump, 0), surgery.branches_of(stump, 0)
            splits = surgery.with_rivals(found, surgery.loose_splits(tree, node))
            branch = surgery.join(surgery.leaf(stump, 0), splits, children)
            return self._replace(step, call, node, branch)
        return self._apply(step, call, fork, surrogates=missing is None)

    def split_best(self) -> Self:
        """Make the best split that any leaf has: by gain or, if that is the criterion, logworth."""
        with self._reporting() as progress:
            node, stump = self._leaf_search.best(self._tree, progress)
        stump = self._session.settle(self._tree, node, stump)
        step = f"split {node} on {self._tree.features[stump.split_feature[0]].name}"
        return self._replace(step, Call.of("split", node), node, stump)

    def move_cut(self, node: int, to: Any, *, index: int | None = None) -> Self:
        """Move a cut-off, keeping the splits below. `index` counts from 0, if there are several."""
        fork = self._fork(node).move_cut(to, index)
        call = Call.of("move_cut", node, values.spelled(fork.feature, to), index=index)
        return self._apply(f"move a cut-off of {node} to {to}", call, fork)

    def add_cut(self, node: int, at: Any) -> Self:
        """Divide a branch in two. Each half gets a copy of the splits that were below it."""
        fork = self._fork(node).add_cut(at, self._session.usual_missing)
        call = Call.of("add_cut", node, values.spelled(fork.feature, at))
        return self._apply(f"add a cut-off to {node} at {at}", call, fork)

    def remove_cut(self, node: int, *, index: int | None = None) -> Self:
        """Join the two branches that a cut-off parts. They keep the heavier one's splits."""
        step, fork = f"remove a cut-off of {node}", self._fork(node).remove_cut(index)
        call = Call.of("remove_cut", node, index=index)
        if len(fork.children) > 1:
            return self._apply(step, call, fork)
        kept = surgery.subtree(self._tree, fork.children[0])
        branch = self._session.recount(self._tree, node, kept)
        return self._replace(step, call, node, branch, fork.origins[1:])

    def send_missing(self, node: int, to: int | str) -> Self:
        """Say where a node sends rows with no value, or an unseen level. Its surrogates go.

        `to` is a branch, counting from 0; "own", a new last branch; "best", the branch where they
        gain most; "majority", the heaviest; "stop", to keep them in the node; or, in a model with
        missing="fractional", "fractional".
        """
        fork = self._fork(node).send_missing(to, self._session.plan.spreads)
        if len(fork.children) < 2:
            raise ValueError(f"Node {node} only parts off missing values. Collapse it instead.")
        step, call = f"send missing values of {node} to {to}", Call.of("send_missing", node, to)
        return self._apply(step, call, fork, surrogates=False)

    def grow(self, node: int = 0, *, features: Sequence[str] | None = None, **limits: Any) -> Self:
        """Grow the tree automatically from a node, in place of all that is below it.

        `limits` replace the model's parameters, such as `min_samples_leaf`. If they include
        `max_depth` or `max_leaf_nodes`, those count from the node; the model's own hold for the
        whole tree. The new splits are not pruned. Locked splits stay, with those above them, and
        the tree grows from each of their other branches.
        """
        version, node = self._now, self._node(node)
        names = None if features is None else values.as_list(features)
        chosen = None if names is None else list(map(self._feature, names))
        if chosen == []:
            raise ValueError("Give at least one feature to grow on.")
        starts = automatic.free_below(version, node)
        with self._reporting() as progress:
            for start in reversed(starts):  # So that the others keep their numbers.
                tree = version.tree
                settings = self._session.settings_below(tree, node, limits, start)
                if settings is not None:
                    branch = self._session.grow(tree, start, chosen, settings, progress)
                    branch = self._session.settle(tree, start, branch)
                    version = version.grafted(start, branch, self._fresh_ids)
        call = Call.of("grow", node, features=names, **limits)
        call.options.update({name: None for name in limits if limits[name] is None})  # No limit.
        return self._commit(f"grow {node}", call, version)

    def collapse(self, node: int) -> Self:
        """Make a node a leaf."""
        leaf = surgery.leaf(self._tree, self._node(node))
        return self._replace(f"collapse {node}", Call.of("collapse", node), node, leaf)

    def prune_weakest(self) -> Self:
        """Of the unlocked splits whose branches are all leaves, remove the one that gains least."""
        return self.collapse(automatic.weakest_split(self._now))

    def prune_to(self, n_leaves: int) -> Self:
        """Keep the best subtree of this size, or the nearest below, that has the locked splits.

        It is judged on the validation rows, if there are any.
        """
        if not isinstance(n_leaves, Integral) or n_leaves < 1:
            raise ValueError(f"n_leaves must be a whole number from 1 up, not {n_leaves!r}.")
        version = self._now.collapsed(self._assess(self._now).cut_to(n_leaves))
        n = version.tree.n_leaves
        step = f"prune to {counted(n, 'leaf', 'leaves')}"
        return self._commit(step, Call.of("prune_to", n_leaves), version)

    def lock(self, node: int) -> Self:
        """Keep a node's split as it is: growing and pruning go around it, and other steps fail."""
        version = replace(self._now, locked=self._now.locked | {self.ids[self._fork(node).node]})
        return self._commit(f"lock {node}", Call.of("lock", node), version)

    def unlock(self, node: int) -> Self:
        """Let a node's split change again."""
        version = replace(self._now, locked=self._now.locked - {self.ids[self._node(node)]})
        return self._commit(f"unlock {node}", Call.of("unlock", node), version)

    def label_leaf(self, node: int, *, name: str | None = None, action: str | None = None) -> Self:
        """Give a leaf a name or an action, which the model keeps. "" removes one."""
        now, own = self._now, self.ids[self._node(node)]
        label = with_label(now.tree, now.leaf_labels, node, name=name, action=action).get(node)
        labels = {key: text for key, text in (now.labels | {own: label}).items() if text}
        call = Call.of("label_leaf", node, name=name, action=action)
        return self._commit(f"label {node}", call, replace(now, labels=labels))

    def undo(self) -> Self:
        """Take back the last step."""
        if len(self._done) == 1:
            raise ValueError("There is no step to undo.")
        return self._go_to(len(self._done) - 2)

    def redo(self) -> Self:
        """Take again the step that was last undone."""
        if not self._undone:
            raise ValueError("There is no step to redo.")
        return self._go_to(len(self._done))

    def _go_to(self, n_steps: int) -> Self:
        versions = self._done + self._undone
        self._done, self._undone = versions[: n_steps + 1], versions[n_steps + 1 :]
        for listener in self._listeners:
            listener()
        return self

    def _commit(self, step: str, call: Call, version: Version) -> Self:
        for lost in sorted(version.locked - version.numbers.keys()):
            self._refuse_locked(self.node_with(lost))
        if version.tree is not self._tree:
            version = replace(version, tree=self._session.restore_medians(version.tree))
        if self._progress:
            self._progress.stage("Finishing")  # The last chance to cancel.
        self._undone = [replace(version, step=step, call=call)]
        return self._go_to(len(self._done))

    def _replace(
        self, step: str, call: Call, node: int, branch: Tree, origins: np.ndarray | None = None
    ) -> Self:
        self._refuse_locked(node)
        return self._commit(step, call, self._now.grafted(node, branch, self._fresh_ids, origins))

    def _apply(self, step: str, call: Call, fork: Fork, surrogates: bool = True) -> Self:
        before = {self._now.ids[own.node] for own in self._breaches()}
        self._replace(step, call, fork.node, self._count(fork, surrogates), fork.origins)
        new = [own for own in self._breaches() if self._now.ids[own.node] not in before]
        if new and not self._progress:  # The page flags the node.
            kept = " The model's predictions still keep it."
            warnings.warn(breach_text(new[0]) + kept, stacklevel=4)
        return self

    def _breaches(self) -> list[Breach]:
        return find_breaches(self._tree, self._session.defaults)

    def _count(self, fork: Fork, surrogates: bool) -> Tree:
        """A fork needs no surrogates if missing values have their own branch."""
        surrogates &= fork.missing != fork.n_known
        return self._session.recount(self._tree, fork.node, fork.joined(), surrogates)

    def _refuse_locked(self, node: int) -> None:
        if self._now.ids[node] in self._now.locked:
            raise ValueError(f"The split of node {node} is locked. Unlock it first.")

    def _new_fork(
        self,
        node: int,
        feature: int | None,
        cuts: Any = None,
        groups: Sequence[Any] | None = None,
        branches: int | None = None,
        missing: int | str | None = None,
        others: str | None = None,
    ) -> tuple[Fork, Tree | None]:
        """The split that `split` is asked for and, if a search found it, that search's stump."""
        tree, stump, usual = self._tree, None, self._session.usual_missing
        if sum(given is not None for given in (cuts, groups, branches)) > 1:
            raise ValueError("Give only one of cuts, groups and branches.")
        if cuts is None and groups is None:
            stump = self._found_split(node, feature, branches)
            fork = Fork(tree, node, surgery.loose_splits(stump, 0)[0], [NEW] * (stump.n_nodes - 1))
        elif feature is None:
            raise ValueError("Name the feature that the cuts or groups are for.")
        else:
            fork = Fork.by_hand(tree, node, feature, cuts, groups, others or "branch", usual)
        if missing is not None:
            fork = fork.send_missing(missing, self._session.plan.spreads)
        if len(fork.children) < 2:
            raise ValueError("A split needs two branches. To part off nulls, give missing='own'.")
        return fork, stump

    def _try(
        self, node: int, feature: int, cuts: Any = None, **rule: Any
    ) -> tuple[Tree, list[str], Tally, Tally | None]:
        """The tree with a new split; and its branches' conditions, training and validation rows."""
        session, fork = self._session, self._new_fork(node, feature, cuts, **rule)[0]
        stump = surgery.routable(self._count(fork, rule.get("missing") is None))
        train, *held = (
            tally_of(session.plan, session.totals(self._tree, node, stump, held)[1:])
            for held in ([False, True] if session.held_out else [False])
        )
        tree = surgery.graft(self._tree, node, stump)
        return tree, branch_conditions(tree, node, _LEVELS_LISTED), train, held[0] if held else None

    def _found_split(self, node: int, feature: int | None, branches: int | None) -> Tree:
        tree, features = self._tree, None if feature is None else [feature]
        stump = self._session.best_split(tree, node, features, self._settings(branches, False))
        if stump.n_nodes == 1:
            on = "" if feature is None else f" on {tree.features[feature].name!r}"
            raise ValueError(
                f"There is no split of node {node}{on}: its {tree.rows[node]:,} rows are too few, "
                "or too alike, for the criterion. Give cuts or groups to split it anyway."
            )
        return self._session.settle(tree, node, stump)

    def _settings(self, branches: int | None, logworth: bool) -> Settings:
        limits = {} if branches is None else {"max_branches": branches}
        return self._session.settings(logworth, **limits)

    @contextmanager
    def _reporting(self) -> Iterator[Progress]:
        with reporting(False if self._progress else self._verbose) as progress:
            yield self._progress or progress

    def _positive(self, pos_label: Any) -> int | None:
        return self._assess(self._now).model._positive_class(pos_label)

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
