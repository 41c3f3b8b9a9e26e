"""Finds the data files behind a path, folder, glob, list or URL, and their hive partitions."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from glob import has_magic
from typing import Any
from urllib.parse import unquote

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from dtree.data.credentials import hiding_secrets, without_secrets

_NOT_DATA = (".crc", ".md", ".txt", ".json", ".yaml", ".yml", ".log", ".html", "$folder$")
_COMPRESSIONS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd"}
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(repr=False)
class File:
    path: str
    filesystem: fsspec.AbstractFileSystem
    partitions: dict[str, Any]  # Values of the `key=value` folders above it.

    def __repr__(self) -> str:
        """Dask logs a failed task's arguments. The path and the filesystem may hold credentials."""
        return f"File({self.origin!r})"

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, LocalFileSystem)

    @property
    def origin(self) -> str:
        if self.is_local:
            return self.path
        return without_secrets(self.filesystem.unstrip_protocol(self.path))

    def size(self) -> int | None:
        with hiding_secrets(self.path, self.filesystem.storage_options, self.origin):
            return self.filesystem.size(self.path)

    @contextmanager
    def open(self) -> Iterator[Any]:
        if self.is_local:
            with pa.OSFile(self.path) as stream:
                yield stream
            return
        # Readers ask for the ranges that they need, so reading ahead would only waste the network.
        with (
            hiding_secrets(self.path, self.filesystem.storage_options, self.origin),
            self.filesystem.open(self.path, "rb", cache_type="none") as stream,
        ):
            yield stream


def text_format(name: str) -> tuple[str, str | None] | None:
    """For a CSV file's name, its ending and Arrow's name for its compression.

    >>> text_format("loans.TSV.gz")
    ('tsv', 'gzip')
    """
    found = re.search(r"\.(csv|tsv|txt)(?:\.(gz|bz2|zst))?$", name.lower())
    return (found[1], _COMPRESSIONS.get(found[2])) if found else None


def is_path(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and all(isinstance(item, str | os.PathLike) for item in value)
    return isinstance(value, str | os.PathLike)


def locate(path: Any, storage_options: dict[str, Any] | None) -> tuple[Any, str]:
    """The filesystem of a path or URL, and the path within it."""
    url = os.fspath(path)
    filesystem, inside = fsspec.core.url_to_fs(
        url, **(storage_options or {}) if "://" in url else {}
    )
    # fsspec reuses a filesystem, and its listings would hide files written since.
    filesystem.invalidate_cache()
    return filesystem, inside


def find_files(paths: Any, storage_options: dict[str, Any] | None) -> list[File]:
    """The files in the order given, and in natural order (2 before 10) within a folder or glob."""
    files = []
    for path in paths if isinstance(paths, list | tuple) else [paths]:
        with hiding_secrets(os.fspath(path), storage_options):
            found = _expand(*locate(path, storage_options))
        if not found:
            raise FileNotFoundError(f"There is no data file at {without_secrets(path)}.")
        files += found
    _type_partitions(files)
    return files


def _is_file(filesystem: fsspec.AbstractFileSystem, path: str) -> bool:
    """Unlike `isfile`, this does not report a refusal or a dead server as an absent file."""
    try:
        return filesystem.info(path)["type"] == "file"
    except FileNotFoundError:
        return False


def _expand(filesystem: fsspec.AbstractFileSystem, root: str) -> list[File]:
    if _is_file(filesystem, root):
        folders = re.search(r"(/[^/=]+=[^/]*)*(?=/[^/]*$)", root)
        return [File(root, filesystem, _partitions(folders.group() if folders else ""))]
    if "://" in root:  # A web address: its query is no glob, and its links are no folder.
        return []
    skipped: tuple[str, ...] = _NOT_DATA
    if has_magic(root) and not filesystem.isdir(root):
        skipped = tuple(ending for ending in skipped if not root.endswith(ending))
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
        if not re.search(r"/(\.|_[^/=]*(/|$))", below[path]) and not path.endswith(skipped)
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
