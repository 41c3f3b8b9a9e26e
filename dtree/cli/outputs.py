"""The one check that a command makes of its output, before it does any work."""

import os
from collections.abc import Sequence
from typing import Any

from fsspec.implementations.local import LocalFileSystem

from dtree.data.files.credentials import hiding_secrets, without_secrets
from dtree.data.files.listing import list_files
from dtree.data.files.paths import locate
from dtree.predict.writing import check_predictions_output
from dtree.tree.atomic import check_output


def check_destination(
    output: str,
    kind: str,
    inputs: Sequence[str] = (),
    storage_options: dict[str, Any] | None = None,
) -> None:
    """Raise if writing would harm an input or another file. `kind` may also be "predictions"."""
    _spare_inputs(output, inputs, storage_options)
    if kind == "predictions":
        check_predictions_output(output, storage_options)
    else:
        check_output(output, kind)


def _spare_inputs(
    output: str, inputs: Sequence[str], storage_options: dict[str, Any] | None
) -> None:
    """Raise if writing `output` would replace an input, or add a file to an input's folder."""

    def canonical(filesystem: Any, path: str) -> str:
        local = isinstance(filesystem, LocalFileSystem)
        return os.path.realpath(path) if local else path.rstrip("/")

    with hiding_secrets(output, storage_options):
        target = canonical(*locate(output, storage_options))
    taken: set[str] = set()
    for url in inputs:
        with hiding_secrets(url, storage_options):
            filesystem, root = locate(url, storage_options)
            paths = [root, *list_files(filesystem, root).files]
        taken.update(canonical(filesystem, path) for path in paths)
    if any(target == path or target.startswith((f"{path}/", path + os.sep)) for path in taken):
        raise ValueError(
            f"{without_secrets(output)} is an input, or inside an input's folder. "
            "Choose another output."
        )
