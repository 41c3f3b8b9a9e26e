"""The two files that a page may write: the model, when asked, and a draft after every step.

A draft is an ordinary model file with the steps as one more member, so `dtree.load` opens it too.
"""

import hashlib
import itertools
import json
import os
import zipfile
from pathlib import Path
from typing import Any

from dtree.editor.history import Version
from dtree.tree.atomic import check_output, replacing

_MEMBER = "steps.json"
_STEPS = (
    "split", "move_cut", "add_cut", "remove_cut", "send_missing", "grow", "collapse", "prune_to",
    "lock", "unlock", "label_leaf",
)  # fmt: skip


def draft_path(path: str | os.PathLike[str]) -> Path:
    path = Path(path)
    return path.with_name(f"{path.name.removesuffix('.dtree')}.draft.dtree")


def _file_digest(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else None


def fingerprint(version: Version) -> str:
    """Of a tree's rules, counts and labels."""
    tree, names = version.tree, [feature.name for feature in version.tree.features]
    digest = hashlib.sha256(repr((names, version.leaf_labels)).encode())
    routes = tree.splits["feature"], tree.splits["missing"], tree.keys, tree.tags
    for array in (tree.parent, tree.rows, tree.value, *routes):
        digest.update(array.tobytes())
    return digest.hexdigest()


class Keeper:
    """Replaces only what it wrote itself, which it knows by the file's digest."""

    def __init__(self, editor: Any, path: str | os.PathLike[str]) -> None:
        self.editor, self.path = editor, check_output(path, "model")
        self.draft = check_output(draft_path(self.path), "model")
        self.saved: dict[str, str | None] = {"file": None, "tree": None}
        self._draft_digest: str | None = None
        self.notice = self.problem = ""
        if self.draft.exists() and not editor.history:
            self._resume()
        elif editor.history:
            self.keep()

    @property
    def is_saved(self) -> bool:
        return self.saved["tree"] == fingerprint(self.editor._now)

    def save(self, overwrite: bool) -> bool:
        """False, with nothing written, if another file is in the way."""
        if _file_digest(self.path) not in (None, self.saved["file"]) and not overwrite:
            return False
        self.editor.model.save(self.path)
        self.saved = {"file": _file_digest(self.path), "tree": fingerprint(self.editor._now)}
        self.keep()
        return True

    def keep(self) -> None:
        """A draft that cannot be written must not cost the step, so that is only reported."""
        editor = self.editor
        steps = {
            "calls": [version.call for version in editor._done[1:] + editor._undone],
            "taken": len(editor.history),
            "start": fingerprint(editor._done[0]),
            "end": fingerprint(editor._now),
            "saved": self.saved,
        }
        try:
            if _file_digest(self.draft) not in (None, self._draft_digest):
                self._set_aside()
            with replacing(self.draft, "model") as partial:
                editor._model_of(editor._now, False).save(partial)
                with zipfile.ZipFile(partial, "a") as archive:
                    archive.writestr(_MEMBER, json.dumps(steps))
            self._draft_digest, self.problem = _file_digest(self.draft), ""
        except (OSError, ValueError) as error:
            self.problem = f"Your steps are not being kept on disk. {error}"

    def _resume(self) -> None:
        editor, digest = self.editor, _file_digest(self.draft)
        try:
            with zipfile.ZipFile(self.draft) as archive:
                steps = json.loads(archive.read(_MEMBER))
            if steps["start"] != fingerprint(editor._now):
                raise ValueError
            for method, args, options in steps["calls"]:
                getattr(editor, _STEPS[_STEPS.index(method)])(*args, **options)
            if fingerprint(editor._go_to(steps["taken"])._now) != steps["end"]:
                raise ValueError
            self.saved = {name: steps["saved"][name] for name in self.saved}
        except (KeyError, TypeError, ValueError, zipfile.BadZipFile):
            editor._go_to(0)._undone.clear()
            self._set_aside()
        else:
            self._draft_digest = digest
            if self.saved["file"] != _file_digest(self.path):
                self.saved["tree"] = None
            self.notice = f"Carrying on from {self.draft.name}, at step {len(editor.history)}."

    def _set_aside(self) -> None:
        names = (self.draft.with_stem(f"{self.draft.stem}-{n}") for n in itertools.count(1))
        spare = self.draft.rename(next(name for name in names if not name.exists()))
        self.notice = (
            f"{self.draft.name} held work from another tree, table or editor. It is now the "
            f"model file {spare.name}."
        )
