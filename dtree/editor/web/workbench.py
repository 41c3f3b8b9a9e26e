"""Answers the page's requests, whatever carries them. Both are plain JSON values."""

import math
import os
import tempfile
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from dtree.criteria.base import LOGWORTH
from dtree.editor.web.drafting import Drafting
from dtree.editor.web.keeping import Keeper
from dtree.editor.web.overview import Overview
from dtree.engine.progress import Progress
from dtree.export.dialects import DIALECTS
from dtree.tree.tree import Tree

STATIC = Path(__file__).with_name("static")
AT_ONCE = ("status", "cancel")  # Requests that do not wait for the one under way.
_EXPORTS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "Rules": ("txt", lambda model: model.rules()),
    "Picture (SVG)": ("svg", lambda model: model.to_svg(max_leaves=None)),
    "Report (HTML)": ("html", lambda model: model.to_html()),
    "Python function": ("py", lambda model: model.to_python()),
    "PMML": ("pmml", lambda model: model.to_pmml()),
}
_MOST_OPENED = 64  # New nodes that are all shown.
_SCRIPT = "Python script of the steps"
_SQL = {
    f"SQL {output}, {dialect}": (dialect, output)
    for output in ("prediction", "probability", "leaf")
    for dialect in DIALECTS
}
Request = dict[str, Any]


class CancelledError(Exception):
    pass


class _Work(Progress):
    """Long work reports here, which is where it learns that it is to stop."""

    def __init__(self) -> None:
        self.state: dict[str, Any] = {"stage": "", "steps": None, "done": 0}
        self.cancelled = False

    def stage(self, name: str, steps: int | None = None) -> None:
        self.state = {"stage": name, "steps": steps, "done": -1}
        self.advance()

    def advance(self) -> None:
        self.state["done"] += 1
        if self.cancelled:
            raise CancelledError


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple | set):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


class Workbench:
    """`path` is where Save writes. `script` wraps the editor's own in what opens the editor."""

    def __init__(
        self,
        editor: Any,
        path: str | os.PathLike[str] | None = None,
        script: Callable[[str], str] = str,
    ) -> None:
        self.editor, self.script = editor, script
        self.keeper = None if path is None else Keeper(editor, path)
        self.revision, self._work = 0, _Work()
        self._overview = lru_cache(4)(self._new_overview)
        self._drafting = lru_cache(4)(lambda *where: Drafting(editor, *where))
        self._candidates = lru_cache(64)(self._find_candidates)
        editor._listeners.append(self._changed)

    def _changed(self) -> None:
        self.revision += 1
        if self.keeper:
            self.keeper.keep()

    def answer(self, request: Request) -> dict[str, Any]:
        """Never raises: a request that fails is answered with an `error`, and changes nothing."""
        if (op := request.get("op")) in AT_ONCE:
            self._work.cancelled |= op == "cancel"
            return {"revision": self.revision, "work": dict(self._work.state)}
        with self.editor._lock:
            self._work = self.editor._progress = _Work()
            try:
                if (method := getattr(self, f"_on_{op}", None)) is None:
                    raise ValueError(f"There is no request {op!r}.")
                if op != "view" and request.get("revision") != self.revision:
                    return {"error": "The tree was changed elsewhere. Here it is.", "stale": True}
                return _plain(method(request))
            except ValueError as error:
                return {"error": str(error)}
            except Exception as error:
                self.editor._session.forget()
                if isinstance(error, CancelledError):
                    return {"error": "Cancelled. The tree is as it was.", "cancelled": True}
                return {"error": f"{type(error).__name__}: {error}"}
            finally:
                self.editor._progress = None

    def _new_overview(self, version: Any, positive: int | None) -> Overview:
        found, start = map(self.editor._assess, (version, self.editor._done[0]))
        return Overview(found, start, positive)

    def _seen(self, request: Request) -> Overview:
        positive = self.editor._positive(None)
        if positive is not None and request.get("positive") is not None:
            positive = range(self.editor._tree.value.shape[1]).index(request["positive"])
        return self._overview(self.editor._now, positive)

    def _node(self, request: Request) -> int:
        return self.editor.node_with(request["id"])

    def _draft(self, request: Request) -> Drafting:
        index = self.editor._feature(request["feature"])
        return self._drafting(self._seen(request), self._node(request), index)

    def _on_view(self, request: Request) -> dict[str, Any]:
        """`folded` and `id` are as the page would like them, and come back as they can be."""
        editor, seen, keeper = self.editor, self._seen(request), self.keeper
        numbers, ids, model = editor._now.numbers, editor._now.ids, seen.found.model
        nearest = (
            numbers[own] for own in [request.get("id"), *request.get("above", ())] if own in numbers
        )
        node, folded = next(nearest, 0), request.get("folded")
        folded = seen.folded_at_first() if folded is None else set(folded) & numbers.keys()
        folded = {own for own in folded if not seen.tree.is_leaf[numbers[own]]}
        if request.get("revision") not in (None, self.revision):  # Fold what has grown too much.
            n_shown = len(seen.tree.nodes_left_by(np.isin(ids, list(folded))))
            if n_shown > request.get("shown", 0) + _MOST_OPENED:
                top = node if seen.tree.size[node] > _MOST_OPENED else 0
                folded |= seen.folded_at_first(top)
        folded -= set(ids[seen.ancestors(node)].tolist())
        classes, settings = seen.found.assessor.predictor.classes, editor._session.defaults
        # A test of means would ignore a deviance's exposures and spread.
        rankings = [] if editor._session.plan.layout.power else [(True, "logworth")]
        rankings += [(False, model.criterion)] * (settings.criterion.ranking != LOGWORTH)
        sql = [name for name in _SQL if classes is not None or "probability" not in name]
        return seen.summary | {
            "revision": self.revision,
            "id": ids[node],
            "folded": folded,
            "cards": seen.cards(folded),
            "details": seen.details(node),
            "target": model.target_name_,
            "classes": None if classes is None else list(map(str, classes)),
            "positive": seen.positive,
            "rankings": rankings,
            "spreads": editor._session.plan.spreads,
            "multiway": "max_branches" in model._parameters
            and model.missing != "surrogate"
            and not editor._session.medians,
            "leafLimit": "min_samples_leaf" in model._parameters,
            "history": [version.step for version in editor._done[1:] + editor._undone],
            "taken": len(editor.history),
            "exports": [_SCRIPT, *_EXPORTS, *sql],
            "file": keeper and keeper.path.name,
            "saved": bool(keeper and keeper.is_saved),
            "notice": keeper and keeper.notice,
            "problem": keeper and keeper.problem,
        }

    def _on_step(self, request: Request) -> dict[str, Any]:
        editor, name, options = self.editor, request["step"], request.get("options", {})
        before = editor._now
        if name == "go_to":
            editor._go_to(range(len(editor._done + editor._undone)).index(options["step"]))
        elif name in ("split_best", "prune_weakest", "prune_to"):
            getattr(editor, name)(**options)
        elif name in ("split", "grow", "collapse", "lock", "unlock", "label_leaf"):
            getattr(editor, name)(self._node(request), **options)
        elif name == "apply":
            draft = self._draft(request)
            keep = bool(options.get("keep") and draft.present_rule())
            given = draft.arguments(request["rule"])
            editor.split(draft.node, request["feature"], **given, keep_below=keep)
        else:
            raise ValueError(f"There is no step {name!r}.")
        if name in ("split_best", "prune_weakest"):
            request = request | {"id": int(before.ids[editor._now.call.args[0]])}
        if name in ("split", "grow", "apply"):
            request = request | {"folded": set(request.get("folded") or ()) - {request["id"]}}
        return self._on_view(request)

    def _on_search(self, request: Request) -> dict[str, Any]:
        return {"found": self._seen(request).search(request["text"])}

    def _on_candidates(self, request: Request) -> dict[str, Any]:
        tree, node = self.editor._tree, self._node(request)
        present = None if tree.is_leaf[node] else tree.features[tree.split_feature[node]].name
        worths = {name: stump.splits["worth"][0] for name, stump in self._stumps(request).items()}
        # Ranks come last, and have their category's name.
        kinds = {own.name: own.kind for own in tree.features[::-1] if own.kind != "empty"}
        listed = [
            {"feature": name, "kind": kinds[name], "worth": worths.get(name)}
            for name in [*worths, *sorted(kinds.keys() - worths.keys())]
        ]
        return {"candidates": listed, "present": present}

    def _stumps(self, request: Request) -> dict[str, Tree]:
        return self._candidates(self.revision, self._node(request), bool(request.get("logworth")))

    def _find_candidates(self, revision: int, node: int, logworth: bool) -> dict[str, Tree]:
        tree, settings = self.editor._tree, self.editor._settings(None, logworth)
        stumps = self.editor._session.ranked_splits(tree, node, settings)
        return {tree.features[stump.split_feature[0]].name: stump for stump in stumps}

    def _on_feature(self, request: Request) -> dict[str, Any]:
        """The rule is the node's own or else the candidate, unless the `best` is asked for."""
        draft = self._draft(request)
        present = draft.present_rule()
        if request.get("best"):
            rule = draft.best_rule(request.get("branches"), bool(request.get("logworth")))
        else:
            rule = present or draft.rule_from(self._stumps(request).get(request["feature"]))
        return {"chart": draft.chart(), "rule": rule, "present": present}

    def _on_preview(self, request: Request) -> dict[str, Any]:
        return self._draft(request).preview(request["rule"])

    def _on_save(self, request: Request) -> dict[str, Any]:
        if self.keeper is None:  # The page downloads it.
            with tempfile.TemporaryDirectory() as folder:
                self.editor.model.save(path := Path(folder, "edited.dtree"))
                return {"name": path.name, "hex": path.read_bytes().hex()}
        return {"saved": self.keeper.save(request.get("overwrite") is True)}

    def _on_export(self, request: Request) -> dict[str, Any]:
        if (form := request["format"]) == _SCRIPT:
            return {"name": "replay.py", "text": self.script(self.editor.script())}
        if form in _SQL:
            (dialect, output), model = _SQL[form], self.editor.model
            label = (
                model.classes_[self._seen(request).positive] if output == "probability" else None
            )
            return {"name": "tree.sql", "text": model.to_sql(dialect, output, label=label)}
        suffix, make = _EXPORTS[form]
        return {"name": f"tree.{suffix}", "text": str(make(self.editor.model))}
