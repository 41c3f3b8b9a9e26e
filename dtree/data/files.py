"""Finds the data files behind a path, folder, glob, list or URL, and their hive partitions."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from glob import has_magic
from typing import Any
from urllib.parse import unquote

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

_NOT_DATA = (".crc", ".md", ".txt", ".json", ".yaml", ".yml", ".log", ".html", "$folder$")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass
class File:
    path: str
    filesystem: fsspec.AbstractFileSystem = field(repr=False)  # It may hold credentials.
    partitions: dict[str, Any]  # Values of the `key=value` folders above it.

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, LocalFileSystem)

    @property
    def origin(self) -> str:
        return without_secrets(self.path)

    def open(self) -> Any:
        return pa.OSFile(self.path) if self.is_local else self.filesystem.open(self.path, "rb")


def without_secrets(path: Any) -> str:
    """A URL without its user, password and query, which is where signatures go."""
    return re.sub(r"://(?:[^/@]*@)?([^?]*).*", r"://\1", os.fspath(path))


def is_path(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and all(isinstance(item, str | os.PathLike) for item in value)
    return isinstance(value, str | os.PathLike)


def find_files(paths: Any, storage_options: dict[str, Any] | None) -> list[File]:
    """The files in the order given, and in natural order (2 before 10) within a folder or glob."""
    files = []
    for path in paths if isinstance(paths, list | tuple) else [paths]:
        filesystem, root = fsspec.core.url_to_fs(os.fspath(path), **(storage_options or {}))
        found = _expand(filesystem, root)
        if not found:
            raise FileNotFoundError(f"There is no data file at {without_secrets(path)}.")
        files += found
    _type_partitions(files)
    return files


def _expand(filesystem: fsspec.AbstractFileSystem, root: str) -> list[File]:
    if filesystem.isfile(root):
        folders = re.search(r"(/[^/=]+=[^/]*)*(?=/[^/]*$)", root)
        return [File(root, filesystem, _partitions(folders.group() if folders else ""))]
    if has_magic(root) and not filesystem.isdir(root):
        paths = [path for match in filesystem.glob(root) for path in filesystem.find(match)]
        root = re.split(r"/[^/]*[*?\[]", root)[0]
    else:
        paths = filesystem.find(root)
    below = {path: path.removeprefix(root.rstrip("/")) for path in paths}
    if any("/_delta_log/" in name for name in below.values()):
        raise ValueError(
            f"{without_secrets(root)} is a Delta table, whose folder also holds deleted rows. "
            "Pass the list of its current files."
        )
    return [
        File(path, filesystem, _partitions(below[path].rpartition("/")[0]))
        for path in sorted(below, key=_natural_order)
        if not re.search(r"/(\.|_[^/=]*(/|$))", below[path]) and not path.endswith(_NOT_DATA)
    ]


def _natural_order(path: str) -> list[Any]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", path))]


def _partitions(folders: str) -> dict[str, Any]:
    pairs = (folder.split("=", 1) for folder in folders.split("/") if "=" in folder)
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}


def _type_partitions(files: Sequence[File]) -> None:
    """Read each partition column as a person would: `month=7` is a number."""
    for name in dict.fromkeys(name for file in files for name in file.partitions):
        holders = [file for file in files if name in file.partitions]
        values = pa.array([file.partitions[name] for file in holders], pa.string())
        for kind in (pa.int64(), pa.float64(), pa.bool_(), pa.date32(), pa.timestamp("us")):
            try:
                values = values.cast(kind)
                break
            except pa.ArrowInvalid:
                continue
        for file, value in zip(holders, values, strict=True):
            file.partitions[name] = value
